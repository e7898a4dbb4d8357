image:
  # Required. No image is published: build deploy/Containerfile and push it where your nodes can pull it.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# The name of the Deployment and its other objects. Defaults to the release's name, with -nodetide added if it lacks that.
fullnameOverride: ""
# Labels for every object, pods included. They never enter a selector.
additionalLabels: {}

# clusterapi, aws, externalgrpc or stub.
cloudProvider: clusterapi
# The text of the provider's file, for externalgrpc and stub. It is stored in a ConfigMap.
cloudConfig: ""
# Each entry is one --node-group-auto-discovery, such as clusterapi:clusterName=prod.
autoDiscovery: []
# Each entry is one --nodes, as MIN:MAX:NAME.
nodes: []
# The priority expander's ConfigMap, for extraArgs: {expander: priority}. Either its text, or a map from each priority
# to regular expressions for group names: {50: [".*spot.*"], 10: [".*"]}.
expanderPriorities: null

kubeAPI:
  # Requests a second, for all requests together. 0 or less is unlimited.
  qps: -1
  burst: 10

clusterAPI:
  # A separate limit for the management cluster. Unset, it shares kubeAPI's.
  qps: null
  burst: null
  group: cluster.x-k8s.io
  # Grant access in these namespaces only. Every autoDiscovery entry must then name one of them.
  namespaces: []
  # The machine templates that may be read, for scaling from zero.
  infrastructure:
    apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: ["*"]

# A Secret with the management cluster's kubeconfig, when Cluster API runs in another cluster than this release.
managementKubeconfig:
  secret: ""
  key: value
# A Secret with the workload cluster's kubeconfig, when the nodes to scale are in another cluster than this release.
workloadKubeconfig:
  secret: ""
  key: value

# Plan and report with read-only permissions. It runs as one ordinary replica, since it takes no Lease.
dryRun: false
# Each of these turns on a feature, and grants what it needs.
kueueQuota: false
provisioningRequests: false
capacityBuffers: false
# Tell the scheduler which new node each pending pod was planned for. Grants patch on pods/status.
nominatePods: true
# Have shrinking Deployments empty whole nodes, by pod deletion costs. Grants patch on all pods.
steerScaleIn: false

# Where the Lease and the ConfigMaps are. Defaults to the release's namespace, or kube-system with workloadKubeconfig.
stateNamespace: ""
# These are the Cluster Autoscaler's names, so that the two never act at once. Change both to run beside it.
leaseName: cluster-autoscaler
statusConfigMapName: cluster-autoscaler-status

# Any other flag, without the dashes. A list repeats the flag: {startup-taint: [a, b], max-nodes-total: 200}.
# So does a suffix, as in the Cluster Autoscaler's chart: {startup-taint_1: a, startup-taint_2: b}.
extraArgs: {}
# Entries of a container's env: [{name: HTTPS_PROXY, value: "http://proxy:3128"}].
extraEnv: []
# The name of a Secret, and of a ConfigMap, whose keys all become variables.
envFromSecret: ""
envFromConfigMap: ""
extraVolumes: []
extraVolumeMounts: []

replicas: 2
port: 8085
# Enough for 1,000 nodes with 30,000 pods: docs/performance.md has the measurements. A CPU limit would only slow bursts.
resources:
  requests:
    cpu: 100m
    memory: 192Mi

# Nothing else can make room for the autoscaler, so it may preempt, goes where it can, and leaves a lost node soon.
priorityClassName: system-cluster-critical
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
nodeSelector:
  kubernetes.io/os: linux
# Merged with the rule that keeps replicas on different nodes; a podAntiAffinity here replaces that rule.
affinity: {}
# A constraint without a labelSelector gets the one for these pods.
topologySpreadConstraints: []
hostNetwork: false
# Default uses the node's resolver, so that the autoscaler works while the cluster's DNS pods have no node.
dnsPolicy: ""
dnsConfig: {}
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

rbac:
  create: true
serviceAccount:
  create: true
  # Defaults to the name of the Deployment.
  name: ""
  # For IAM roles on EKS: {eks.amazonaws.com/role-arn: ARN}.
  annotations: {}

serviceMonitor:
  enabled: false
  # Defaults to the release's namespace.
  namespace: ""
  interval: 30s
  labels: {}
  relabelings: []
  metricRelabelings: []

networkPolicy:
  enabled: false
  # The peers that may reach the port. With none, only the node's probes and kubectl port-forward do.
  from: []
  # Egress rules. With none, egress is not restricted.
  egress: []
