# A Job for a whole node. Its pods get their class from its label.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    workload-class: training
spec:
  template:
    metadata:
      annotations:
        sandbox.sublet.dev/run-for: 3s  # how long a simulated node pretends to run it
    spec:
      restartPolicy: Never
      containers:
      - name: train
        image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
        command: [python, -c, "import torch; print(torch.cuda.device_count())"]
        resources:
          limits: {nvidia.com/gpu: 8}
