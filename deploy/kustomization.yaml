# The same objects as the chart with its default values. Set your image in an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- kustomize/namespace.yaml
- helm/sublet/objects.yaml
- kustomize/workloads.yaml
