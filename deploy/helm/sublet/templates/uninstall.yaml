{{/* `sublet uninstall` releases the pods that wait, which would otherwise stay gated for ever. Its rights exist only meanwhile. */}}
{{- define "sublet.hook" -}}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
{{ include "sublet.metadata" "uninstall" }}
  {{- include "sublet.hook" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet:uninstall
  {{- include "sublet.hook" 0 | nindent 2 }}
rules:
- verbs: [delete]
  apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [sublet]
- verbs: [delete]
  apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
- {verbs: [list, patch], apiGroups: [""], resources: [namespaces, nodes, pods, pods/status]}
- {verbs: [delete, list], apiGroups: [""], resources: [resourcequotas]}
- {verbs: [manage, release], apiGroups: [sublet.dev], resources: [queue, tenants]}
- {verbs: [list, patch], apiGroups: [sublet.dev], resources: [tenants, tenants/status]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: sublet-system
  name: sublet:uninstall
  {{- include "sublet.hook" 0 | nindent 2 }}
rules:
- {verbs: [delete], apiGroups: ["", coordination.k8s.io], resources: [configmaps, leases, secrets]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: sublet-placeholders
  name: sublet:uninstall
  {{- include "sublet.hook" 0 | nindent 2 }}
rules:
- verbs: [deletecollection]
  apiGroups: ["", autoscaling.x-k8s.io, resource.k8s.io]
  resources: [pods, podtemplates, provisioningrequests, resourceclaimtemplates]
{{- range $namespace := list "" "sublet-system" "sublet-placeholders" }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- if $namespace }}
  namespace: {{ $namespace }}
  {{- end }}
  name: sublet:uninstall
  {{- include "sublet.hook" 1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: "sublet:uninstall"}
subjects: [{kind: ServiceAccount, namespace: sublet-system, name: sublet-uninstall}]
{{- end }}
---
apiVersion: batch/v1
kind: Job
{{ include "sublet.metadata" "uninstall" }}
  {{- include "sublet.hook" 2 | nindent 2 }}
spec:
  template:
    spec:
      serviceAccountName: sublet-uninstall
      restartPolicy: Never
      {{- include "sublet.placement" . | nindent 6 }}
      containers:
      - name: uninstall
        {{- include "sublet.image" . | nindent 8 }}
        args: [uninstall]
        resources: {requests: {cpu: 50m, memory: 64Mi}}
        {{- include "sublet.restricted" . | nindent 8 }}
