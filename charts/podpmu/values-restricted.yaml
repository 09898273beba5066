# Counting only: PERFMON and BPF, no host PID namespace, and nothing writable.
# It needs kernel.perf_event_paranoid at 2 or less. Debian's default is 3, and Ubuntu's 4.
rdt:
  enabled: false
profiling:
  enabled: false
tracepoints:
  enabled: false
agent:
  capabilities: [PERFMON, BPF]
