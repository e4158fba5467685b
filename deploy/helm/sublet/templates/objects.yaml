{{- if ne .Release.Namespace "sublet-system" }}
{{- fail "Sublet lives in the namespace sublet-system; add --namespace sublet-system --create-namespace" }}
{{- end }}
{{- .Files.Get "objects.yaml" }}
