{{- $agent := list . "agent" -}}
{{ include "podpmu.account" $agent }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podpmu.metadata" $agent | nindent 2 }}
rules:
  # To name its node's containers, and to match selectors against them and the node.
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [list, watch]
  # To learn what to measure.
  - apiGroups: [podpmu.io]
    resources: [profilingagentconfigs]
    verbs: [list, watch]
  # To report on its node.
  - apiGroups: [podpmu.io]
    resources: [profilingnodes]
    verbs: [create, patch]
  - apiGroups: [podpmu.io]
    resources: [profilingnodes/status]
    verbs: [patch]
