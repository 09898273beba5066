{{- $agent := list . "agent" -}}
{{- $secrets := dict "ca" .Values.otlp.tls.caSecret "client" .Values.otlp.tls.clientSecret -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "podpmu.metadata" $agent | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    matchLabels:
      {{- include "podpmu.selector" $agent | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "podpmu.selector" $agent | nindent 8 }}
    spec:
      serviceAccountName: {{ include "podpmu.name" $agent }}
      enableServiceLinks: false
      {{- include "podpmu.placement" .Values.agent | nindent 6 }}
      containers:
        - name: agent
          {{- include "podpmu.image" . | nindent 10 }}
          command: [podpmu-agent]
          args:
            - run
            - --cgroup-root=/host/cgroup
            - {{ print "--backend=" .Values.agent.backend | quote }}
            - {{ print "--max-hardware-events=" (int .Values.agent.maxHardwareEvents) | quote }}
            - {{ print "--log-level=" .Values.logLevel | quote }}
            {{- with .Values.podLabels }}
            - {{ print "--pod-labels=" (join "," .) | quote }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- include "podpmu.otlpEnv" .Values.otlp | nindent 12 }}
            {{- with .Values.clusterName }}
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: {{ print "k8s.cluster.name=" . | quote }}
            {{- end }}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            # Kubernetes gives added capabilities to root only.
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: {{ toJson .Values.agent.capabilities }}
          volumeMounts:
            - name: cgroup
              mountPath: /host/cgroup
              readOnly: true
              # On v1 and hybrid hosts each hierarchy is a mount of its own.
              recursiveReadOnly: IfPossible
            # For the IDs of tracepoints.
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /tls/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- end }}
