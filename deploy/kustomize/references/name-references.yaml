nameReference:
  - version: v1
    kind: Secret
    fieldSpecs:
      - {group: garenne.dev, kind: EventExchange, path: spec/broker/secretRef/name}
      - {group: garenne.dev, kind: EventExchange, path: spec/broker/caSecretRef/name}
      - {group: garenne.dev, kind: EventConsumer, path: spec/credentials/secretRef/name}
      - {group: garenne.dev, kind: EventPublisher, path: spec/credentials/secretRef/name}
  - group: garenne.dev
    kind: EventExchange
    # The whole reference and not only its name, so that its namespace is compared and follows too.
    fieldSpecs:
      - {group: garenne.dev, kind: EventConsumer, path: spec/exchangeRef}
      - {group: garenne.dev, kind: EventPublisher, path: spec/exchangeRef}
  - group: garenne.dev
    kind: EventConsumer
    fieldSpecs:
      - {group: garenne.dev, kind: EventReplay, path: spec/consumerRef/name}
