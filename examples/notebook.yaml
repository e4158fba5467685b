# An ordinary GPU pod. The label is all that Sublet asks for.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  labels:
    workload-class: interactive
spec:
  containers:
  - name: notebook
    image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
    command: [sleep, infinity]
    resources:
      limits: {nvidia.com/gpu: 4}
