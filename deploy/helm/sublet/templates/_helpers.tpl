{{/* Each of these takes a role's name. */}}

{{- define "sublet.labels" -}}
{app.kubernetes.io/name: sublet, app.kubernetes.io/component: {{ . }}}
{{- end }}

{{- define "sublet.metadata" -}}
metadata:
  namespace: sublet-system
  name: sublet-{{ . }}
  labels: {{ include "sublet.labels" . }}
{{- end }}

{{/* The roles themselves are in objects.yaml. */}}
{{- define "sublet.account" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "sublet.metadata" . }}
{{- $role := . }}
{{- range $kind := ternary (list "ClusterRole") (list "ClusterRole" "Role") (eq $role "console") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- if eq $kind "Role" }}
  namespace: sublet-system
  {{- end }}
  name: sublet:{{ $role }}
  labels: {{ include "sublet.labels" $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: "sublet:{{ $role }}"}
subjects: [{kind: ServiceAccount, namespace: sublet-system, name: sublet-{{ $role }}}]
{{- end }}
{{- end }}

{{/* These take the chart's values, or nothing. */}}

{{- define "sublet.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "sublet.placement" -}}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
{{- end }}

{{- define "sublet.restricted" -}}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "sublet.probes" -}}
readinessProbe: {httpGet: {path: /readyz, port: monitoring}, periodSeconds: 2, timeoutSeconds: 3}
livenessProbe: {httpGet: {path: /livez, port: monitoring}, periodSeconds: 10, timeoutSeconds: 5}
{{- end }}
