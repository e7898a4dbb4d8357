{{- /* A cluster that is reached through a kubeconfig is not this one, so its permissions are not granted here. */}}
{{- if .Values.rbac.create }}
{{- if not .Values.workloadKubeconfig.secret }}
{{- include "nodetide.grant" (list . "workload" "") }}
{{- include "nodetide.grant" (list . "state" (include "nodetide.stateNamespace" .)) }}
{{- end }}
{{- if and (eq .Values.cloudProvider "clusterapi") (not .Values.managementKubeconfig.secret) }}
{{- range .Values.clusterAPI.namespaces | default (list "") }}
{{- include "nodetide.grant" (list $ "clusterapi" .) }}
{{- end }}
{{- end }}
{{- end }}
