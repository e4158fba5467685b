# Lent GPUs can be taken back after 5 seconds, and not only after the default minute.
apiVersion: sublet.dev/v1alpha1
kind: Settings
metadata: {name: default}
spec:
  defaultPool: {minRunSeconds: 5}
