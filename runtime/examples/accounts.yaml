apiVersion: garenne.dev/v1alpha1
kind: EventPublisher
metadata:
  name: bank
spec:
  exchangeRef:
    name: integration-events
  events:
    - type: bank.money.deposited
    - type: bank.money.withdrawn
---
apiVersion: garenne.dev/v1alpha1
kind: EventConsumer
metadata:
  name: accounts
spec:
  exchangeRef:
    name: integration-events
  events:
    - type: bank.money.deposited
    - type: bank.money.withdrawn
  ordering:
    # This cannot change later.
    partitions: 4
    onFailure: Block
