{{- $operator := list . "operator" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podpmu.metadata" $operator | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: 1
  # Two operators with different values would fight over the default policy.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "podpmu.selector" $operator | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "podpmu.selector" $operator | nindent 8 }}
    spec:
      serviceAccountName: {{ include "podpmu.name" $operator }}
      enableServiceLinks: false
      {{- include "podpmu.placement" .Values.operator | nindent 6 }}
      containers:
        - name: operator
          {{- include "podpmu.image" . | nindent 10 }}
          command: [podpmu-operator]
          args:
            - --owner-cluster-role={{ include "podpmu.name" $operator }}
            - {{ print "--log-level=" .Values.logLevel | quote }}
            {{- if .Values.defaultPolicy.enabled }}
            - {{ print "--default-policy=" (omit .Values.defaultPolicy "enabled" | toJson) | quote }}
            {{- end }}
          resources: {{ toJson .Values.operator.resources }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
