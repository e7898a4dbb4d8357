{{- define "nodetide.name" -}}
{{- $usual := ternary .Release.Name (printf "%s-nodetide" .Release.Name) (contains "nodetide" .Release.Name) -}}
{{- .Values.fullnameOverride | default $usual -}}
{{- end }}

{{/* A Deployment's selector cannot change, so no value adds to these. */}}
{{- define "nodetide.selectorLabels" -}}
app.kubernetes.io/name: nodetide
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nodetide.labels" -}}
{{- merge (include "nodetide.selectorLabels" . | fromYaml) .Values.additionalLabels | toYaml -}}
{{- end }}

{{- define "nodetide.metadata" -}}
name: {{ include "nodetide.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nodetide.labels" . | nindent 2 }}
{{- end }}

{{- define "nodetide.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "nodetide.name" .) -}}
{{- end }}

{{- define "nodetide.stateNamespace" -}}
{{- .Values.stateNamespace | default (ternary .Release.Namespace "kube-system" (empty .Values.workloadKubeconfig.secret)) -}}
{{- end }}
