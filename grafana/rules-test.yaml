# For `promtool test rules`. Some series have Prometheus's suffixes and some do not.
rule_files: [../charts/podpmu/rules/podpmu.yaml]
evaluation_interval: 1m

tests:
  - name: ratios cover only the runs that have both sides, and no mode
    interval: 1m
    input_series:
      - {series: 'podpmu_perf_cycles_total{namespace="a", job="a/web", instance="1"}', values: 0+6000x10}
      - {series: 'podpmu_perf_instructions_total{namespace="a", job="a/web", instance="1"}', values: 0+12000x10}
      - {series: 'podpmu_perf_instructions_total{namespace="a", job="a/web", instance="1", mode="user"}', values: 0+600x10}
      - {series: 'podpmu_perf_llc_misses_total{namespace="a", job="a/web", instance="1"}', values: 0+3000x10}
      - {series: 'podpmu_perf_cycles{namespace="a", job="a/web", instance="2"}', values: 0+6000x10}
      - {series: 'podpmu_perf_instructions{namespace="a", job="a/web", instance="2"}', values: 0+6000x10}
      - {series: 'podpmu_perf_cycles{namespace="a", job="a/web", instance="3"}', values: 0+6000x10}
      - {series: 'podpmu_perf_llc_misses{namespace="a", job="a/web", instance="3"}', values: 0+60x10}
      - {series: 'podpmu_perf_cycles{namespace="a", job="a/idle", instance="4"}', values: 5x10}
      - {series: 'podpmu_perf_instructions{namespace="a", job="a/idle", instance="4"}', values: 5x10}
    promql_expr_test:
      - expr: job:podpmu_instructions_per_cycle:ratio_rate5m + 0
        eval_time: 10m
        exp_samples: [{labels: '{namespace="a", job="a/web"}', value: 1.5}]
      - expr: job:podpmu_llc_misses_per_kilo_instruction:ratio_rate5m + 0
        eval_time: 10m
        exp_samples: [{labels: '{namespace="a", job="a/web"}', value: 250}]

  - name: a restart does not double the cache that a container holds
    interval: 1m
    input_series:
      - {series: 'podpmu_llc_occupancy_bytes{namespace="a", job="a/db", pod="p", cache_domain="0", instance="1"}', values: 100x8}
      - {series: 'podpmu_llc_occupancy_bytes{namespace="a", job="a/db", pod="p", cache_domain="0", instance="2"}', values: _x9 100x1}
      - {series: 'podpmu_llc_occupancy_bytes{namespace="a", job="a/db", pod="p", cache_domain="1", instance="2"}', values: _x9 20x1}
      - {series: 'podpmu_memory_traffic_bytes_total{namespace="a", job="a/db", locality="local"}', values: 0+600x10}
      - {series: 'podpmu_memory_traffic_bytes_total{namespace="a", job="a/db", locality="remote"}', values: 0+120x10}
    promql_expr_test:
      - expr: job:podpmu_llc_occupancy_bytes:sum + 0
        eval_time: 10m
        exp_samples: [{labels: '{namespace="a", job="a/db"}', value: 120}]
      - expr: job:podpmu_memory_traffic_bytes:rate5m + 0
        eval_time: 10m
        exp_samples: [{labels: '{namespace="a", job="a/db"}', value: 12}]

  - name: only a busy pod that others hold up waits, and a limit is told apart
    interval: 1m
    input_series:
      - {series: 'podpmu_perf_cpu_clock_seconds_total{namespace="a", job="a/victim", pod="victim", instance="1"}', values: 0+30x20}
      - {series: 'podpmu_contention_wait_seconds_total{namespace="a", job="a/victim", pod="victim", instance="1", by="pod"}', values: 0+15x20}
      - {series: 'podpmu_contention_wait_seconds_total{namespace="a", job="a/victim", pod="victim", instance="1", by="system"}', values: 0+7.5x20}
      - {series: 'podpmu_perf_cpu_clock{namespace="a", job="a/limited", pod="limited", instance="2"}', values: 0+30x20}
      - {series: 'podpmu_contention_wait{namespace="a", job="a/limited", pod="limited", instance="2", by="self"}', values: 0+600x20}
      - {series: 'podpmu_contention_wait{namespace="a", job="a/limited", pod="limited", instance="2", by="rest"}', values: 0+15x20}
      - {series: 'podpmu_contention_throttled{namespace="a", job="a/limited", pod="limited", instance="2"}', values: 0+60x20}
      - {series: 'podpmu_perf_cpu_clock{namespace="b", job="b/idle", pod="idle", instance="3"}', values: 0+1x20}
      - {series: 'podpmu_contention_wait{namespace="b", job="b/idle", pod="idle", instance="3", by="pod"}', values: 0+5x20}
      - {series: 'podpmu_contention_throttled{namespace="b", job="b/idle", pod="idle", instance="3"}', values: 0+5x20}
    promql_expr_test:
      - expr: job:podpmu_cpus:rate5m{namespace="a"} + 0
        eval_time: 10m
        exp_samples:
          - {labels: '{namespace="a", job="a/victim"}', value: 0.5}
          - {labels: '{namespace="a", job="a/limited"}', value: 0.5}
      - expr: job:podpmu_wait_per_cpu_second:ratio_rate5m{namespace="a"} + 0
        eval_time: 10m
        exp_samples:
          - {labels: '{namespace="a", job="a/victim"}', value: 0.75}
          - {labels: '{namespace="a", job="a/limited"}', value: 0.5}
      - expr: job:podpmu_throttled_per_cpu_second:ratio_rate5m{namespace="a"} + 0
        eval_time: 10m
        exp_samples: [{labels: '{namespace="a", job="a/limited"}', value: 2}]
    alert_rule_test:
      - {alertname: PodpmuPodWaitsForCpu, eval_time: 14m}
      - alertname: PodpmuPodWaitsForCpu
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, pod: victim}
            exp_annotations:
              summary: A pod waits for CPUs that others hold.
              description: a/victim waits for 75% of the time that it runs. `kubectl podpmu why` names the suspects.
      - alertname: PodpmuPodThrottled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, namespace: a, pod: limited}
            exp_annotations:
              summary: A pod is held back by its own CPU limit.
              description: a/limited is throttled for 200% of the time that it runs. Raise its limit.

  - name: a node's trouble must last
    interval: 1m
    input_series:
      - {series: 'podpmu_uncore_memory_utilization_ratio{node="n", socket="0"}', values: 0.9x20}
      - {series: 'podpmu_uncore_memory_utilization{node="n", socket="1"}', values: 0.9x9 0.8 0.9x9}
      - {series: 'podpmu_coverage_ratio{node="n", group="ipc", instance="1"}', values: 0x20}
      - {series: 'podpmu_coverage_ratio{node="n", group="ipc", instance="2"}', values: 0.5x20}
      - {series: 'podpmu_coverage{node="n", group="tlb", instance="2"}', values: 0.05x20}
      - {series: 'podpmu_agent_dropped_total{instance="n", reason="backlog"}', values: 0+3x20}
      - {series: 'podpmu_agent_dropped_total{instance="n", reason="unnamed"}', values: 0x5 1x14}
    alert_rule_test:
      - alertname: PodpmuMemoryBandwidthSaturated
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: n, socket: "0"}
            exp_annotations:
              summary: A socket's memory is near its peak bandwidth.
              description: Socket 0 of n is at 90% of its peak. The node's dashboard shows which pods load it.
      - alertname: PodpmuCountersScarce
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, node: n, group: tlb}
            exp_annotations:
              summary: Events are seldom counted.
              description: tlb on n is counted for 5% of the time. Ask for fewer events, raise the overhead budget, or stop the tool that has the counters.
      - alertname: PodpmuReportsDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n, reason: backlog}
            exp_annotations:
              summary: An agent gives reports up.
              description: The agent on n drops reports (backlog). Look at its log, and at the Collector's.

  - name: the leader's word counts, and its silence does too
    interval: 1m
    input_series:
      - {series: 'podpmu_operator_leader{instance="leader"}', values: 1x20}
      - {series: 'podpmu_operator_leader{instance="standby"}', values: 0x45}
      - {series: 'podpmu_operator_nodes{instance="leader", agent="down"}', values: 2x20}
      - {series: 'podpmu_operator_nodes{instance="leader", agent="missing"}', values: 0x20}
      - {series: 'podpmu_operator_nodes{instance="leader", agent="excluded"}', values: 7x20}
      - {series: 'podpmu_operator_nodes{instance="standby", agent="down"}', values: 0x45}
    alert_rule_test:
      - alertname: PodpmuAgentsDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, agent: down}
            exp_annotations:
              summary: Some nodes are not measured.
              description: The agent is down on 2 of the nodes. `kubectl get profilingnodes` names them.
      - {alertname: PodpmuNoLeader, eval_time: 35m}
      - alertname: PodpmuNoLeader
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No operator leads, or podpmu's export does not arrive.
              description: Changes to policies may not reach the agents. Look at the operator's pods, and at the Collector.
