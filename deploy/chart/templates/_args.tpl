{{/*
The flag that a key of extraArgs stands for. The Cluster Autoscaler's chart repeats a flag by adding a suffix, as in
balancing-ignore-label_1 or startup-taint_cni. In a key without dashes, such as max_nodes_total, _ stands for a dash.
*/}}
{{- define "nodetide.flagName" -}}
{{- $first := splitList "_" . | first }}
{{- ternary $first (regexReplaceAll "_[0-9]+$" . "" | replace "_" "-") (contains "-" $first) }}
{{- end }}

{{/* The service's arguments, as a YAML list. */}}
{{- define "nodetide.args" -}}
{{- $v := .Values }}
{{- $flags := dict
  "address" (printf ":%d" (int $v.port))
  "cloud-provider" $v.cloudProvider
  "namespace" (include "nodetide.stateNamespace" .)
  "leader-elect-resource-name" $v.leaseName
  "status-config-map-name" $v.statusConfigMapName
  "kube-api-qps" $v.kubeAPI.qps
  "kube-api-burst" $v.kubeAPI.burst
  "cluster-api-qps" $v.clusterAPI.qps
  "cluster-api-burst" $v.clusterAPI.burst
  "node-group-auto-discovery" $v.autoDiscovery
  "nodes" $v.nodes
  "nominate-pods" $v.nominatePods
}}
{{- $switches := dict
  "dry-run" $v.dryRun
  "steer-scale-in" $v.steerScaleIn
  "kueue-quota" $v.kueueQuota
  "enable-provisioning-requests" $v.provisioningRequests
  "capacity-buffer-controller-enabled" $v.capacityBuffers
  "capacity-buffer-pod-injection-enabled" $v.capacityBuffers
}}

{{- /* The roles, probes and replicas follow the values, and would not follow the same flags in extraArgs. */}}
{{- $reserved := concat (keys $flags $switches) (list "kube-client-qps" "kube-client-burst") }}
{{- range $key, $value := $v.extraArgs }}
  {{- $name := include "nodetide.flagName" $key }}
  {{- /* As in the Cluster Autoscaler's chart, a key without a value turns the flag on. */}}
  {{- $value = ternary true $value (kindIs "invalid" $value) }}
  {{- if has $name $reserved }}
    {{- fail (printf "extraArgs.%s: this flag has a value of its own in values.yaml" $name) }}
  {{- end }}
  {{- if and (eq $name "leader-elect") (gt (int $v.replicas) 1) (not $v.dryRun) (has (lower (toString $value)) (list "false" "f" "0")) }}
    {{- fail "extraArgs.leader-elect: a standby needs the Lease to take over quickly; set replicas to 1" }}
  {{- end }}
  {{- $earlier := get $flags $name | default (list) }}
  {{- $_ := set $flags $name (concat $earlier (ternary $value (list $value) (kindIs "slice" $value))) }}
{{- end }}

{{- range $name, $on := $switches }}
  {{- if $on }}{{ $_ := set $flags $name true }}{{ end }}
{{- end }}
{{- if and $v.cloudConfig $v.managementKubeconfig.secret }}
  {{- fail "cloudConfig and managementKubeconfig.secret both set --cloud-config; give one" }}
{{- else if $v.cloudConfig }}
  {{- $_ := set $flags "cloud-config" "/etc/nodetide/cloud/config" }}
{{- else if $v.managementKubeconfig.secret }}
  {{- $_ := set $flags "cloud-config" "/etc/nodetide/management/kubeconfig" }}
{{- end }}
{{- if $v.workloadKubeconfig.secret }}
  {{- $_ := set $flags "kubeconfig" "/etc/nodetide/workload/kubeconfig" }}
  {{- $_ := set $flags "clusterapi-cloud-config-authoritative" true }}
{{- end }}

{{- $args := list }}
{{- range $name, $value := $flags }}
  {{- range ternary $value (list $value) (kindIs "slice" $value) }}
    {{- if not (kindIs "invalid" .) }}
      {{- /* Helm reads numbers as floats, and would print a million as 1e+06. */}}
      {{- $args = append $args (printf "--%s=%s" $name (ternary . (toJson .) (kindIs "string" .))) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toYaml $args }}
{{- end }}
