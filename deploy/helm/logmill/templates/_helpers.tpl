{{- define "logmill.selector" -}}
app.kubernetes.io/name: logmill
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "logmill.labels" -}}
{{ include "logmill.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Each pod has a name under this one. */}}
{{- define "logmill.domain" -}}
{{ .Release.Name }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "logmill.peers" -}}
{{- range $id := untilStep 1 (int (add1 .Values.founders)) 1 -}}
{{ if gt $id 1 }},{{ end }}{{ $id }}={{ $.Release.Name }}-{{ $id }}.{{ include "logmill.domain" $ }}:7450
{{- end }}
{{- end }}
