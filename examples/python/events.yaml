apiVersion: garenne.dev/v1alpha1
kind: EventConsumer
metadata: {name: shop}
spec:
  exchangeRef: {name: integration-events}
  events: [{type: shop.order.placed}, {type: shop.order.expired}]
  retry: {maxAttempts: 5, delays: [1s, 10s]}
---
apiVersion: garenne.dev/v1alpha1
kind: EventPublisher
metadata: {name: shop}
spec:
  exchangeRef: {name: integration-events}
  events: [{type: shop.order.placed}, {type: shop.order.expired}, {type: shop.ledger.booked}]
