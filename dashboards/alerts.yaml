# Prometheus alert rules for Stowage. docs/monitoring.md says what to do about each.
groups:
  - name: stowage-scheduler
    rules:
      - alert: StowageDown
        expr: absent(stowage_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Stowage scheduler answers a scrape.
      - alert: StowageNoLeader
        expr: sum by (job) (stowage_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} holds the lease, so no pod is placed.
      - alert: StowageSeveralLeaders
        expr: sum by (job) (stowage_leader) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replicas of {{ $labels.job }} lead, and may give out a card twice."
      - alert: StowageQueueStalled
        expr: |
          scheduler_pending_pods{queue="active"} > 0
            and on (job, instance) stowage_leader == 1
            and on (job, instance) stowage_build_info{command="scheduler"}
            and on (job, instance) increase(scheduler_scheduling_algorithm_duration_seconds_count[5m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The leader {{ $labels.instance }} has pods to try and tries none.
      - alert: StowageBindsFailing
        expr: |
          sum by (job) (rate(scheduler_schedule_attempts_total{result="error"}[10m]))
            / sum by (job) (rate(scheduler_schedule_attempts_total{result=~"error|scheduled"}[10m])) > 0.2
            and on (job) stowage_leader
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the pods that {{ $labels.job }} places cannot be bound."
      - alert: StowageRequestsFailing
        expr: |
          sum by (job) (rate(rest_client_requests_total{code=~"<error>|401|403|429|5.."}[5m]))
            / sum by (job) (rate(rest_client_requests_total[5m])) > 0.1
            and on (job) stowage_leader
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests of {{ $labels.job }} to the API server fail."
  - name: stowage-cluster
    rules:
      - alert: StowageCardsUnavailable
        expr: count by (job, node, reason) (stowage_device_unavailable{reason!="cordoned"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has cards that take no pods: {{ $value }} {{ $labels.reason }}."
      - alert: StowagePodsOnFailedCard
        expr: max by (job, node, device_uuid, namespace) (stowage_pods_on_failed_cards)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pods of {{ $labels.namespace }} run on {{ $labels.device_uuid }} of {{ $labels.node }}, which is out of service."
      - alert: StowageGangStarving
        expr: max by (job, namespace, gang) (stowage_gang_wait_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: Gang {{ $labels.namespace }}/{{ $labels.gang }} has failed to fit for over an hour.
      - alert: StowageQuotaInvalid
        expr: min by (job, name) (stowage_quota_valid) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Elastic quota {{ $labels.name }} is not valid, so its pods wait.
      - alert: StowageAllocationsFailing
        expr: sum by (job, node, result) (increase(stowage_agent_allocations_total{result!="granted"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} has turned a container away: {{ $labels.result }}."
