# Generated from the types in crds/src by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: eventpublishers.garenne.dev
spec:
  group: garenne.dev
  names:
    categories:
    - garenne
    kind: EventPublisher
    plural: eventpublishers
    shortNames:
    - evp
    singular: eventpublisher
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.exchangeRef.name
      name: Exchange
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The permission to publish some event types. Pods get it by mounting the Secret garenne-publisher-<name>.
        properties:
          spec:
            description: The exchange, and the event types that may be published to it.
            properties:
              credentials:
                description: The application's own broker user, for brokers on which the operator may not make users.
                properties:
                  secretRef:
                    description: 'A Secret with the keys username and password. It must carry the label garenne.dev/credentials: "true".'
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: 'a name is a lowercase RFC 1123 subdomain: lower-case letters, digits and inner ''-'' and ''.'''
                          rule: self.matches('^[a-z0-9]([a-z0-9-]*[a-z0-9])?([.][a-z0-9]([a-z0-9-]*[a-z0-9])?)*$')
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              events:
                description: The event types that may be published.
                items:
                  description: One event type that may be published.
                  properties:
                    format:
                      default: Envelope
                      description: Envelope for Garenne's JSON envelope, CloudEvents, or Raw for the payload alone.
                      enum:
                      - Envelope
                      - Raw
                      - CloudEvents
                      type: string
                    schemas:
                      description: The JSON Schema of each version that it writes. A publish that does not fit is refused. Default none, which checks nothing.
                      items:
                        description: The schema of one version of an event's payload.
                        properties:
                          schema:
                            description: A JSON Schema of the payload, of at most 64 KiB, with no remote $ref.
                            type: object
                            x-kubernetes-map-type: atomic
                            x-kubernetes-preserve-unknown-fields: true
                          version:
                            description: The event's version.
                            format: int64
                            maximum: 1000000.0
                            minimum: 1.0
                            type: integer
                        required:
                        - schema
                        - version
                        type: object
                      maxItems: 16
                      type: array
                      x-kubernetes-list-map-keys:
                      - version
                      x-kubernetes-list-type: map
                    type:
                      description: The exact event type, such as ordering.order.placed.
                      maxLength: 175
                      type: string
                      x-kubernetes-validations:
                      - message: 'an event type is exact: words of letters, digits, ''_'', '':'', ''/'' and ''-'' joined by dots, with no * or #'
                        rule: self.matches('^[A-Za-z0-9_:/-]+([.][A-Za-z0-9_:/-]+)*$')
                      - message: an event type must not end in .dead, .retry or .retry.<delay>, which name its queues
                        rule: '!self.matches(''[.](dead|retry|retry[.][0-9]+(ms|s|m|h))$'')'
                  required:
                  - type
                  type: object
                maxItems: 100
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              exchangeRef:
                description: The EventExchange to publish to. Immutable.
                properties:
                  name:
                    description: The EventExchange's metadata.name.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: 'a name is a lowercase RFC 1123 subdomain: lower-case letters, digits and inner ''-'' and ''.'''
                      rule: self.matches('^[a-z0-9]([a-z0-9-]*[a-z0-9])?([.][a-z0-9]([a-z0-9-]*[a-z0-9])?)*$')
                  namespace:
                    description: Its namespace. Defaults to that of this resource.
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: a namespace has only lower-case letters, digits and inner '-'
                      rule: self.matches('^[a-z0-9]([a-z0-9-]*[a-z0-9])?$')
                required:
                - name
                type: object
            required:
            - events
            - exchangeRef
            type: object
          status:
            default:
              observedGeneration: -1
            description: The state of the publisher's permissions on the broker.
            properties:
              binding:
                description: The Secret for pods to mount.
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                required:
                - name
                type: object
              conditions:
                description: Ready; Reconciling while something may yet arrive; Stalled when a person is needed.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              lease:
                description: The Lease of the operator that wrote this, as namespace/name. While that is held, this status is current.
                type: string
              observedGeneration:
                description: The metadata.generation that this status describes; -1 until the operator has seen the resource.
                format: int64
                type: integer
              warnings:
                description: The consumers that its schemas do not fit. They do not make the resource unready.
                items:
                  description: A risk or a hold-up that only a person can remove.
                  properties:
                    message:
                      description: What is wrong, and what to do about it.
                      type: string
                    reason:
                      description: The kind of risk, such as DeadLettersAtRisk or FewReplicas.
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        title: EventPublisher
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec.exchangeRef
          message: 'is immutable: make a new resource instead'
          rule: self.spec.exchangeRef == oldSelf.spec.exchangeRef
        - message: metadata.name may not be more than 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
