{{/* The permissions, by feature. A dry run gets the reads alone. */}}

{{- define "nodetide.rules.workload" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [namespaces, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [daemonsets, replicasets, statefulsets]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
  verbs: [list, watch]
{{- if .Values.kueueQuota }}
- apiGroups: [kueue.x-k8s.io]
  resources: [clusterqueues, cohorts, resourceflavors]
  verbs: [get, list, watch]
{{- end }}
{{- if .Values.provisioningRequests }}
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [get, list, watch]
{{- end }}
{{- if .Values.capacityBuffers }}
- apiGroups: [autoscaling.x-k8s.io]
  resources: [capacitybuffers]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list, watch]
{{- end }}
{{- if or .Values.provisioningRequests .Values.capacityBuffers }}
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [list, watch]
{{- end }}
{{- if not .Values.dryRun }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [update]
- apiGroups: [""]
  resources: [events, pods/eviction]
  verbs: [create]
{{- if .Values.nominatePods }}
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
{{- end }}
{{- if .Values.steerScaleIn }}
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
{{- end }}
{{- if .Values.kueueQuota }}
- apiGroups: [kueue.x-k8s.io]
  resources: [clusterqueues, cohorts]
  verbs: [patch]
{{- end }}
{{- if .Values.provisioningRequests }}
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests/status]
  verbs: [update]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [delete]
{{- end }}
{{- if .Values.capacityBuffers }}
- apiGroups: [autoscaling.x-k8s.io]
  resources: [capacitybuffers/status]
  verbs: [update]
{{- end }}
{{- if eq .Values.cloudProvider "stub" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [create, delete]
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [create]
{{- end }}
{{- end }}
{{- end }}

{{- define "nodetide.rules.state" -}}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ .Values.statusConfigMapName | quote }}{{ if eq .Values.cloudProvider "stub" }}, nodetide-stub{{ end }}]
  verbs: [get{{ if not .Values.dryRun }}, update{{ end }}]
{{- if not .Values.dryRun }}
{{- /* An event about it needs its UID. */}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [cluster-autoscaler-priority-expander]
  verbs: [get]
{{- /* RBAC cannot tie create to a name. */}}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ .Values.leaseName | quote }}]
  verbs: [get, update]
{{- end }}
{{- end }}

{{- define "nodetide.rules.clusterapi" -}}
{{- $group := .Values.clusterAPI.group | quote -}}
- apiGroups: [{{ $group }}]
  resources: [clusters, machinedeployments, machinepools, machines, machinesets]
  verbs: [get, list, watch]
- apiGroups: {{ toJson .Values.clusterAPI.infrastructure.apiGroups }}
  resources: {{ toJson .Values.clusterAPI.infrastructure.resources }}
  verbs: [get, list, watch]
- apiGroups: [{{ $group }}]
  resources: [machinedeployments/scale, machinepools/scale, machinesets/scale]
  verbs: [get{{ if not .Values.dryRun }}, update{{ end }}]
{{- if not .Values.dryRun }}
- apiGroups: [{{ $group }}]
  resources: [machines]
  verbs: [update]
{{- end }}
{{- end }}

{{/* One set of rules and its binding. Takes the root context, the set's name, and a namespace or "" for all. */}}
{{- define "nodetide.grant" -}}
{{- $root := index . 0 }}
{{- $rules := index . 1 }}
{{- $namespace := index . 2 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- /* Releases of one name in different namespaces must not share a role. */}}
{{- $name := printf "%s:%s:%s" (include "nodetide.name" $root) $root.Release.Namespace $rules }}
{{- range list $kind (printf "%sBinding" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "nodetide.labels" $root | nindent 4 }}
{{- if eq . $kind }}
rules:
  {{- include (printf "nodetide.rules.%s" $rules) $root | nindent 2 }}
{{- else }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "nodetide.serviceAccount" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}
