{{- if and (gt (int .Values.replicas) 1) (not .Values.dryRun) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "nodetide.metadata" . | nindent 2 }}
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "nodetide.selectorLabels" . | nindent 6 }}
{{- end }}
