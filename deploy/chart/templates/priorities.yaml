{{- with .Values.expanderPriorities }}
{{- if $.Values.workloadKubeconfig.secret }}
  {{- fail "expanderPriorities: with workloadKubeconfig the priorities are read from the workload cluster; create the ConfigMap there" }}
{{- end }}
{{- $text := . }}
{{- if kindIs "map" . }}
  {{- /* toYaml would quote the priorities, and the Cluster Autoscaler reads only plain numbers. */}}
  {{- $text = "" }}
  {{- range $priority, $patterns := . }}
    {{- $text = printf "%s%s:\n%s\n" $text $priority (toYaml $patterns) }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster-autoscaler-priority-expander
  namespace: {{ include "nodetide.stateNamespace" $ | quote }}
  labels:
    {{- include "nodetide.labels" $ | nindent 4 }}
data:
  priorities: {{ toJson $text }}
{{- end }}
