# Where the CPU time goes, with the kernel's frames.
apiVersion: podpmu.io/v1alpha1
kind: ClusterProfilingPolicy
metadata:
  name: profile
spec:
  interval: 10s
  sampling:
    - {event: cycles, frequency: 99}
