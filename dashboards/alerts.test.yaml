# promtool test rules dashboards/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a change of leader is no alarm, and a long gap is
    interval: 1m
    input_series:
      - {series: 'stowage_leader{job="s", instance="a"}', values: 1x4 0x20}
      - {series: 'stowage_leader{job="s", instance="b"}', values: 0x5 1x3 0x15}
    alert_rule_test:
      - {alertname: StowageNoLeader, eval_time: 5m}
      - {alertname: StowageDown, eval_time: 20m}
      - {alertname: StowageSeveralLeaders, eval_time: 9m}
      - alertname: StowageNoLeader
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: s, severity: critical}
            exp_annotations: {summary: "No replica of s holds the lease, so no pod is placed."}

  - name: two leaders, and then no scheduler at all
    interval: 1m
    input_series:
      - {series: 'stowage_leader{job="s", instance="a"}', values: 1x5 stale}
      - {series: 'stowage_leader{job="s", instance="b"}', values: 1x5 stale}
    alert_rule_test:
      - alertname: StowageSeveralLeaders
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: s, severity: critical}
            exp_annotations: {summary: "2 replicas of s lead, and may give out a card twice."}
      - alertname: StowageDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No Stowage scheduler answers a scrape.}

  - name: a queue is stalled only on a leader that tries nothing
    interval: 1m
    input_series:
      - {series: 'stowage_leader{job="s", instance="a"}', values: 1x30}
      - {series: 'stowage_leader{job="s", instance="standby"}', values: 0x30}
      - {series: 'stowage_leader{job="e", instance="extender"}', values: 1x30}
      - {series: 'stowage_build_info{job="s", instance="a", command="scheduler"}', values: 1x30}
      - {series: 'stowage_build_info{job="s", instance="standby", command="scheduler"}', values: 1x30}
      - {series: 'stowage_build_info{job="e", instance="extender", command="extender"}', values: 1x30}
      - {series: 'scheduler_pending_pods{job="e", instance="extender", queue="active"}', values: 7x30}
      - {series: 'scheduler_pending_pods{job="s", instance="a", queue="active"}', values: 7x30}
      - {series: 'scheduler_pending_pods{job="s", instance="standby", queue="active"}', values: 7x30}
      - series: 'scheduler_scheduling_algorithm_duration_seconds_count{job="s", instance="a"}'
        values: 0+10x15 150x15
      - series: 'scheduler_scheduling_algorithm_duration_seconds_count{job="s", instance="standby"}'
        values: 0x30
      - series: 'scheduler_scheduling_algorithm_duration_seconds_count{job="e", instance="extender"}'
        values: 0x30
    alert_rule_test:
      - {alertname: StowageQueueStalled, eval_time: 15m}
      - alertname: StowageQueueStalled
        eval_time: 28m
        exp_alerts:
          - exp_labels: {job: s, instance: a, queue: active, severity: critical}
            exp_annotations: {summary: The leader a has pods to try and tries none.}

  - name: failures count for Stowage, and not for another scheduler with the same metrics
    interval: 1m
    input_series:
      - {series: 'stowage_leader{job="s"}', values: 1x30}
      - {series: 'scheduler_schedule_attempts_total{job="s", result="error"}', values: 0+1x30}
      - {series: 'scheduler_schedule_attempts_total{job="s", result="scheduled"}', values: 0+3x30}
      - {series: 'scheduler_schedule_attempts_total{job="s", result="unschedulable"}', values: 0+90x30}
      - {series: 'scheduler_schedule_attempts_total{job="other", result="error"}', values: 0+9x30}
      - {series: 'rest_client_requests_total{job="s", code="<error>"}', values: 0+1x30}
      - {series: 'rest_client_requests_total{job="s", code="409"}', values: 0+4x30}
      - {series: 'rest_client_requests_total{job="other", code="500"}', values: 0+9x30}
    alert_rule_test:
      - {alertname: StowageBindsFailing, eval_time: 10m}
      - alertname: StowageBindsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations: {summary: 25% of the pods that s places cannot be bound.}
      - alertname: StowageRequestsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations: {summary: 20% of the requests of s to the API server fail.}

  - name: cards that an operator has cordoned are no alarm
    interval: 1m
    input_series:
      - {series: 'stowage_device_unavailable{job="s", node="n1", device_uuid="a", reason="closed"}', values: 1x20}
      - {series: 'stowage_device_unavailable{job="s", node="n1", device_uuid="b", reason="closed"}', values: 1x20}
      - {series: 'stowage_device_unavailable{job="s", node="n2", device_uuid="c", reason="cordoned"}', values: 1x20}
    alert_rule_test:
      - {alertname: StowageCardsUnavailable, eval_time: 10m}
      - alertname: StowageCardsUnavailable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: s, node: n1, reason: closed, severity: warning}
            exp_annotations: {summary: "n1 has cards that take no pods: 2 closed."}

  - name: a gang after an hour, and an invalid quota
    interval: 1m
    input_series:
      - {series: 'stowage_gang_wait_seconds{job="s", namespace="ml", gang="train"}', values: 0+60x70}
      - {series: 'stowage_quota_valid{job="s", name="good"}', values: 1x70}
      - {series: 'stowage_quota_valid{job="s", name="bad"}', values: 0x70}
    alert_rule_test:
      - {alertname: StowageGangStarving, eval_time: 59m}
      - alertname: StowageGangStarving
        eval_time: 62m
        exp_alerts:
          - exp_labels: {job: s, namespace: ml, gang: train, severity: warning}
            exp_annotations: {summary: Gang ml/train has failed to fit for over an hour.}
      - alertname: StowageQuotaInvalid
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: s, name: bad, severity: warning}
            exp_annotations: {summary: "Elastic quota bad is not valid, so its pods wait."}

  - name: one container turned away is an alarm for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'stowage_agent_allocations_total{job="a", node="n1", result="granted"}', values: 0+5x30}
      - {series: 'stowage_agent_allocations_total{job="a", node="n1", result="refused"}', values: 0x4 1x25}
    alert_rule_test:
      - {alertname: StowageAllocationsFailing, eval_time: 4m}
      - alertname: StowageAllocationsFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: a, node: n1, result: refused, severity: warning}
            exp_annotations: {summary: "The agent on n1 has turned a container away: refused."}
      - {alertname: StowageAllocationsFailing, eval_time: 25m}

  - name: pods that are not evicted from a failed card are an alarm
    interval: 1m
    input_series:
      - {series: 'stowage_pods_on_failed_cards{job="s", node="n1", device_uuid="GPU-1", namespace="ml"}', values: 2x10}
    alert_rule_test:
      - {alertname: StowagePodsOnFailedCard, eval_time: 4m}
      - alertname: StowagePodsOnFailedCard
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: s, node: n1, device_uuid: GPU-1, namespace: ml, severity: warning}
            exp_annotations: {summary: "Pods of ml run on GPU-1 of n1, which is out of service."}
