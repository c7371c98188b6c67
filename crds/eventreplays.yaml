# Generated from the types in crds/src by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: eventreplays.garenne.dev
spec:
  group: garenne.dev
  names:
    categories:
    - garenne
    kind: EventReplay
    plural: eventreplays
    shortNames:
    - evr
    singular: eventreplay
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.consumerRef.name
      name: Consumer
      type: string
    - jsonPath: .spec.since
      name: Since
      type: string
    - jsonPath: .spec.until
      name: Until
      type: string
    - jsonPath: .status.events
      name: Events
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Complete")].status
      name: Complete
      type: string
    - jsonPath: .status.conditions[?(@.type=="Complete")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Sends a time range of an exchange's history to one consumer. It runs once, its spec is immutable, and deleting it stops it.
        properties:
          spec:
            description: A range of an exchange's history, and the one consumer that gets it again.
            properties:
              consumerRef:
                description: The EventConsumer that gets the events.
                properties:
                  name:
                    description: The EventConsumer's metadata.name.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: 'a name is a lowercase RFC 1123 subdomain: lower-case letters, digits and inner ''-'' and ''.'''
                      rule: self.matches('^[a-z0-9]([a-z0-9-]*[a-z0-9])?([.][a-z0-9]([a-z0-9-]*[a-z0-9])?)*$')
                required:
                - name
                type: object
              dryRun:
                default: false
                description: When true, the events are counted and not sent.
                type: boolean
              handled:
                default: Skip
                description: Skip lets inboxes and claims drop what they have handled. RunAgain makes them run it again, once. A handler that has neither runs either way.
                enum:
                - Skip
                - RunAgain
                type: string
              key:
                description: Only the events with this key.
                maxLength: 255
                minLength: 1
                type: string
              rate:
                description: The most events to send, such as 200/s. With or without it, a replay waits while 10,000 events wait in a queue that it fills.
                maxLength: 8
                type: string
                x-kubernetes-validations:
                - message: a rate is 1 to 999999 events a second or a minute, such as 50/s or 600/m
                  rule: self.matches('^[1-9][0-9]{0,5}/[sm]$')
              results:
                default: Same
                description: Same gives results the ids that they had, so that inboxes downstream drop them. New gives them others, and needs RunAgain.
                enum:
                - Same
                - New
                type: string
              since:
                description: The first second of the range, by the time of arrival at the broker.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: a time has whole seconds and a zone, such as 2026-03-01T09:00:00Z
                  rule: (self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9](Z|[+-][0-9]{2}:[0-9]{2})$') && timestamp(self) >= timestamp('1970-01-01T00:00:00Z'))
              types:
                default: []
                description: 'The types to send: exact types, or a prefix followed by *. By default all of the consumer''s. An AtMostOnce type is sent only if it, or its entry, is named exactly.'
                items:
                  maxLength: 176
                  type: string
                  x-kubernetes-validations:
                  - message: a pattern is an exact event type, or a prefix followed by one *
                    rule: self.matches('^([A-Za-z0-9_:/.-]+[*]?|[*])$')
                maxItems: 100
                type: array
              until:
                description: The first second after the range. It may not lie in the future.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: a time has whole seconds and a zone, such as 2026-03-01T09:00:00Z
                  rule: (self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9](Z|[+-][0-9]{2}:[0-9]{2})$') && timestamp(self) >= timestamp('1970-01-01T00:00:00Z'))
            required:
            - consumerRef
            - since
            - until
            type: object
          status:
            default:
              observedGeneration: -1
            description: How far a replay has come. It tells nothing of the types that its consumer does not take.
            properties:
              checkpoint:
                description: Where an operator goes on. It is encrypted, since positions would tell of other types.
                type: string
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
              events:
                description: The events that were sent and confirmed or, with dryRun, would be sent.
                format: int64
                minimum: 0.0
                type: integer
              finishedAt:
                description: When it became Complete or Failed. Both are final.
                format: date-time
                type: string
              lease:
                description: The Lease of the operator that wrote this, as namespace/name. While that is held, this status is current.
                type: string
              observedGeneration:
                description: The metadata.generation that this status describes; -1 until the operator has seen the resource.
                format: int64
                type: integer
              types:
                description: The same by type. Those beyond 100 types count under their entry's wildcard.
                items:
                  description: The events of one type in a replay's range.
                  properties:
                    events:
                      description: Those that were sent or, with dryRun, would be.
                      format: int64
                      minimum: 0.0
                      type: integer
                    leftOut:
                      description: Those that were left out, since the type is AtMostOnce and spec.types does not name it.
                      format: int64
                      minimum: 0.0
                      type: integer
                    type:
                      description: The event type.
                      type: string
                  required:
                  - events
                  - leftOut
                  - type
                  type: object
                type: array
              warnings:
                description: The parts of the range that the history lacks.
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
        title: EventReplay
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec
          message: 'is immutable: make a new resource instead'
          rule: self.spec == oldSelf.spec
        - fieldPath: .spec.until
          message: must be later than since
          rule: timestamp(self.spec.since) < timestamp(self.spec.until)
        - fieldPath: .spec.results
          message: 'New needs handled: RunAgain'
          rule: self.spec.results != 'New' || self.spec.handled == 'RunAgain'
        - message: metadata.name may not be more than 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
