{{- if .Values.console.enabled }}
{{ include "sublet.account" "console" }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "sublet.metadata" "console" }}
spec:
  selector:
    matchLabels: {{ include "sublet.labels" "console" }}
  template:
    metadata:
      labels: {{ include "sublet.labels" "console" }}
    spec:
      serviceAccountName: sublet-console
      {{- include "sublet.placement" . | nindent 6 }}
      containers:
      - name: console
        {{- include "sublet.image" . | nindent 8 }}
        args: [console, --behind-proxy, "--listen={{ .Values.bindAddress }}:8765", "--monitoring-listen={{ .Values.bindAddress }}:8080"]
        env: [{name: RUST_LOG, value: {{ quote .Values.logLevel }}}]
        resources: {{ toJson .Values.console.resources }}
        {{- include "sublet.restricted" . | nindent 8 }}
        {{- include "sublet.probes" . | nindent 8 }}
        ports: [{name: http, containerPort: 8765}, {name: monitoring, containerPort: 8080}]
---
apiVersion: v1
kind: Service
{{ include "sublet.metadata" "console" }}
spec:
  selector: {{ include "sublet.labels" "console" }}
  ports: [{name: http, port: 80, targetPort: http}]
{{- end }}
