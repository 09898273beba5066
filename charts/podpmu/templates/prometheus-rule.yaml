{{- $values := .Values.prometheusRule | default dict -}}
{{- if $values.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "podpmu.metadata" (list . "rules") | nindent 2 }}
    {{- with $values.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  namespace: {{ $values.namespace | default .Release.Namespace | quote }}
spec:
  {{- .Files.Get "rules/podpmu.yaml" | nindent 2 }}
{{- end }}
