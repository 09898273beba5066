# Who fills the last-level cache, and who loads the memory controllers. It takes bare metal.
apiVersion: podpmu.io/v1alpha1
kind: ClusterProfilingPolicy
metadata:
  name: memory
spec:
  interval: 10s
  counters:
    sets: [os, numa]
  rdt: {cacheOccupancy: true, memoryBandwidth: true}
  uncore:
    sets: [memory, interconnect, power]
