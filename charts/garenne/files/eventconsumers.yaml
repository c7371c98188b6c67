# Generated from the types in crds/src by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: eventconsumers.garenne.dev
spec:
  group: garenne.dev
  names:
    categories:
    - garenne
    kind: EventConsumer
    plural: eventconsumers
    shortNames:
    - evc
    singular: eventconsumer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.exchangeRef.name
      name: Exchange
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.consumers
      name: Consumers
      type: integer
    - jsonPath: .status.pending
      name: Pending
      type: integer
    - jsonPath: .status.retrying
      name: Retrying
      type: integer
    - jsonPath: .status.dead
      name: Dead
      type: integer
    - jsonPath: .status.blocked
      name: Blocked
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.suspend
      name: Suspended
      priority: 1
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A named consumer of events, with work, retry and dead queues for each type. Pods consume by mounting the Secret garenne-consumer-<name>.
        properties:
          spec:
            description: The event types to consume, and what happens when handling one fails.
            properties:
              circuitBreaker:
                description: Pauses a type whose events all fail, instead of spending their attempts. Default off.
                properties:
                  after:
                    description: How many different events must fail in a row, in one process.
                    format: int64
                    maximum: 1000.0
                    minimum: 2.0
                    type: integer
                required:
                - after
                type: object
              concurrency:
                description: The most handlers that one process runs at once per entry. At most prefetch, which is the default.
                format: int64
                maximum: 2000.0
                minimum: 1.0
                type: integer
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
              deletionGracePeriod:
                default: 1h
                description: Under DeleteIfEmpty, how long the queues stay bound after this resource is deleted. Applied again within that time, it misses nothing. 0s unbinds at once. At most 168h.
                maxLength: 21
                type: string
                x-kubernetes-validations:
                - message: a duration is numbers with units, largest first, such as 500ms, 1.5s, 1m30s or 2h
                  rule: (self != '' && self.matches('^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}([.][0-9]{1,3})?s)?([0-9]{1,7}ms)?$'))
                - message: a grace period is at most 168h
                  rule: '!(self != '''' && self.matches(''^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}([.][0-9]{1,3})?s)?([0-9]{1,7}ms)?$'')) || duration(self) <= duration(''168h'')'
                - message: a duration of 10000s or more has whole seconds
                  rule: '!(self != '''' && self.matches(''^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}([.][0-9]{1,3})?s)?([0-9]{1,7}ms)?$'')) || duration(self) < duration(''10000s'') || !self.matches(''ms|[.]'')'
              deletionPolicy:
                default: DeleteIfEmpty
                description: 'What deleting this resource does to its queues: DeleteIfEmpty unbinds them after deletionGracePeriod and removes the empty ones, Retain leaves queues and bindings, Delete destroys them with their messages.'
                enum:
                - DeleteIfEmpty
                - Retain
                - Delete
                type: string
              errorDetail:
                default: Code
                description: Code keeps an error's text, which may quote a payload, out of logs and dead letters. Message puts it there.
                enum:
                - Code
                - Message
                type: string
              events:
                description: The event types to consume. Each entry gets its own queues, and no two may overlap. A removed one keeps its queues until they are empty.
                items:
                  description: One event type that a consumer takes.
                  properties:
                    concurrency:
                      description: In place of spec.concurrency.
                      format: int64
                      maximum: 2000.0
                      minimum: 1.0
                      type: integer
                    delivery:
                      default: AtLeastOnce
                      description: AtLeastOnce retries failures. AtMostOnce makes one attempt, and sends whatever is in doubt to the dead queue.
                      enum:
                      - AtLeastOnce
                      - AtMostOnce
                      type: string
                    format:
                      default: Envelope
                      description: Envelope for Garenne's JSON envelope, CloudEvents, or Raw when the body is the payload itself.
                      enum:
                      - Envelope
                      - Raw
                      - CloudEvents
                      type: string
                    prefetch:
                      description: In place of spec.prefetch.
                      format: int64
                      maximum: 2000.0
                      minimum: 1.0
                      type: integer
                    rateLimit:
                      description: In place of spec.rateLimit.
                      maxLength: 8
                      type: string
                      x-kubernetes-validations:
                      - message: a rate is 1 to 999999 events a second or a minute, such as 50/s or 600/m
                        rule: self.matches('^[1-9][0-9]{0,5}/[sm]$')
                    resultType:
                      description: The event type as which a handler's return value is published. Defaults to spec.resultType.
                      maxLength: 175
                      type: string
                      x-kubernetes-validations:
                      - message: 'an event type is exact: words of letters, digits, ''_'', '':'', ''/'' and ''-'' joined by dots, with no * or #'
                        rule: self.matches('^[A-Za-z0-9_:/-]+([.][A-Za-z0-9_:/-]+)*$')
                      - message: an event type must not end in .dead, .retry or .retry.<delay>, which name its queues
                        rule: '!self.matches(''[.](dead|retry|retry[.][0-9]+(ms|s|m|h))$'')'
                    retry:
                      description: This entry's retries. What it leaves out is as in spec.retry.
                      properties:
                        delays:
                          description: In place of spec.retry.delays.
                          items:
                            maxLength: 21
                            type: string
                            x-kubernetes-validations:
                            - message: a duration is numbers with units, largest first, such as 500ms, 1.5s, 1m30s or 2h
                              rule: (self != '' && self.matches('^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}([.][0-9]{1,3})?s)?([0-9]{1,7}ms)?$'))
                            - message: a delay is more than 0 and at most 168h
                              rule: '!(self != '''' && self.matches(''^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}([.][0-9]{1,3})?s)?([0-9]{1,7}ms)?$'')) || (duration(self) > duration(''0s'') && duration(self) <= duration(''168h''))'
                            - message: a duration of 10000s or more has whole seconds
                              rule: '!(self != '''' && self.matches(''^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}([.][0-9]{1,3})?s)?([0-9]{1,7}ms)?$'')) || duration(self) < duration(''10000s'') || !self.matches(''ms|[.]'')'
                          maxItems: 8
                          minItems: 1
                          type: array
                        maxAttempts:
                          description: In place of spec.retry.maxAttempts.
                          format: int64
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                      type: object
                    schemas:
                      description: The JSON Schema of each version that it reads, which every publisher's must fit. A single one stands for all versions. Default none, which checks nothing.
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
                    suspend:
                      description: In place of spec.suspend.
                      type: boolean
                    type:
                      description: The event type, such as ordering.order.placed; a wildcard, such as ordering.*; or * for all.
                      maxLength: 175
                      type: string
                      x-kubernetes-validations:
                      - message: 'an event type is exact: words of letters, digits, ''_'', '':'', ''/'' and ''-'' joined by dots; or a wildcard, whose whole last word is *'
                        rule: self.matches('^([A-Za-z0-9_:/-]+[.])*([A-Za-z0-9_:/-]+|[*])$')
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
                description: The EventExchange to consume from. Immutable.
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
              handlerTimeout:
                default: 5m
                description: How long the handlers of one delivery may run before the attempt counts as failed. At most 25m.
                maxLength: 21
                type: string
                x-kubernetes-validations:
                - message: a duration is numbers with units, largest first, such as 500ms, 1.5s, 1m30s or 2h
                  rule: (self != '' && self.matches('^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}([.][0-9]{1,3})?s)?([0-9]{1,7}ms)?$'))
                - message: a handler timeout is more than 0 and at most 25m, as the broker closes a channel after 30m
                  rule: '!(self != '''' && self.matches(''^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}([.][0-9]{1,3})?s)?([0-9]{1,7}ms)?$'')) || (duration(self) > duration(''0s'') && duration(self) <= duration(''25m''))'
              maxRedeliveries:
                default: 6
                description: After how many redeliveries by crashes a message that ran alone goes to the dead queue.
                format: int64
                maximum: 20.0
                minimum: 1.0
                type: integer
              name:
                description: The consumer name, which code asks for and which starts every queue name. No dots. Defaults to metadata.name. Immutable.
                maxLength: 63
                type: string
                x-kubernetes-validations:
                - message: a consumer name has only letters, digits, '_' and '-', and no dots
                  rule: self.matches('^[A-Za-z0-9_-]+$')
                - message: the consumer names 'amq' and 'garenne' are reserved
                  rule: self != 'amq' && self != 'garenne'
              ordering:
                description: Keeps the events of each key in order, across types, retries and pods. It cannot be added or removed later. Default none.
                properties:
                  key:
                    description: A JSON pointer to the key in a message's body, such as /payload/accountId, for producers that set no key. Only with one partition.
                    maxLength: 255
                    type: string
                    x-kubernetes-validations:
                    - message: a JSON pointer starts with /, as in /payload/accountId, and has ~ only as ~0 or ~1
                      rule: self.matches('^/([^~]|~[01])*$')
                  onFailure:
                    default: Block
                    description: Block retries an event whose attempts are spent for ever, and holds back its key. DeadLetter moves it to the dead queue and goes on.
                    enum:
                    - Block
                    - DeadLetter
                    type: string
                  partitions:
                    default: 1
                    description: How many queues share the keys, and so how many pods can work at once. Immutable.
                    format: int64
                    maximum: 64.0
                    minimum: 1.0
                    type: integer
                  skip:
                    default: []
                    description: The ids of events to give up on. Each goes to the dead queue unhandled.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 100
                    type: array
                  window:
                    description: How many events of a partition a pod holds. A key that is blocked, slow or hot holds up no other until so many wait. Immutable. By default it is what the queues were made with, and for new ones 2000.
                    format: int64
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                type: object
              prefetch:
                default: 10
                description: The most messages that one process holds per entry of events. With ordering it bounds only the handlers, and ordering.window what a process holds.
                format: int64
                maximum: 2000.0
                minimum: 1.0
                type: integer
              queueType:
                default: Quorum
                description: Quorum, or Classic, which can lose retries in a broker crash and cannot do AtMostOnce. Immutable.
                enum:
                - Quorum
                - Classic
                type: string
              rateLimit:
                description: The most events that one process starts per entry, such as 50/s or 600/m. Default none.
                maxLength: 8
                type: string
                x-kubernetes-validations:
                - message: a rate is 1 to 999999 events a second or a minute, such as 50/s or 600/m
                  rule: self.matches('^[1-9][0-9]{0,5}/[sm]$')
              resultSchemas:
                description: The JSON Schema of each result type. A result that does not fit is not published, and its event is dead. Default none.
                items:
                  description: The schema of one of a consumer's result types.
                  properties:
                    schema:
                      description: A JSON Schema of the payload. A result always has version 1.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    type:
                      description: A type that resultType names.
                      maxLength: 175
                      type: string
                      x-kubernetes-validations:
                      - message: 'an event type is exact: words of letters, digits, ''_'', '':'', ''/'' and ''-'' joined by dots, with no * or #'
                        rule: self.matches('^[A-Za-z0-9_:/-]+([.][A-Za-z0-9_:/-]+)*$')
                      - message: an event type must not end in .dead, .retry or .retry.<delay>, which name its queues
                        rule: '!self.matches(''[.](dead|retry|retry[.][0-9]+(ms|s|m|h))$'')'
                  required:
                  - schema
                  - type
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              resultType:
                description: The event type as which a handler's return value is published. An entry of events may set its own.
                maxLength: 175
                type: string
                x-kubernetes-validations:
                - message: 'an event type is exact: words of letters, digits, ''_'', '':'', ''/'' and ''-'' joined by dots, with no * or #'
                  rule: self.matches('^[A-Za-z0-9_:/-]+([.][A-Za-z0-9_:/-]+)*$')
                - message: an event type must not end in .dead, .retry or .retry.<delay>, which name its queues
                  rule: '!self.matches(''[.](dead|retry|retry[.][0-9]+(ms|s|m|h))$'')'
              retry:
                default:
                  delays:
                  - 5s
                  maxAttempts: 5
                description: How often and how soon a failed event is tried again.
                properties:
                  delays:
                    default:
                    - 5s
                    description: The waits before attempt 2, 3 and so on, such as 500ms, 5s or 1m30s. The last one repeats.
                    items:
                      maxLength: 21
                      type: string
                      x-kubernetes-validations:
                      - message: a duration is numbers with units, largest first, such as 500ms, 1.5s, 1m30s or 2h
                        rule: (self != '' && self.matches('^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}([.][0-9]{1,3})?s)?([0-9]{1,7}ms)?$'))
                      - message: a delay is more than 0 and at most 168h
                        rule: '!(self != '''' && self.matches(''^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}([.][0-9]{1,3})?s)?([0-9]{1,7}ms)?$'')) || (duration(self) > duration(''0s'') && duration(self) <= duration(''168h''))'
                      - message: a duration of 10000s or more has whole seconds
                        rule: '!(self != '''' && self.matches(''^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}([.][0-9]{1,3})?s)?([0-9]{1,7}ms)?$'')) || duration(self) < duration(''10000s'') || !self.matches(''ms|[.]'')'
                    maxItems: 8
                    minItems: 1
                    type: array
                  maxAttempts:
                    default: 5
                    description: How many times an event is handled, the first time included, before it goes to the dead queue.
                    format: int64
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                type: object
              startFrom:
                description: Starts it with the exchange's history from an age, such as 7d, or from a time. It counts only when its queues are first made. Default none.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: a start is an age such as 36h or 7d, or a time such as 2026-03-01T09:00:00Z
                  rule: self.matches('^[1-9][0-9]{0,3}[smhd]$') || (self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9](Z|[+-][0-9]{2}:[0-9]{2})$') && timestamp(self) >= timestamp('1970-01-01T00:00:00Z'))
              suspend:
                default: false
                description: When true, pods stop taking messages while the queues keep filling.
                type: boolean
              topology:
                default: Hardened
                description: Hardened, or Compatible to share queues with services that declare them through @ddd-ts-kit/rabbitmq. It sets the arguments of the queues, which the broker cannot change later.
                enum:
                - Hardened
                - Compatible
                type: string
            required:
            - events
            - exchangeRef
            type: object
          status:
            default:
              observedGeneration: -1
            description: The state of the consumer's queues on the broker.
            properties:
              backlog:
                description: How the events that wait are moving. Absent if few wait, or if it is not known.
                properties:
                  goneAt:
                    description: When the last queue will be empty at that rate. Absent unless every queue shrinks.
                    format: date-time
                    type: string
                  growthPerMinute:
                    description: The change of the events that wait. Negative while they become fewer.
                    format: int64
                    type: integer
                  settledPerMinute:
                    description: Events that were handled, or moved to a retry or dead queue.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - growthPerMinute
                - settledPerMinute
                type: object
              binding:
                description: The Secret for pods to mount.
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                required:
                - name
                type: object
              blocked:
                description: 'With ordering: whether an event blocks its key now. Absent if not known.'
                type: boolean
              boundAt:
                description: 'With history: a recent time at which it was bound to all its events.'
                format: date-time
                type: string
              catchUp:
                description: The events that it is owed, until the operator has made an EventReplay of them.
                properties:
                  isStart:
                    description: True for startFrom, and false for a binding that was missing.
                    type: boolean
                  since:
                    description: The time of the first.
                    format: date-time
                    type: string
                  types:
                    description: The entries that lack them.
                    items:
                      type: string
                    type: array
                required:
                - isStart
                - since
                - types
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
              consumers:
                description: Subscribers of the work queues; with ordering, of the partition that has the fewest. Absent if not known.
                format: int64
                minimum: 0.0
                type: integer
              dead:
                description: Dead letters. Absent if not known.
                format: int64
                minimum: 0.0
                type: integer
              events:
                description: The counts of each event type. With ordering the types share their queues, and have none.
                items:
                  description: The queues of one event type.
                  properties:
                    consumers:
                      description: Subscribers of the work queues; with ordering, of the partition that has the fewest. Absent if not known.
                      format: int64
                      minimum: 0.0
                      type: integer
                    dead:
                      description: Dead letters. Absent if not known.
                      format: int64
                      minimum: 0.0
                      type: integer
                    delivery:
                      default: AtLeastOnce
                      description: The delivery mode, which still holds while the type is retiring.
                      enum:
                      - AtLeastOnce
                      - AtMostOnce
                      type: string
                    format:
                      default: Envelope
                      description: The format, which still holds while the type is retiring.
                      enum:
                      - Envelope
                      - Raw
                      - CloudEvents
                      type: string
                    pending:
                      description: Messages that wait or are being handled. Absent if not known.
                      format: int64
                      minimum: 0.0
                      type: integer
                    resultType:
                      description: The type of its results, which still holds while the type is retiring.
                      type: string
                    retiring:
                      description: True when the type has left the spec and is still handled until its queues are empty.
                      type: boolean
                    retrying:
                      description: Messages that wait for their next attempt. Absent if not known, and with ordering, where they count as pending.
                      format: int64
                      minimum: 0.0
                      type: integer
                    settings:
                      description: What the entry sets for itself, which still holds while it is retiring.
                      properties:
                        concurrency:
                          description: Its concurrency.
                          format: int64
                          minimum: 0.0
                          type: integer
                        delays:
                          description: Its retry.delays.
                          items:
                            type: string
                          type: array
                        maxAttempts:
                          description: Its retry.maxAttempts.
                          format: int64
                          minimum: 0.0
                          type: integer
                        prefetch:
                          description: Its prefetch.
                          format: int64
                          minimum: 0.0
                          type: integer
                        rateLimit:
                          description: Its rateLimit.
                          type: string
                        suspend:
                          description: Its suspend.
                          type: boolean
                      type: object
                    type:
                      description: The event type, or the wildcard.
                      type: string
                  required:
                  - type
                  type: object
                type: array
              lease:
                description: The Lease of the operator that wrote this, as namespace/name. While that is held, this status is current.
                type: string
              observedGeneration:
                description: The metadata.generation that this status describes; -1 until the operator has seen the resource.
                format: int64
                type: integer
              ownsQueues:
                description: True while the consumer name on the broker is this resource's.
                type: boolean
              pending:
                description: Messages that wait or are being handled. Absent if not known.
                format: int64
                minimum: 0.0
                type: integer
              retrying:
                description: Messages that wait for their next attempt. Absent if not known, and with ordering, where they count as pending.
                format: int64
                minimum: 0.0
                type: integer
              warnings:
                description: What puts messages at risk, or holds them up. It does not make the resource unready.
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
        title: EventConsumer
        type: object
        x-kubernetes-validations:
        - message: metadata.name stands in for spec.name, and a consumer name has only letters, digits, '_' and '-', and no dots
          rule: has(self.spec.name) || (self.metadata.name.matches('^[A-Za-z0-9_-]+$'))
        - message: metadata.name stands in for spec.name, and the consumer names 'amq' and 'garenne' are reserved
          rule: has(self.spec.name) || (self.metadata.name != 'amq' && self.metadata.name != 'garenne')
        - fieldPath: .spec.name
          message: 'is immutable: make a new resource instead'
          rule: '(has(self.spec.name) ? self.spec.name : self.metadata.name) == (has(oldSelf.spec.name) ? oldSelf.spec.name : oldSelf.metadata.name)'
        - fieldPath: .spec.exchangeRef
          message: 'is immutable: make a new resource instead'
          rule: self.spec.exchangeRef == oldSelf.spec.exchangeRef
        - fieldPath: .spec.queueType
          message: 'is immutable: make a new resource instead'
          rule: self.spec.queueType == oldSelf.spec.queueType
        - fieldPath: .spec.queueType
          message: AtMostOnce needs Quorum queues, as a Classic queue marks its whole backlog redelivered after a broker crash
          rule: self.spec.queueType != 'Classic' || self.spec.events.all(e, e.delivery != 'AtMostOnce')
        - fieldPath: .spec.events
          message: a result type must differ from the type that it answers, or handling never ends
          rule: 'self.spec.events.all(e, has(e.resultType) ? e.resultType != e.type : !has(self.spec.resultType) || self.spec.resultType != e.type)'
        - fieldPath: .spec.events
          message: a result type must differ from the type that it answers, or handling never ends
          rule: 'self.spec.events.all(e, !e.type.endsWith(''*'') || !(has(e.resultType) ? e.resultType.startsWith(e.type.replace(''*'', '''')) : has(self.spec.resultType) && self.spec.resultType.startsWith(e.type.replace(''*'', ''''))))'
        - fieldPath: .spec.events
          message: a wildcard may not cover another entry, or each of those events would be handled twice
          rule: self.spec.events.all(w, !w.type.endsWith('*') || self.spec.events.exists_one(e, e.type.startsWith(w.type.replace('*', ''))))
        - fieldPath: .spec.concurrency
          message: concurrency may not be more than prefetch
          rule: '!has(self.spec.concurrency) || self.spec.concurrency <= self.spec.prefetch'
        - fieldPath: .spec.events
          message: concurrency may not be more than prefetch
          rule: 'self.spec.events.all(e, !has(e.concurrency) || e.concurrency <= (has(e.prefetch) ? e.prefetch : self.spec.prefetch))'
        - fieldPath: .spec.ordering
          message: ordering needs Quorum queues and the Hardened topology
          rule: '!has(self.spec.ordering) || self.spec.queueType == ''Quorum'' && self.spec.topology == ''Hardened'''
        - fieldPath: .spec.events
          message: ordering cannot be combined with AtMostOnce, as every handover between pods would send events to the dead queue
          rule: '!has(self.spec.ordering) || self.spec.events.all(e, e.delivery != ''AtMostOnce'')'
        - fieldPath: .spec.events
          message: with ordering all entries share their queues, so only spec.prefetch can be set
          rule: '!has(self.spec.ordering) || self.spec.events.all(e, !has(e.prefetch))'
        - fieldPath: .spec.ordering.key
          message: 'needs partitions: 1, as the broker cannot route by what a body holds'
          rule: '!has(self.spec.ordering) || !has(self.spec.ordering.key) || self.spec.ordering.partitions <= 1'
        - fieldPath: .spec.ordering
          message: 'cannot be added or removed: make a new resource instead'
          rule: has(self.spec.ordering) == has(oldSelf.spec.ordering)
        - fieldPath: .spec.ordering.partitions
          message: 'is immutable: make a new resource instead'
          rule: '!has(self.spec.ordering) || !has(oldSelf.spec.ordering) || self.spec.ordering.partitions == oldSelf.spec.ordering.partitions'
        - fieldPath: .spec.ordering.window
          message: is immutable, as pods that differ in it would reorder events after a crash
          rule: '!has(self.spec.ordering) || !has(oldSelf.spec.ordering) || (has(self.spec.ordering.window) ? self.spec.ordering.window : 0) == (has(oldSelf.spec.ordering.window) ? oldSelf.spec.ordering.window : 0)'
        - message: metadata.name may not be more than 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
