---
# Source: nodetide/templates/disruptionbudget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodetide
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: nodetide
    app.kubernetes.io/name: nodetide
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: nodetide
      app.kubernetes.io/instance: "nodetide"

---
# Source: nodetide/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "nodetide"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: nodetide
    app.kubernetes.io/name: nodetide

---
# Source: nodetide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodetide:kube-system:workload
  labels:
    app.kubernetes.io/instance: nodetide
    app.kubernetes.io/name: nodetide
rules:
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
  - apiGroups: [""]
    resources: [nodes]
    verbs: [update]
  - apiGroups: [""]
    resources: [events, pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
# Source: nodetide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodetide:kube-system:clusterapi
  labels:
    app.kubernetes.io/instance: nodetide
    app.kubernetes.io/name: nodetide
rules:
  - apiGroups: ["cluster.x-k8s.io"]
    resources: [clusters, machinedeployments, machinepools, machines, machinesets]
    verbs: [get, list, watch]
  - apiGroups: ["infrastructure.cluster.x-k8s.io"]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: ["cluster.x-k8s.io"]
    resources: [machinedeployments/scale, machinepools/scale, machinesets/scale]
    verbs: [get, update]
  - apiGroups: ["cluster.x-k8s.io"]
    resources: [machines]
    verbs: [update]
---
# Source: nodetide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodetide:kube-system:workload
  labels:
    app.kubernetes.io/instance: nodetide
    app.kubernetes.io/name: nodetide
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodetide:kube-system:workload
subjects:
  - kind: ServiceAccount
    name: "nodetide"
    namespace: "kube-system"
---
# Source: nodetide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodetide:kube-system:clusterapi
  labels:
    app.kubernetes.io/instance: nodetide
    app.kubernetes.io/name: nodetide
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodetide:kube-system:clusterapi
subjects:
  - kind: ServiceAccount
    name: "nodetide"
    namespace: "kube-system"

---
# Source: nodetide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodetide:kube-system:state
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: nodetide
    app.kubernetes.io/name: nodetide
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["cluster-autoscaler-status"]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-priority-expander]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["cluster-autoscaler"]
    verbs: [get, update]
---
# Source: nodetide/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodetide:kube-system:state
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: nodetide
    app.kubernetes.io/name: nodetide
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodetide:kube-system:state
subjects:
  - kind: ServiceAccount
    name: "nodetide"
    namespace: "kube-system"
---
# Source: nodetide/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: nodetide
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: nodetide
    app.kubernetes.io/name: nodetide
spec:
  # Status and metrics matter most while a replica is not ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: nodetide
    app.kubernetes.io/instance: "nodetide"
  ports:
    - name: http
      port: 8085
      targetPort: http

---
# Source: nodetide/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodetide
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: nodetide
    app.kubernetes.io/name: nodetide
spec:
  replicas: 2
  # An extra pod would need a node of its own, and the autoscaler would buy one for every upgrade.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/instance: nodetide
      app.kubernetes.io/name: nodetide
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: nodetide
        app.kubernetes.io/name: nodetide
    spec:
      serviceAccountName: "nodetide"
      enableServiceLinks: false
      priorityClassName: "system-cluster-critical"
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                app.kubernetes.io/instance: nodetide
                app.kubernetes.io/name: nodetide
            topologyKey: kubernetes.io/hostname
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: CriticalAddonsOnly
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoExecute
          key: node.kubernetes.io/not-ready
          operator: Exists
          tolerationSeconds: 30
        - effect: NoExecute
          key: node.kubernetes.io/unreachable
          operator: Exists
          tolerationSeconds: 30
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: nodetide
          image: "nodetide:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [nodetide]
          args:
            - --address=:8085
            - --cloud-provider=clusterapi
            - --kube-api-burst=10
            - --kube-api-qps=-1
            - --leader-elect-resource-name=cluster-autoscaler
            - --namespace=kube-system
            - --nominate-pods=true
            - --status-config-map-name=cluster-autoscaler-status
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: CAPI_GROUP
              value: "cluster.x-k8s.io"
          ports:
            - name: http
              containerPort: 8085
          startupProbe:
            httpGet: {path: /health-check, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health-check, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 192Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        # For credential plugins and snapshots. In memory, it does not count as local storage that keeps the node.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
