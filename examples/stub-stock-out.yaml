# A bad day in a simulated AWS: the cheap group runs out after two machines, and the fallback is unreliable.
flavour: aws
delays: {boot: 10s, failure: 3s, shutdown: 5s}
quota: {cpu: 64}
groups:
  - name: spot
    max: 20
    cpu: 4
    memory: 16Gi
    instanceType: m5.xlarge
    zone: us-east-1a
    price: 0.07
    stock: 2
  - name: on-demand
    max: 20
    cpu: 4
    memory: 16Gi
    instanceType: m5.xlarge
    zone: us-east-1b
    price: 0.19
    slowEvery: 3
    slowBootDelay: 1m
    neverJoinEvery: 5
    options: {maxNodeProvisionTime: 2m}
