# Three teams with the same strict rules, which Settings states once. One has two namespaces.
apiVersion: sublet.dev/v1alpha1
kind: Settings
metadata: {name: default}
spec:
  tenantDefaults:
    podSecurity: restricted
    quota: {cpu: 64, memory: 256Gi, objects: {pods: 50, persistentvolumeclaims: 20}}
    containers: {defaultRequest: {cpu: 500m, memory: 2Gi}, max: {cpu: 32, memory: 128Gi}}
    namespaceMetadata: {labels: {environment: production}}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: alpha}
spec: {members: [{group: alpha-team}], gpus: {guaranteed: 8, limit: 8}}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: beta}
spec: {members: [{group: beta-team}], gpus: {guaranteed: 8, limit: 8}}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: gamma}
spec:
  members: [{group: gamma-team}]
  namespaces: [tenant-gamma-research, tenant-gamma-serving]
  gpus: {guaranteed: 16, limit: 16}
