apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # The chart with its defaults. To make it again, from the root of the checkout:
  #   helm template nodetide deploy/chart -n kube-system --set image.repository=nodetide > deploy/manifests/nodetide.yaml
  - nodetide.yaml
images:
  # No image is published: build deploy/Containerfile, and name yours here or in an overlay.
  - name: nodetide
    newName: registry.example/nodetide
