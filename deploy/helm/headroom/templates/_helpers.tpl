{{- define "headroom.name" -}}
{{- ternary .Release.Name (printf "%s-headroom" .Release.Name) (contains "headroom" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "headroom.selector" -}}
app.kubernetes.io/name: headroom
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root context, a suffix for the name, and further labels. */}}
{{- define "headroom.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "headroom.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "headroom.selector" $root | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  {{- with index . 2 }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* `helm upgrade --reuse-values` has no default for a value that the installed release lacked. */}}
{{- define "headroom.api" -}}
{{- $api := .Values.api | default dict -}}
enabled: {{ dig "enabled" false $api }}
events: {{ dig "events" true $api }}
{{- end }}
