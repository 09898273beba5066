{{- $operator := list . "operator" -}}
{{- if and (dig "contention" "enabled" false .Values.AsMap) (not .Values.defaultPolicy.enabled) -}}
{{- fail "contention.enabled adds to the default policy, which is off. Set defaultPolicy.enabled=true, or list the set contention in a ClusterProfilingPolicy." -}}
{{- end -}}
{{- $agents := list -}}
{{- range $key, $value := include "podpmu.selector" (list . "agent") | fromYaml -}}
{{- $agents = append $agents (print $key "=" $value) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podpmu.metadata" $operator | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ int .Values.operator.replicas }}
  selector:
    matchLabels:
      {{- include "podpmu.selector" $operator | nindent 6 }}
  template:
    {{- include "podpmu.pod" $operator | nindent 4 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "podpmu.selector" $operator | nindent 14 }}
      containers:
        -
          {{- include "podpmu.container" $operator | nindent 10 }}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          args:
            - --owner-cluster-role={{ include "podpmu.name" $operator }}
            - --lease={{ include "podpmu.name" $operator }}
            - --probe-address=$(POD_IP)
            - {{ print "--agents=" (join "," $agents) | quote }}
            - {{ print "--tenants=" (omit .Values.tenants "aggregateRoles" | toJson) | quote }}
            - {{ print "--log-level=" .Values.logLevel | quote }}
            {{- if .Values.defaultPolicy.enabled }}
            - {{ print "--default-policy=" (include "podpmu.defaultPolicy" .) | quote }}
            {{- end }}
          # The image names a user. Naming none here lets OpenShift choose its own.
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
      {{- with include "podpmu.tls" (list . "mounts") }}
          volumeMounts:
            {{- indent 12 . }}
      volumes:
        {{- include "podpmu.tls" (list $ "volumes") | indent 8 }}
      {{- end }}
---
# The replicas fill it in. It is here so that it goes with the release.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  {{- include "podpmu.metadata" $operator | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
{{- if gt (int .Values.operator.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "podpmu.metadata" $operator | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  # A replica that is broken must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "podpmu.selector" $operator | nindent 6 }}
{{- end }}
