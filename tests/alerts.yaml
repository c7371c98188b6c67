# For `promtool test rules`. Zeros repeat as `0+0xN`, since `0xN` would be hexadecimal.
rule_files: [../charts/garenne/files/alerts.yaml]
tests:
  - name: one dead letter alerts at once, through a change of leader, until it is settled
    interval: 1m
    input_series:
      - series: garenne_queue_messages{pod="a", namespace="shop", name="billing", type="placed", role="dead"}
        values: 0 0 1 1 stale
      - series: garenne_queue_messages{pod="b", namespace="shop", name="billing", type="placed", role="dead"}
        values: _ _ _ _ _ 1 0+0x5
      - series: garenne_queue_messages{pod="a", namespace="shop", name="billing", type="placed", role="work"}
        values: 5x10
    alert_rule_test:
      - {eval_time: 1m, alertname: GarenneDeadLetters}
      - eval_time: 2m
        alertname: GarenneDeadLetters
        exp_alerts: &dead
          - exp_labels: {severity: warning, namespace: shop, name: billing, type: placed}
            exp_annotations:
              summary: Events were not handled, and wait for a person.
              description: "EventConsumer shop/billing has 1 dead placed. Run: kubectl garenne dead list billing -n shop"
      - {eval_time: 4m, alertname: GarenneDeadLetters, exp_alerts: *dead}
      - {eval_time: 5m, alertname: GarenneDeadLetters, exp_alerts: *dead}
      - {eval_time: 8m, alertname: GarenneDeadLetters}

  - name: the letters of a deleted consumer alert once, however many exchanges share its vhost
    interval: 1m
    input_series:
      - series: garenne_orphan_messages{namespace="platform", name="events", consumer="billing", type="placed", role="dead"}
        values: 599x3 0+0x5
      - series: garenne_orphan_messages{namespace="platform", name="other", consumer="billing", type="placed", role="dead"}
        values: 599x3 0+0x5
      - series: garenne_orphan_messages{namespace="platform", name="events", consumer="billing", type="paid", role="work"}
        values: 5x9
    alert_rule_test:
      - eval_time: 1m
        alertname: GarenneDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, namespace: platform, consumer: billing, type: placed}
            exp_annotations:
              summary: Events were not handled, and wait for a person.
              description: >-
                The deleted consumer billing has 599 dead placed. Run: kubectl garenne dead list billing -n platform
      - {eval_time: 7m, alertname: GarenneDeadLetters}

  - name: a block that lasts alerts, through a handover, and one that a new binding ends does not
    interval: 1m
    input_series:
      - {series: 'garenne_consumer_blocked{namespace="bank", name="ledger"}', values: 1 1 0 1x4 0+0x5}
      - {series: 'garenne_consumer_blocked{namespace="bank", name="brief"}', values: 1 1 1 0+0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: GarenneKeyBlocked}
      - eval_time: 5m
        alertname: GarenneKeyBlocked
        exp_alerts:
          - exp_labels: {severity: critical, namespace: bank, name: ledger}
            exp_annotations:
              summary: An event blocks its key, and waits for a person.
              description: >-
                EventConsumer bank/ledger holds back the later events of a key, and in time its whole partition.
                Run: kubectl garenne dead list ledger -n bank
      - {eval_time: 10m, alertname: GarenneKeyBlocked}

  - name: a backlog alerts only where nobody consumes it
    interval: 1m
    input_series:
      - {series: 'garenne_queue_messages{namespace="shop", name="billing", type="left", role="work"}', values: 7x20}
      - {series: 'garenne_queue_consumers{namespace="shop", name="billing", type="left"}', values: 0+0x20}
      - {series: 'garenne_queue_messages{namespace="shop", name="billing", type="busy", role="work"}', values: 900x20}
      - {series: 'garenne_queue_consumers{namespace="shop", name="billing", type="busy"}', values: 2x20}
      - {series: 'garenne_queue_messages{namespace="shop", name="billing", type="idle", role="work"}', values: 0+0x20}
      - {series: 'garenne_queue_messages{namespace="shop", name="billing", type="idle", role="dead"}', values: 3x20}
      - {series: 'garenne_queue_consumers{namespace="shop", name="billing", type="idle"}', values: 0+0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: GarenneBacklogWithoutConsumer}
      - eval_time: 10m
        alertname: GarenneBacklogWithoutConsumer
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, name: billing, type: left}
            exp_annotations:
              summary: Events wait, and no pod takes them.
              description: >-
                EventConsumer shop/billing has 7 left pending.
                Its pods are down or have no handler for the type, or it is suspended.

  - name: a consumer that was pruned under traffic alerts long before its grace period ends
    interval: 1m
    input_series:
      - series: garenne_orphan_messages{namespace="platform", name="events", consumer="billing", type="placed", role="work"}
        values: 1+1x20
      - series: garenne_orphan_messages{namespace="platform", name="events", consumer="idle", type="placed", role="work"}
        values: 0+0x20
    alert_rule_test:
      - {eval_time: 9m, alertname: GarenneBacklogWithoutConsumer}
      - eval_time: 10m
        alertname: GarenneBacklogWithoutConsumer
        exp_alerts:
          - exp_labels: {severity: critical, namespace: platform, consumer: billing, type: placed}
            exp_annotations:
              summary: Events wait, and no pod takes them.
              description: >-
                The deleted consumer billing has 11 placed pending.
                Apply it again, or run: kubectl garenne orphans delete billing -n platform

  - name: a stuck backlog alerts through a change of leader, unless another alert names its cause
    interval: 30s
    input_series:
      - series: garenne_resource_warning{pod="a", kind="EventConsumer", namespace="shop", name="hung", reason="BacklogStuck"}
        values: 1x3 stale
      - series: garenne_resource_warning{pod="b", kind="EventConsumer", namespace="shop", name="hung", reason="BacklogStuck"}
        values: _x5 1x10 stale
      - series: garenne_queue_messages{namespace="shop", name="hung", type="placed", role="work"}
        values: 7x20
      - series: garenne_queue_consumers{namespace="shop", name="hung", type="placed"}
        values: 2x20
      - series: garenne_queue_messages{namespace="shop", name="hung", type="idle", role="work"}
        values: 0+0x20
      - series: garenne_queue_consumers{namespace="shop", name="hung", type="idle"}
        values: 0+0x20
      - series: garenne_resource_warning{pod="a", kind="EventConsumer", namespace="shop", name="podless", reason="BacklogStuck"}
        values: 1x20
      - series: garenne_queue_messages{namespace="shop", name="podless", type="placed", role="work"}
        values: 7x20
      - series: garenne_queue_consumers{namespace="shop", name="podless", type="placed"}
        values: 0+0x20
      - series: garenne_resource_warning{pod="a", kind="EventConsumer", namespace="shop", name="ledger", reason="BacklogStuck"}
        values: 1x20
      - series: garenne_consumer_blocked{namespace="shop", name="ledger"}
        values: 1x20
      - series: garenne_resource_warning{pod="a", kind="EventConsumer", namespace="shop", name="brief", reason="BacklogStuck"}
        values: 1 1 stale
    alert_rule_test:
      - {eval_time: 2m, alertname: GarenneBacklogStuck}
      - eval_time: 3m
        alertname: GarenneBacklogStuck
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, name: hung}
            exp_annotations:
              summary: Events wait, and their pods settle none.
              description: >-
                EventConsumer shop/hung has pods that hang or are paused. Run: kubectl garenne status hung -n shop
      - {eval_time: 9m, alertname: GarenneMessagesAtRisk}
      - {eval_time: 10m, alertname: GarenneBacklogStuck}

  - name: a backlog that keeps growing alerts, but no burst, no small one, and none that is suspended, stuck or unread
    interval: 1m
    input_series:
      - series: garenne_queue_messages{namespace="shop", name="slow", type="placed", role="work"}
        values: 100+50x30
      - series: garenne_queue_consumers{namespace="shop", name="slow", type="placed"}
        values: 2x30
      - series: garenne_queue_messages{namespace="shop", name="burst", type="placed", role="work"}
        values: 0 0 9000-100x28
      - series: garenne_queue_messages{namespace="shop", name="flat", type="placed", role="work"}
        values: 500x30
      - series: garenne_queue_messages{namespace="shop", name="small", type="placed", role="work"}
        values: 1+3x30
      - series: garenne_queue_messages{namespace="shop", name="resting", type="placed", role="work"}
        values: 100+50x30
      - series: garenne_queue_suspended{namespace="shop", name="resting", type="placed"}
        values: 1x30
      - series: garenne_queue_messages{namespace="shop", name="hung", type="placed", role="work"}
        values: 100+50x30
      - series: garenne_resource_warning{pod="a", kind="EventConsumer", namespace="shop", name="hung", reason="BacklogStuck"}
        values: 1x30
      - series: garenne_queue_messages{namespace="shop", name="podless", type="placed", role="work"}
        values: 100+50x30
      - series: garenne_queue_consumers{namespace="shop", name="podless", type="placed"}
        values: 0+0x30
    alert_rule_test:
      - {eval_time: 15m, alertname: GarenneBacklogGrowing}
      - eval_time: 20m
        alertname: GarenneBacklogGrowing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, name: slow, type: placed}
            exp_annotations:
              summary: Events arrive faster than they are handled.
              description: >-
                EventConsumer shop/slow has 1100 placed pending, and the number grows.
                Run: kubectl garenne status slow -n shop

  - name: a partition that stays full alerts, through a handover, and one that empties does not
    interval: 30s
    input_series:
      - series: garenne_partition_full{pod="a", namespace="bank", consumer="ledger", partition="2"}
        values: 1x4 0+0x20
      - series: garenne_partition_full{pod="b", namespace="bank", consumer="ledger", partition="2"}
        values: 0+0x5 1x10 0+0x8
      - series: garenne_partition_full{pod="a", namespace="bank", consumer="ledger", partition="0"}
        values: 1x4 0+0x20
    alert_rule_test:
      - {eval_time: 4m, alertname: GarennePartitionFull}
      - eval_time: 6m
        alertname: GarennePartitionFull
        exp_alerts:
          - exp_labels: {severity: critical, namespace: bank, consumer: ledger, partition: "2"}
            exp_annotations:
              summary: The events of some keys hold up all others.
              description: >-
                Partition 2 of the consumer ledger is full of events that wait for an earlier one.
                Run: kubectl garenne dead list ledger -n bank
      - {eval_time: 11m, alertname: GarennePartitionFull}

  - name: unrouted events alert until they are settled
    interval: 1m
    input_series:
      - series: garenne_unrouted_messages{namespace="platform", name="events"}
        values: 0 37x3 0+0x5
    alert_rule_test:
      - {eval_time: 0m, alertname: GarenneUnroutedEvents}
      - eval_time: 1m
        alertname: GarenneUnroutedEvents
        exp_alerts:
          - exp_labels: {severity: warning, namespace: platform, name: events}
            exp_annotations:
              summary: No queue took some events, which are kept for 7 days.
              description: >-
                EventExchange platform/events keeps 37 unrouted.
                Run: kubectl garenne dead list eventexchange/events -n platform
      - {eval_time: 8m, alertname: GarenneUnroutedEvents}

  - name: retries alert when they stay, but not when they are few, brief or draining
    interval: 1m
    input_series:
      - {series: 'garenne_queue_messages{namespace="shop", name="billing", type="flat", role="retry"}', values: 40x20}
      - {series: 'garenne_queue_messages{namespace="shop", name="billing", type="few", role="retry"}', values: 9x20}
      - series: garenne_queue_messages{namespace="shop", name="billing", type="brief", role="retry"}
        values: 500x8 0+0x11
      - series: garenne_queue_messages{namespace="shop", name="billing", type="draining", role="retry"}
        values: 1000-49x20
    alert_rule_test:
      - {eval_time: 14m, alertname: GarenneRetryPlateau}
      - eval_time: 15m
        alertname: GarenneRetryPlateau
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, name: billing, type: flat}
            exp_annotations:
              summary: Handlers keep failing.
              description: >-
                EventConsumer shop/billing has 40 flat waiting for a retry, and the number does not fall.
                Its pods log the error codes.

  - name: a pause that lasts alerts once for all pods, through a restart, and a short one does not
    interval: 30s
    input_series:
      - series: garenne_paused{pod="a", namespace="shop", consumer="billing", type="placed"}
        values: 1x4 0 1x10 0+0x10
      - {series: 'garenne_paused{pod="b", namespace="shop", consumer="billing", type="placed"}', values: 0+0x26}
      - {series: 'garenne_paused{pod="a", namespace="shop", consumer="billing", type="brief"}', values: 1x4 0+0x21}
    alert_rule_test:
      - {eval_time: 4m, alertname: GarenneTypePaused}
      - eval_time: 6m
        alertname: GarenneTypePaused
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, consumer: billing, type: placed}
            exp_annotations:
              summary: What a handler depends on is down.
              description: >-
                Consumer billing has paused placed. Its events wait, and it resumes by itself.
                Its pods log the error code.
      - {eval_time: 11m, alertname: GarenneTypePaused}

  - name: a resource is reported as stalled or as not ready, never as both
    interval: 1m
    input_series:
      - {series: 'garenne_resource_ready{kind="EventConsumer", namespace="shop", name="taken"}', values: 0+0x20}
      - series: garenne_resource_stalled{kind="EventConsumer", namespace="shop", name="taken", reason="NameTaken"}
        values: 1x20
      - {series: 'garenne_resource_ready{kind="EventConsumer", namespace="shop", name="waiting"}', values: 0+0x20}
      - {series: 'garenne_resource_ready{kind="EventConsumer", namespace="shop", name="fine"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: GarenneResourceStalled}
      - eval_time: 5m
        alertname: GarenneResourceStalled
        exp_alerts:
          - exp_labels: {severity: warning, kind: EventConsumer, namespace: shop, name: taken, reason: NameTaken}
            exp_annotations:
              summary: A resource needs a person.
              description: >-
                EventConsumer shop/taken is stalled: NameTaken. Run: kubectl describe EventConsumer taken -n shop
      - {eval_time: 14m, alertname: GarenneResourceNotReady}
      - eval_time: 15m
        alertname: GarenneResourceNotReady
        exp_alerts:
          - exp_labels: {severity: warning, kind: EventConsumer, namespace: shop, name: waiting}
            exp_annotations:
              summary: A resource waits for something that does not come.
              description: "EventConsumer shop/waiting is not Ready. Run: kubectl describe EventConsumer waiting -n shop"

  - name: a harmful policy that stays alerts, and one that is corrected does not
    interval: 1m
    input_series:
      - series: 'garenne_resource_warning{kind="EventConsumer", namespace="shop", name="billing", reason="RetriesAtRisk"}'
        values: 1x10
      - series: 'garenne_resource_warning{kind="EventConsumer", namespace="shop", name="cured", reason="RetriesAtRisk"}'
        values: 1 1 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: GarenneMessagesAtRisk}
      - eval_time: 6m
        alertname: GarenneMessagesAtRisk
        exp_alerts:
          - exp_labels: {severity: warning, kind: EventConsumer, namespace: shop, name: billing, reason: RetriesAtRisk}
            exp_annotations:
              summary: Messages can be lost, held up, reordered or misread.
              description: >-
                EventConsumer shop/billing has the warning RetriesAtRisk.
                For the cause and the cure, run: kubectl garenne status -n shop

  - name: a broker that stays away alerts, and one that restarts does not
    interval: 1m
    input_series:
      - {series: 'garenne_broker_reachable{namespace="platform", name="down"}', values: 1 0+0x10}
      - {series: 'garenne_broker_reachable{namespace="platform", name="restarted"}', values: 1 0 0 1x8}
    alert_rule_test:
      - {eval_time: 3m, alertname: GarenneBrokerUnreachable}
      - eval_time: 6m
        alertname: GarenneBrokerUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, namespace: platform, name: down}
            exp_annotations:
              summary: The operator cannot reach a broker.
              description: >-
                The broker of EventExchange platform/down does not answer, so the alerts on its queues cannot fire.

  - name: a standby that takes over is enough, but one that only stands by is not, and neither is silence
    interval: 1m
    input_series:
      - {series: 'garenne_operator_leader{pod="a"}', values: 1 1 stale}
      - {series: 'garenne_operator_leader{pod="b"}', values: 0 0 0 1x6 0+0x7 stale}
    alert_rule_test:
      - {eval_time: 9m, alertname: GarenneOperatorAbsent}
      - {eval_time: 14m, alertname: GarenneOperatorAbsent}
      - eval_time: 15m
        alertname: GarenneOperatorAbsent
        exp_alerts: &absent
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No operator is acting.
              description: >-
                Events still flow, but changes are not applied, the counts in status are old, and Garenne's other
                alerts cannot fire.
      - {eval_time: 30m, alertname: GarenneOperatorAbsent, exp_alerts: *absent}

  - name: a history that stays down alerts, and a brief loss of its leader does not
    interval: 30s
    input_series:
      - series: garenne_history_up{pod="a", namespace="platform", name="events"}
        values: 1 0 1 1 0+0x4 1 1
    alert_rule_test:
      - {eval_time: 1m, alertname: GarenneHistoryDown}
      - eval_time: 4m
        alertname: GarenneHistoryDown
        exp_alerts:
          - exp_labels: {severity: critical, namespace: platform, name: events}
            exp_annotations:
              summary: A history does not record, and publishes may hang.
              description: >-
                The stream of EventExchange platform/events is down, or the broker refuses it.
                For the cause and the cure, run: kubectl garenne status -n platform
      - {eval_time: 5m, alertname: GarenneHistoryDown}
