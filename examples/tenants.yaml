# Three teams on 32 GPUs. Each gets a namespace, roles, network policies, quota and Pod Security.
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: alpha}
spec:
  members: [{group: alpha-team}, {user: gina}]
  gpus: {guaranteed: 16}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: beta}
spec:
  members: [{group: beta-team}]
  gpus: {guaranteed: 8, limit: 8}
  protectInteractive: true  # its training waits for its notebooks, and does not evict them
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: gamma}
spec:
  members: [{group: gamma-team}]
  gpus: {guaranteed: 8}
  classes: [real-time, batch-inference]
