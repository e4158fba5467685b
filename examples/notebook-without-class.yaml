# Refused: it asks for GPUs and does not say what for.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  containers:
  - name: notebook
    image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
    command: [sleep, infinity]
    resources:
      limits: {nvidia.com/gpu: 4}
