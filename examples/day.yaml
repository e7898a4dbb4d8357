# A day of a web shop:  nodetide replay examples/stub.yaml examples/day.yaml
# An object lives from its creationTimestamp to its deletionTimestamp, and a later one of the same name updates it.
apiVersion: v1
kind: List
items:
  - &web
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, creationTimestamp: "2025-03-03T00:00:00Z"}
    spec:
      replicas: 8
      template: &pod
        metadata:
          labels: {app: web}
        spec:
          containers:
            - name: web
              image: example.com/web:1.10
              resources:
                requests: {cpu: 500m, memory: 1536Mi}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T05:00:00Z"}, spec: {replicas: 10, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T06:00:00Z"}, spec: {replicas: 16, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T07:00:00Z"}, spec: {replicas: 26, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T08:00:00Z"}, spec: {replicas: 38, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T09:00:00Z"}, spec: {replicas: 48, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T10:00:00Z"}, spec: {replicas: 54, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T12:00:00Z"}, spec: {replicas: 60, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T13:00:00Z"}, spec: {replicas: 52, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T15:00:00Z"}, spec: {replicas: 46, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T17:00:00Z"}, spec: {replicas: 56, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T19:00:00Z"}, spec: {replicas: 64, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T20:00:00Z"}, spec: {replicas: 50, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T21:00:00Z"}, spec: {replicas: 34, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T22:00:00Z"}, spec: {replicas: 20, template: *pod}}
  - {<<: *web, metadata: {name: web, creationTimestamp: "2025-03-03T23:00:00Z"}, spec: {replicas: 12, template: *pod}}
  - &report
    apiVersion: batch/v1
    kind: Job
    metadata: {name: nightly, creationTimestamp: "2025-03-03T02:00:00Z", deletionTimestamp: "2025-03-03T03:30:00Z"}
    spec:
      parallelism: 6
      template:
        spec:
          containers:
            - name: report
              image: example.com/report:2
              resources:
                requests: {cpu: 2, memory: 14Gi}
  - <<: *report
    metadata: {name: noon, creationTimestamp: "2025-03-03T11:30:00Z", deletionTimestamp: "2025-03-03T12:10:00Z"}
  - <<: *report
    metadata: {name: evening, creationTimestamp: "2025-03-03T16:00:00Z", deletionTimestamp: "2025-03-03T16:40:00Z"}
