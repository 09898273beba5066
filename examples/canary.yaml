# What the workload dashboard needs to compare two revisions. The selector must match both.
apiVersion: podpmu.io/v1alpha1
kind: ProfilingPolicy
metadata:
  name: canary
spec:
  podSelector:
    matchLabels: {app: storefront}
  interval: 10s
  counters:
    sets: [os, ipc, cache]
