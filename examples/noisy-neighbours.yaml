# Who waits for a CPU, and for whom, on one pool of nodes. It needs no PMU.
apiVersion: podpmu.io/v1alpha1
kind: ClusterProfilingPolicy
metadata:
  name: noisy-neighbours
spec:
  nodeSelector:
    matchLabels: {pool: general}
  counters:
    sets: [os, contention]
