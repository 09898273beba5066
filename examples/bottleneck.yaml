# Why one application's instructions per cycle are low. These events take turns at the counters, so
# delete it when you know.
apiVersion: podpmu.io/v1alpha1
kind: ProfilingPolicy
metadata:
  name: bottleneck
spec:
  podSelector:
    matchLabels: {app: search}
  interval: 10s
  counters:
    sets: [ipc, topdown, cache]
