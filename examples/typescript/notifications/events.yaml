apiVersion: garenne.dev/v1alpha1
kind: EventConsumer
metadata: {name: notifications}
spec:
  exchangeRef: {name: integration-events}
  events: [{type: shipping.parcel.booked}]
  retry: {maxAttempts: 3, delays: [5s, 10s]}
---
apiVersion: garenne.dev/v1alpha1
kind: EventPublisher
metadata: {name: notifications}
spec:
  exchangeRef: {name: integration-events}
  events: [{type: notifications.mail.sent}]
