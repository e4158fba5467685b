apiVersion: v1
kind: Namespace
metadata:
  name: sublet-system
  # The agent needs the host's PID namespace and the kubelet's socket.
  labels: {pod-security.kubernetes.io/enforce: privileged}
