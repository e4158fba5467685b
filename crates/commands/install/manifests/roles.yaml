# The three roles of a tenant's members. Each includes the one before it, and every ClusterRole
# that an admin labels for it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sublet-viewer}
aggregationRule:
  clusterRoleSelectors:
  - matchLabels: {sublet.dev/aggregate-to-viewer: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sublet-editor}
aggregationRule:
  clusterRoleSelectors:
  - matchLabels: {sublet.dev/aggregate-to-viewer: "true"}
  - matchLabels: {sublet.dev/aggregate-to-editor: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sublet-owner}
aggregationRule:
  clusterRoleSelectors:
  - matchLabels: {sublet.dev/aggregate-to-viewer: "true"}
  - matchLabels: {sublet.dev/aggregate-to-editor: "true"}
  - matchLabels: {sublet.dev/aggregate-to-owner: "true"}
---
apiVersion: v1
kind: List
items:
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: sublet:aggregate-to-viewer
    labels: {sublet.dev/aggregate-to-viewer: "true"}
  rules:
  - verbs: &read [get, list, watch]
    apiGroups: [""]
    resources: [configmaps, endpoints, events, limitranges, persistentvolumeclaims, pods, pods/log, podtemplates,
      replicationcontrollers, replicationcontrollers/scale, resourcequotas, serviceaccounts, services]
  # It lets them read the same namespace in the tenant's member clusters.
  - {verbs: *read, apiGroups: [""], resources: [secrets], resourceNames: [sublet-fleet]}
  - {verbs: *read, apiGroups: [apps], resources: [controllerrevisions]}
  - {verbs: *read, apiGroups: [discovery.k8s.io], resources: [endpointslices]}
  - {verbs: *read, apiGroups: [events.k8s.io], resources: [events]}
  - {verbs: *read, apiGroups: [metrics.k8s.io], resources: [pods]}
  - {verbs: *read, apiGroups: [sublet.dev], resources: [startestimates]}
  - {verbs: *read, apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies]}
  - &claims {verbs: *read, apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates]}
  - &domains {verbs: *read, apiGroups: [resource.nvidia.com], resources: [computedomains]}
  - &apps
    verbs: *read
    apiGroups: [apps]
    resources: [daemonsets, deployments, deployments/scale, replicasets, replicasets/scale, statefulsets,
      statefulsets/scale]
  - &batch {verbs: *read, apiGroups: [batch], resources: [cronjobs, jobs]}
  - &autoscaling {verbs: *read, apiGroups: [autoscaling], resources: [horizontalpodautoscalers]}
  - &policy {verbs: *read, apiGroups: [policy], resources: [poddisruptionbudgets]}
  - &leases {verbs: *read, apiGroups: [coordination.k8s.io], resources: [leases]}
  - &kubeflow
    verbs: *read
    apiGroups: [kubeflow.org]
    resources: [experiments, jaxjobs, mpijobs, notebooks, paddlejobs, pytorchjobs, suggestions, tfjobs, trials,
      xgboostjobs]
  - &trainer {verbs: *read, apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes, trainjobs]}
  - &ray {verbs: *read, apiGroups: [ray.io], resources: [rayclusters, raycronjobs, rayjobs, rayservices]}
  - &jobset {verbs: *read, apiGroups: [jobset.x-k8s.io], resources: [jobsets]}
  - &lws {verbs: *read, apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets, leaderworkersets/scale]}
  - &kserve
    verbs: *read
    apiGroups: [serving.kserve.io]
    resources: [inferencegraphs, inferenceservices, llminferenceservices, servingruntimes, trainedmodels]
  - &disaggregated {verbs: *read, apiGroups: [disaggregatedset.x-k8s.io], resources: [disaggregatedsets]}
  - &spark {verbs: *read, apiGroups: [sparkoperator.k8s.io], resources: [scheduledsparkapplications, sparkapplications]}
  - &dask
    verbs: *read
    apiGroups: [kubernetes.dask.org]
    resources: [daskautoscalers, daskclusters, daskjobs, daskworkergroups, daskworkergroups/scale]
  - &knative {verbs: *read, apiGroups: [serving.knative.dev], resources: [services]}
  - {verbs: *read, apiGroups: [serving.knative.dev], resources: [configurations, revisions, routes]}
  # By name: Argo CD's Applications share this group, and deploy with Argo CD's own rights.
  - &argo
    verbs: *read
    apiGroups: [argoproj.io]
    resources: [cronworkflows, rollouts, rollouts/scale, workflows, workflowtaskresults, workflowtasksets,
      workflowtemplates]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: sublet:aggregate-to-editor
    labels: {sublet.dev/aggregate-to-editor: "true"}
  # Left out on purpose: pods/binding and pods/status, which skip the queue; endpoints and ingresses,
  # which can steer another tenant's traffic; and network policies and quotas.
  rules:
  - verbs: &write [create, delete, deletecollection, patch, update]
    apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, pods, podtemplates, replicationcontrollers,
      replicationcontrollers/scale, secrets, serviceaccounts, services]
  - {verbs: *read, apiGroups: [""], resources: [secrets]}
  - {verbs: [create, get], apiGroups: [""], resources: [pods/attach, pods/exec, pods/portforward]}
  - {verbs: [get, patch, update], apiGroups: [""], resources: [pods/ephemeralcontainers, pods/resize]}
  - {verbs: [create], apiGroups: [""], resources: [pods/eviction]}
  - {verbs: [create, patch], apiGroups: ["", events.k8s.io], resources: [events]}
  # To ask when a pod would start. Only the queue writes the answer, which is the status.
  - {verbs: [create, delete], apiGroups: [sublet.dev], resources: [startestimates]}
  - {<<: *claims, verbs: *write}
  - {<<: *domains, verbs: *write}
  - {<<: *apps, verbs: *write}
  - {<<: *batch, verbs: *write}
  - {<<: *autoscaling, verbs: *write}
  - {<<: *policy, verbs: *write}
  - {<<: *leases, verbs: *write}
  - {<<: *kubeflow, verbs: *write}
  - {<<: *trainer, verbs: *write}
  - {<<: *ray, verbs: *write}
  - {<<: *jobset, verbs: *write}
  - {<<: *lws, verbs: *write}
  - {<<: *kserve, verbs: *write}
  - {<<: *disaggregated, verbs: *write}
  - {<<: *spark, verbs: *write}
  - {<<: *dask, verbs: *write}
  - {<<: *knative, verbs: *write}
  - {<<: *argo, verbs: *write}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: sublet:aggregate-to-owner
    labels: {sublet.dev/aggregate-to-owner: "true"}
  # Without bind and escalate, RBAC lets an owner give only what the owner holds.
  rules:
  - {verbs: *read, apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, roles]}
  - {verbs: *write, apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, roles]}
  - {verbs: [create], apiGroups: [""], resources: [serviceaccounts/token]}
