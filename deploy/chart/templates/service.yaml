apiVersion: v1
kind: Service
metadata:
  {{- include "nodetide.metadata" . | nindent 2 }}
spec:
  # Status and metrics matter most while a replica is not ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "nodetide.selectorLabels" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.port }}
      targetPort: http
