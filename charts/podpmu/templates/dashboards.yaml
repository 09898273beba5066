{{- /* After `helm upgrade --reuse-values` from an older chart there are no such values. */ -}}
{{- $values := .Values.dashboards | default dict -}}
{{- if dig "enabled" true $values }}
{{- range $path, $json := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $name := base $path | trimPrefix "podpmu-" | trimSuffix ".json" }}
  {{- include "podpmu.metadata" (list $ (print "dashboard-" $name)) | nindent 2 }}
    {{- $values.labels | default (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
  namespace: {{ $values.namespace | default $.Release.Namespace | quote }}
  {{- with $values.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
data:
  {{ base $path }}: {{ toString $json | mustFromJson | toRawJson | quote }}
{{- end }}
{{- end }}
