# A department with two sub-tenants, a pool of its own, and what the platform needs of every tenant.
apiVersion: sublet.dev/v1alpha1
kind: Settings
metadata: {name: default}
spec:
  platformNamespaces: [monitoring, ingress-nginx, kubeflow]
---
apiVersion: sublet.dev/v1alpha1
kind: GpuPool
metadata: {name: turing}
spec:
  nodeSelector:
    matchLabels: {nvidia.com/gpu.family: turing}
  tenants: [research]
  classes: [interactive, batch-inference]
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: research}
spec:
  members: [{group: research-leads, role: owner}, {group: auditors, role: viewer}]
  gpus:
    guaranteed: 16
    limit: 24
    pools:
      turing: {guaranteed: 2}
  quota: {cpu: 400, memory: 4Ti}
  network:
    internet: true
    egress: [{cidr: 10.20.0.0/16, ports: [443]}]
  storage:
    classes:
      fast: {limit: 10Ti}
      archive: {}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: vision}
spec:
  parent: research
  members: [{group: vision-team}, {serviceAccount: ci/deployer}]
  namespaces: [vision-dev, vision-prod]
  gpus: {guaranteed: 12}
  defaultClass: training
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: interns}
spec:
  parent: research
  members: [{group: interns}]
  gpus: {limit: 2}
  classes: [interactive]
  podSecurity: restricted
  network: {internet: false}
