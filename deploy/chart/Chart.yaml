apiVersion: v2
name: nodetide
description: A Kubernetes node autoscaler that grows every node group at once, through one request limiter
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
