# A closer look at one container of one application.
apiVersion: podpmu.io/v1alpha1
kind: ProfilingPolicy
metadata:
  name: checkout
spec:
  podSelector:
    matchLabels: {app: checkout}
  containers: [server]
  interval: 5s
  counters:
    sets: [os, ipc]
    events: [branch-misses, cache-misses]
