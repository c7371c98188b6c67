# A plain Prometheus rule file. The chart's PrometheusRule holds the same.
groups:
  - name: garenne
    rules:
      - alert: GarenneDeadLetters
        # The window bridges a change of leader, which would otherwise resolve the alert and raise it again.
        # A deleted consumer's letters have the namespace of its EventExchange, and `consumer` in place of `name`.
        expr: |
          max by (namespace, name, type) (max_over_time(garenne_queue_messages{role="dead"}[2m])) > 0
          or
          max by (namespace, consumer, type) (max_over_time(garenne_orphan_messages{role="dead"}[2m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Events were not handled, and wait for a person.
          description: >-
            {{ if $labels.name }}EventConsumer {{ $labels.namespace }}/{{ $labels.name }}{{ else }}The deleted consumer
            {{ $labels.consumer }}{{ end }} has {{ $value }} dead {{ $labels.type }}.
            Run: kubectl garenne dead list {{ or $labels.name $labels.consumer }} -n {{ $labels.namespace }}

      - alert: GarenneKeyBlocked
        # The window bridges a change of leader, and a partition's move to another pod.
        expr: max by (namespace, name) (max_over_time(garenne_consumer_blocked[2m])) == 1
        # A new type blocks too, for the minute or two until pods have heard of it.
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: An event blocks its key, and waits for a person.
          description: >-
            EventConsumer {{ $labels.namespace }}/{{ $labels.name }} holds back the later events of a key, and in time
            its whole partition. Run: kubectl garenne dead list {{ $labels.name }} -n {{ $labels.namespace }}

      - alert: GarenneBacklogWithoutConsumer
        expr: |
          max by (namespace, name, type) (garenne_queue_messages{role="work"}) > 0
          and
          max by (namespace, name, type) (garenne_queue_consumers) == 0
          or
          max by (namespace, consumer, type) (garenne_orphan_messages{role="work"}) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Events wait, and no pod takes them.
          description: >-
            {{ if $labels.name }}EventConsumer {{ $labels.namespace }}/{{ $labels.name }} has {{ $value }} {{ $labels.type }} pending.
            Its pods are down or have no handler for the type, or it is suspended.{{ else }}The deleted consumer
            {{ $labels.consumer }} has {{ $value }} {{ $labels.type }} pending. Apply it again, or
            run: kubectl garenne orphans delete {{ $labels.consumer }} -n {{ $labels.namespace }}{{ end }}

      - alert: GarenneBacklogStuck
        # The operator has waited for handlerTimeout already. A block and a missing pod have alerts of their own.
        expr: |
          max by (namespace, name) (max_over_time(garenne_resource_warning{reason="BacklogStuck"}[1m])) == 1
          unless on (namespace, name) garenne_consumer_blocked == 1
          unless on (namespace, name) (
            garenne_queue_messages{role="work"} > 0 and on (namespace, name, type) garenne_queue_consumers == 0
          )
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Events wait, and their pods settle none.
          description: >-
            EventConsumer {{ $labels.namespace }}/{{ $labels.name }} has pods that hang or are paused.
            Run: kubectl garenne status {{ $labels.name }} -n {{ $labels.namespace }}

      - alert: GarenneBacklogGrowing
        # After a burst, the slope is positive for less than its window.
        expr: |
          max by (namespace, name, type) (max_over_time(garenne_queue_messages{role="work"}[1m])) >= 100
          and max by (namespace, name, type) (deriv(garenne_queue_messages{role="work"}[10m])) > 0
          unless on (namespace, name, type) garenne_queue_consumers == 0
          unless on (namespace, name, type) garenne_queue_suspended
          unless on (namespace, name) garenne_resource_warning{reason="BacklogStuck"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Events arrive faster than they are handled.
          description: >-
            EventConsumer {{ $labels.namespace }}/{{ $labels.name }} has {{ $value }} {{ $labels.type }} pending, and
            the number grows. Run: kubectl garenne status {{ $labels.name }} -n {{ $labels.namespace }}

      - alert: GarennePartitionFull
        # From the applications' own metrics. The window bridges a partition's move to another pod.
        expr: max by (namespace, consumer, partition) (max_over_time(garenne_partition_full[1m])) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The events of some keys hold up all others.
          description: >-
            Partition {{ $labels.partition }} of the consumer {{ $labels.consumer }} is full of events that wait for an
            earlier one. Run: kubectl garenne dead list {{ $labels.consumer }}{{ with $labels.namespace }} -n {{ . }}{{ end }}

      - alert: GarenneUnroutedEvents
        expr: max by (namespace, name) (max_over_time(garenne_unrouted_messages[2m])) > 0
        labels:
          severity: warning
        annotations:
          summary: No queue took some events, which are kept for 7 days.
          description: >-
            EventExchange {{ $labels.namespace }}/{{ $labels.name }} keeps {{ $value }} unrouted.
            Run: kubectl garenne dead list eventexchange/{{ $labels.name }} -n {{ $labels.namespace }}

      - alert: GarenneRetryPlateau
        # A depth that halves in ten minutes is a recovery.
        expr: |
          max by (namespace, name, type) (garenne_queue_messages{role="retry"}) >= 10
          unless
          max by (namespace, name, type) (garenne_queue_messages{role="retry"})
            < max by (namespace, name, type) (garenne_queue_messages{role="retry"} offset 10m) / 2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Handlers keep failing.
          description: >-
            EventConsumer {{ $labels.namespace }}/{{ $labels.name }} has {{ $value }} {{ $labels.type }} waiting for
            a retry, and the number does not fall. Its pods log the error codes.

      - alert: GarenneTypePaused
        # From the applications' own metrics. The window bridges restarts, and trials that succeed now and then.
        expr: max by (namespace, consumer, type) (max_over_time(garenne_paused[1m])) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: What a handler depends on is down.
          description: >-
            Consumer {{ $labels.consumer }} has paused {{ $labels.type }}. Its events wait, and it resumes by itself.
            Its pods log the error code.

      - alert: GarenneResourceStalled
        expr: max by (kind, namespace, name, reason) (garenne_resource_stalled) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A resource needs a person.
          description: >-
            {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} is stalled: {{ $labels.reason }}.
            Run: kubectl describe {{ $labels.kind }} {{ $labels.name }} -n {{ $labels.namespace }}

      - alert: GarenneResourceNotReady
        expr: |
          max by (kind, namespace, name) (garenne_resource_ready) == 0
          unless
          max by (kind, namespace, name) (garenne_resource_stalled) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A resource waits for something that does not come.
          description: >-
            {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} is not Ready.
            Run: kubectl describe {{ $labels.kind }} {{ $labels.name }} -n {{ $labels.namespace }}

      - alert: GarenneMessagesAtRisk
        expr: max by (kind, namespace, name, reason) (garenne_resource_warning{reason!="BacklogStuck"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Messages can be lost, held up, reordered or misread.
          description: >-
            {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has the warning {{ $labels.reason }}.
            For the cause and the cure, run: kubectl garenne status -n {{ $labels.namespace }}

      - alert: GarenneHistoryDown
        expr: max by (namespace, name) (garenne_history_up) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A history does not record, and publishes may hang.
          description: >-
            The stream of EventExchange {{ $labels.namespace }}/{{ $labels.name }} is down, or the broker refuses it.
            For the cause and the cure, run: kubectl garenne status -n {{ $labels.namespace }}

      - alert: GarenneBrokerUnreachable
        expr: max by (namespace, name) (garenne_broker_reachable) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The operator cannot reach a broker.
          description: >-
            The broker of EventExchange {{ $labels.namespace }}/{{ $labels.name }} does not answer, so the alerts on
            its queues cannot fire.

      - alert: GarenneOperatorAbsent
        expr: absent(garenne_operator_leader == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No operator is acting.
          description: >-
            Events still flow, but changes are not applied, the counts in status are old, and Garenne's other alerts
            cannot fire.
