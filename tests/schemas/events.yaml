apiVersion: garenne.dev/v1alpha1
kind: EventPublisher
metadata: {name: ordering}
spec:
  exchangeRef: {name: events}
  events:
    - type: ordering.order.placed
      schemas:
        - version: 1
          schema: # from schemars
            $schema: https://json-schema.org/draft/2020-12/schema
            title: OrderPlaced
            type: object
            properties:
              id: {type: string}
              cents: {type: integer, format: uint32, minimum: 0}
              currency: {$ref: '#/$defs/Currency'}
              lines:
                type: array
                items: {$ref: '#/$defs/Line'}
              address:
                anyOf:
                - {$ref: '#/$defs/Address'}
                - {type: 'null'}
            required: [id, cents, currency, lines, address]
            $defs:
              Address:
                type: object
                properties:
                  city: {type: string}
                required: [city]
              Currency:
                type: string
                enum: [EUR, USD]
              Line:
                type: object
                properties:
                  sku: {type: string}
                  quantity: {type: integer, format: uint32, minimum: 0}
                required: [sku, quantity]
---
apiVersion: garenne.dev/v1alpha1
kind: EventConsumer
metadata: {name: shipping}
spec:
  exchangeRef: {name: events}
  events:
    - type: ordering.order.placed
      schemas:
        - version: 1
          schema: # from order.py
            $defs:
              Address:
                properties:
                  city: {title: City, type: string}
                required: [city]
                title: Address
                type: object
              Line:
                properties:
                  sku: {title: Sku, type: string}
                  quantity: {exclusiveMaximum: 4294967296, minimum: 0, title: Quantity, type: integer}
                required: [sku, quantity]
                title: Line
                type: object
            properties:
              id: {title: Id, type: string}
              cents: {exclusiveMaximum: 4294967296, minimum: 0, title: Cents, type: integer}
              currency:
                enum: [EUR, USD]
                title: Currency
                type: string
              lines:
                items: {$ref: '#/$defs/Line'}
                title: Lines
                type: array
              address:
                anyOf:
                - {$ref: '#/$defs/Address'}
                - {type: 'null'}
                default: null
            required: [id, cents, currency, lines]
            title: OrderPlaced
            type: object
---
apiVersion: garenne.dev/v1alpha1
kind: EventConsumer
metadata: {name: notifications}
spec:
  exchangeRef: {name: events}
  events:
    - type: ordering.order.placed
      schemas:
        - version: 1
          schema: # from order.ts
            $schema: https://json-schema.org/draft/2020-12/schema
            type: object
            properties:
              id: {type: string}
              cents: {type: integer, minimum: 0, maximum: 4294967295}
              currency:
                type: string
                enum: [EUR, USD]
              lines:
                type: array
                items: {$ref: '#/$defs/Line'}
              address:
                anyOf:
                - type: object
                  properties:
                    city: {type: string}
                  required: [city]
                - {type: 'null'}
            required: [id, cents, currency, lines]
            $defs:
              Line:
                type: object
                properties:
                  sku: {type: string}
                  quantity: {type: integer, minimum: 0, maximum: 4294967295}
                required: [sku, quantity]
