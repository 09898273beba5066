{{- if .Values.tenants.aggregateRoles -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podpmu.metadata" (list . "view") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # To see what is measured, and why the rest is not. A RoleBinding gives only the first kind.
  - apiGroups: [podpmu.io]
    resources: [profilingpolicies, clusterprofilingpolicies, profilingnodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podpmu.metadata" (list . "edit") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # To choose what is measured in their own namespace, under the ceilings.
  - apiGroups: [podpmu.io]
    resources: [profilingpolicies]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
