# For `promtool test rules`: each alert fires on the series that it is for, and none fires for a healthy node.
rule_files: [../../deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy node
    interval: 1m
    input_series:
      - { series: 'up{job="countersign"}', values: 1x30 }
      - { series: countersign_ready, values: 1x30 }
      - { series: countersign_disk_free_bytes, values: 50e9x30 }
      - { series: countersign_disk_size_bytes, values: 100e9x30 }
      - { series: countersign_shard_term, values: 3x30 }
      - { series: countersign_tenant_integrity_failed, values: 0x30 }
      - { series: countersign_tenant_awaiting_activation, values: 0x30 }
      - { series: countersign_tenant_oldest_pending_seconds, values: 0+60x30 }
      - { series: countersign_tenant_dead_letters_total, values: 7x30 }
      - { series: countersign_peer_up, values: 1x30 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 20m, exp_samples: [] }

  - name: a node with every problem
    interval: 1m
    input_series:
      - { series: countersign_ready, values: 0x30 }
      - { series: countersign_disk_free_bytes, values: 5e9x30 }
      - { series: countersign_disk_size_bytes, values: 100e9x30 }
      - { series: countersign_shard_term, values: 0+1x30 }
      - { series: countersign_tenant_integrity_failed, values: 1x30 }
      - { series: countersign_tenant_awaiting_activation, values: 1x30 }
      - { series: countersign_tenant_oldest_pending_seconds, values: 3600+60x30 }
      - { series: countersign_tenant_dead_letters_total, values: 0x10 1x20 }
      - { series: countersign_peer_up, values: 0x30 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 20m
        exp_samples: [{ value: 8 }]