# Beside the editor's role, for the syncer of a virtual cluster. It is bound only inside the namespaces made for that.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: sublet-syncer}
  rules:
  - {verbs: [delete], apiGroups: [""], resources: [namespaces]}
# For the webhook. It is bound only inside the namespaces of tenants that refuse work when they are full.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: sublet-pod-counter}
  rules:
  - {verbs: [list], apiGroups: [""], resources: [pods]}
# For the queue. It is bound only inside tenants' namespaces. `install` adds the right to get each kind of workload.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: sublet-workload-reader}
  rules:
  - {verbs: [get], apiGroups: [""], resources: [pods]}
  - {verbs: [get], apiGroups: [argoproj.io], resources: [workflows]}
# For the queue. It is bound only inside tenants' namespaces, where an admission policy keeps it to the names that are its.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: sublet-claim-writer}
  rules:
  - {verbs: [create, delete, get, patch], apiGroups: [resource.k8s.io], resources: [resourceclaims]}
  - {verbs: [create, delete], apiGroups: [""], resources: [configmaps]}
# For the operator. It is bound only inside a namespace that is being released, or is going to another team.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: sublet-caretaker}
  rules:
  - {verbs: [list, patch], apiGroups: [""], resources: [pods]}
  - {verbs: [patch], apiGroups: [""], resources: [pods/status]}
  - {verbs: [create, delete, get], apiGroups: [resource.k8s.io], resources: [resourceclaims]}
  - {verbs: [list], apiGroups: [batch], resources: [jobs]}
  - {verbs: [create, delete, get, list, patch], apiGroups: [""], resources: [serviceaccounts]}
  - {verbs: [create], apiGroups: [""], resources: [events]}
  # RBAC asks for this of whoever takes one subject out of a binding.
  - {verbs: [bind], apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, roles]}
# For the fleet role. It is bound only inside the namespaces of tenants that list clusters.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: sublet-dispatcher}
  rules:
  - {verbs: [patch], apiGroups: [apps], resources: [deployments]}
  - {verbs: [list, watch], apiGroups: [""], resources: [serviceaccounts, services]}
  - {verbs: [list, watch], apiGroups: [policy], resources: [poddisruptionbudgets]}
# For a hub, so that a Job which starts again skips what it has finished. It is bound only inside the hub's namespaces.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: sublet-hub}
  rules:
  - {verbs: [patch], apiGroups: [batch], resources: [jobs/status]}
# So that `sublet status` can tell a member too whether work can start.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {namespace: sublet-system, name: sublet-status}
  rules:
  - {verbs: [get], apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [operator, queue]}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {namespace: sublet-system, name: sublet-status}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sublet-status}
  subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
