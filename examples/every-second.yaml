# Everything, every second. It also works without a cluster:
#   sudo podpmu-agent run --policy examples/every-second.yaml --output table
apiVersion: podpmu.io/v1alpha1
kind: ClusterProfilingPolicy
metadata:
  name: every-second
spec:
  interval: 1s
