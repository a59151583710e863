# Alert rules for Prometheus. Scrape every node's /metrics as the job `countersign`, with the key of an owner of
# the tenant `default`. The runbook says what to do about each alert.
groups:
  - name: countersign
    rules:
      - alert: CountersignNodeDown
        expr: up{job="countersign"} == 0 or countersign_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot serve, or refuses the key that Prometheus sends."

      - alert: CountersignIntegrityFailure
        expr: countersign_tenant_integrity_failed == 1
        labels: { severity: critical }
        annotations:
          summary: "The records of {{ $labels.tenant }} on {{ $labels.instance }} failed their integrity check."

      - alert: CountersignDiskFilling
        expr: countersign_disk_free_bytes < 2^30 or countersign_disk_free_bytes / countersign_disk_size_bytes < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has less than 1 GiB or a tenth of its disk free."

      - alert: CountersignFrequentElections
        expr: max by (shard) (delta(countersign_shard_term[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} keeps electing new leaders."

      - alert: CountersignAwaitingActivation
        expr: max by (tenant) (countersign_tenant_awaiting_activation) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tenant }} was restored, and sends nothing until `countersign activate`."

      - alert: CountersignRequestWaiting
        expr: max by (tenant) (countersign_tenant_oldest_pending_seconds) > 3600
        labels: { severity: warning }
        annotations:
          summary: "A request of {{ $labels.tenant }} has waited for people for over an hour."

      - alert: CountersignDeadLetters
        expr: max by (tenant) (increase(countersign_tenant_dead_letters_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A webhook delivery of {{ $labels.tenant }} has been given up."

      - alert: CountersignPeerDown
        expr: min by (tenant, peer) (countersign_peer_up) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Messages between {{ $labels.tenant }} and its peer {{ $labels.peer }} are held up."
