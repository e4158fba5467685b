# A gang on all four nodes, which is twice what alpha is guaranteed. It runs while the others leave theirs idle.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  labels:
    workload-class: training
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: train
        image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
        command: [sleep, infinity]
        resources:
          limits: {nvidia.com/gpu: 8}
