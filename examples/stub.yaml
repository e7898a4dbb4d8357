# A simulated cloud: nodetide --cloud-provider=stub --cloud-config=examples/stub.yaml
# Pods need a toleration of the taint nodetide.io/simulated. docs/providers/stub.md lists every field.
groups:
  - name: general
    min: 1
    max: 10
    cpu: 4
    memory: 16Gi
    price: 0.19
    labels: {pool: general}
  - name: memory
    max: 5
    cpu: 8
    memory: 64Gi
    price: 0.50
    labels: {pool: memory}
  - name: gpu
    max: 4
    cpu: 8
    memory: 32Gi
    gpus: 1
    price: 1.21
    labels: {pool: gpu}
    taints:
      - {key: nvidia.com/gpu, effect: NoSchedule}
