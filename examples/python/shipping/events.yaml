apiVersion: garenne.dev/v1alpha1
kind: EventConsumer
metadata: {name: shipping}
spec:
  exchangeRef: {name: integration-events}
  events: [{type: ordering.order.placed}]
  retry: {maxAttempts: 3, delays: [5s, 10s]}
---
apiVersion: garenne.dev/v1alpha1
kind: EventPublisher
metadata: {name: shipping}
spec:
  exchangeRef: {name: integration-events}
  events: [{type: shipping.parcel.booked}]
