{{- if .Values.cloudConfig }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nodetide.metadata" . | nindent 2 }}
data:
  config: {{ toJson .Values.cloudConfig }}
{{- end }}
