# Where a database's slow loads are served, and whether its memory is on the NUMA node that it runs on.
apiVersion: podpmu.io/v1alpha1
kind: ClusterProfilingPolicy
metadata:
  name: slow-loads
spec:
  podSelector:
    matchLabels: {app: database}
  counters:
    sets: [os, numa]
  loadLatency: {thresholdCycles: 128}
