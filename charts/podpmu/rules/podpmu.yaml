# Generated from grafana/rules.py. Do not edit.
groups:
- name: podpmu.records
  rules:
  - record: job:podpmu_cpus:rate5m
    expr: sum by (namespace, job) (rate({__name__=~"podpmu_perf_cpu_clock(_seconds_total)?", mode=""}[5m]))
  - record: job:podpmu_wait_per_cpu_second:ratio_rate5m
    expr: |-
      sum by (namespace, job) (rate({__name__=~"podpmu_contention_wait(_seconds_total)?", by!="self"}[5m])
        and on (instance) rate({__name__=~"podpmu_perf_cpu_clock(_seconds_total)?", mode=""}[5m]))
      /
      (sum by (namespace, job) (rate({__name__=~"podpmu_perf_cpu_clock(_seconds_total)?", mode=""}[5m])
        and on (instance) rate({__name__=~"podpmu_contention_wait(_seconds_total)?", by!="self"}[5m])) > 0)
  - record: job:podpmu_throttled_per_cpu_second:ratio_rate5m
    expr: |-
      sum by (namespace, job) (rate({__name__=~"podpmu_contention_throttled(_seconds_total)?"}[5m])
        and on (instance) rate({__name__=~"podpmu_perf_cpu_clock(_seconds_total)?", mode=""}[5m]))
      /
      (sum by (namespace, job) (rate({__name__=~"podpmu_perf_cpu_clock(_seconds_total)?", mode=""}[5m])
        and on (instance) rate({__name__=~"podpmu_contention_throttled(_seconds_total)?"}[5m])) > 0)
  - record: job:podpmu_instructions_per_cycle:ratio_rate5m
    expr: |-
      sum by (namespace, job) (rate({__name__=~"podpmu_perf_instructions(_total)?", mode=""}[5m])
        and on (instance) rate({__name__=~"podpmu_perf_cycles(_total)?", mode=""}[5m]))
      /
      (sum by (namespace, job) (rate({__name__=~"podpmu_perf_cycles(_total)?", mode=""}[5m])
        and on (instance) rate({__name__=~"podpmu_perf_instructions(_total)?", mode=""}[5m])) > 0)
  - record: job:podpmu_llc_misses_per_kilo_instruction:ratio_rate5m
    expr: |-
      1000 * sum by (namespace, job) (rate({__name__=~"podpmu_perf_llc_misses(_total)?", mode=""}[5m])
        and on (instance) rate({__name__=~"podpmu_perf_instructions(_total)?", mode=""}[5m]))
      /
      (sum by (namespace, job) (rate({__name__=~"podpmu_perf_instructions(_total)?", mode=""}[5m])
        and on (instance) rate({__name__=~"podpmu_perf_llc_misses(_total)?", mode=""}[5m])) > 0)
  - record: job:podpmu_llc_occupancy_bytes:sum
    expr: sum by (namespace, job) (max by (node, namespace, pod, container, job, cache_domain, numa_node) (last_over_time({__name__=~"podpmu_llc_occupancy(_bytes)?"}[5m])))
  - record: job:podpmu_memory_traffic_bytes:rate5m
    expr: sum by (namespace, job) (rate({__name__=~"podpmu_memory_traffic(_bytes_total)?"}[5m]))
- name: podpmu.alerts
  rules:
  - alert: PodpmuPodWaitsForCpu
    expr: |-
      sum by (node, namespace, pod) (rate({__name__=~"podpmu_contention_wait(_seconds_total)?", by!="self"}[5m])
        and on (instance) rate({__name__=~"podpmu_perf_cpu_clock(_seconds_total)?", mode=""}[5m]))
      /
      (sum by (node, namespace, pod) (rate({__name__=~"podpmu_perf_cpu_clock(_seconds_total)?", mode=""}[5m])
        and on (instance) rate({__name__=~"podpmu_contention_wait(_seconds_total)?", by!="self"}[5m])) > 0) > 0.5
      and
      sum by (node, namespace, pod) (rate({__name__=~"podpmu_perf_cpu_clock(_seconds_total)?", mode=""}[5m])) > 0.05
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A pod waits for CPUs that others hold.
      description: '{{ $labels.namespace }}/{{ $labels.pod }} waits for {{ $value | humanizePercentage }} of the time that it runs. `kubectl podpmu why` names the suspects.'
  - alert: PodpmuPodThrottled
    expr: |-
      sum by (node, namespace, pod) (rate({__name__=~"podpmu_contention_throttled(_seconds_total)?"}[5m])
        and on (instance) rate({__name__=~"podpmu_perf_cpu_clock(_seconds_total)?", mode=""}[5m]))
      /
      (sum by (node, namespace, pod) (rate({__name__=~"podpmu_perf_cpu_clock(_seconds_total)?", mode=""}[5m])
        and on (instance) rate({__name__=~"podpmu_contention_throttled(_seconds_total)?"}[5m])) > 0) > 0.5
      and
      sum by (node, namespace, pod) (rate({__name__=~"podpmu_perf_cpu_clock(_seconds_total)?", mode=""}[5m])) > 0.05
    for: 15m
    labels:
      severity: info
    annotations:
      summary: A pod is held back by its own CPU limit.
      description: '{{ $labels.namespace }}/{{ $labels.pod }} is throttled for {{ $value | humanizePercentage }} of the time that it runs. Raise its limit.'
  - alert: PodpmuMemoryBandwidthSaturated
    expr: max by (node, socket) (last_over_time({__name__=~"podpmu_uncore_memory_utilization(_ratio)?"}[5m])) > 0.8
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A socket's memory is near its peak bandwidth.
      description: Socket {{ $labels.socket }} of {{ $labels.node }} is at {{ $value | humanizePercentage }} of its peak. The node's dashboard shows which pods load it.
  - alert: PodpmuCountersScarce
    expr: avg by (node, group) (last_over_time({__name__=~"podpmu_coverage(_ratio)?"}[5m])) < 0.1
    for: 15m
    labels:
      severity: info
    annotations:
      summary: Events are seldom counted.
      description: '{{ $labels.group }} on {{ $labels.node }} is counted for {{ $value | humanizePercentage }} of the time. Ask for fewer events, raise the overhead budget, or stop the tool that has the counters.'
  - alert: PodpmuReportsDropped
    expr: sum by (instance, reason) (rate({__name__=~"podpmu_agent_dropped(_total)?"}[5m])) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: An agent gives reports up.
      description: The agent on {{ $labels.instance }} drops reports ({{ $labels.reason }}). Look at its log, and at the Collector's.
  - alert: PodpmuAgentsDown
    expr: max by (agent) (podpmu_operator_nodes{agent=~"down|missing"}) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Some nodes are not measured.
      description: The agent is {{ $labels.agent }} on {{ $value }} of the nodes. `kubectl get profilingnodes` names them.
  - alert: PodpmuNoLeader
    expr: absent(podpmu_operator_leader == 1)
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: No operator leads, or podpmu's export does not arrive.
      description: Changes to policies may not reach the agents. Look at the operator's pods, and at the Collector.
