# What each of Sublet's own roles may do. The chart binds each to a service account of its own.
apiVersion: v1
kind: List
items:
- apiVersion: &rbac rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: "sublet:webhook"}
  # `install` adds the right to get each kind of workload, as the owner of a pod.
  rules:
  - {verbs: &read [get, list, watch], apiGroups: [sublet.dev], resources: [gpunodes, gpupools, memberclusters, settings, tenants]}
  - {verbs: [get, patch], apiGroups: [sublet.dev], resources: [tenants/status]}
  - {verbs: *read, apiGroups: [""], resources: [namespaces, nodes]}
  - {verbs: [get], apiGroups: [""], resources: [persistentvolumes, pods]}
  - {verbs: [create], apiGroups: [""], resources: [events]}
  - {verbs: [get], apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaims, resourceclaimtemplates]}
  - &slices {verbs: [list, watch], apiGroups: [resource.k8s.io], resources: [resourceslices]}
  - {verbs: [get], apiGroups: [argoproj.io], resources: [cronworkflows, workflows]}
  - {verbs: [get], apiGroups: [kubeflow.org], resources: [experiments, trials]}
  - {verbs: [get], apiGroups: [serving.knative.dev], resources: [configurations, revisions]}
  - verbs: [get, list, patch, watch]
    apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [sublet]
  # To restore them. A server-side apply names what it creates, so RBAC can limit that.
  - verbs: [create]
    apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [sublet]
  - verbs: [create, list, patch, watch]
    apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    resourceNames: [sublet-real-time, sublet-training, sublet-batch-inference, sublet-interactive, no-preemption.sublet.dev,
      placeholder.sublet.dev]
- apiVersion: *rbac
  kind: Role
  metadata: {namespace: sublet-system, name: "sublet:webhook"}
  rules:
  - &installation {verbs: *read, apiGroups: [""], resources: [configmaps], resourceNames: [installation]}
  - {verbs: [get], apiGroups: [""], resources: [configmaps], resourceNames: [bypass]}
  - &autoscaling {verbs: [list, watch], apiGroups: [""], resources: [configmaps], resourceNames: [autoscaling]}
  # RBAC cannot limit a create to a name.
  - {verbs: [create], apiGroups: [""], resources: [secrets]}
  - {verbs: [get, list, update, watch], apiGroups: [""], resources: [secrets], resourceNames: [webhook-ca]}

- apiVersion: *rbac
  kind: ClusterRole
  metadata: {name: "sublet:operator"}
  # `install` adds each kind that a tenant's walls are made of.
  rules:
  - {verbs: *read, apiGroups: [sublet.dev], resources: [gpupools, settings, tenants, usagerecords]}
  - {verbs: [patch], apiGroups: [sublet.dev], resources: [gpupools/status, tenants/status]}
  - {verbs: [patch], apiGroups: [sublet.dev], resources: [settings/status], resourceNames: [default]}
  - {verbs: [manage], apiGroups: [sublet.dev], resources: [tenants]}
  # It can patch a pod only in a namespace where it has bound itself to sublet-caretaker.
  - {verbs: [release], apiGroups: [sublet.dev], resources: [queue]}
  - {verbs: *read, apiGroups: [""], resources: [nodes, services]}
  - *slices
  - {verbs: [list, patch, watch], apiGroups: [""], resources: [persistentvolumes]}
  - {verbs: *read, apiGroups: [storage.k8s.io], resources: [storageclasses]}
  - {verbs: &follow [list, watch], apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions]}
  - {verbs: *follow, apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes]}
  - verbs: [bind]
    apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [sublet-viewer, sublet-editor, sublet-owner, sublet-syncer, sublet-pod-counter,
      sublet-workload-reader, sublet-claim-writer, sublet-caretaker, sublet-dispatcher, sublet-hub,
      "system:openshift:scc:anyuid", "system:openshift:scc:nonroot-v2"]
- apiVersion: *rbac
  kind: Role
  metadata: {namespace: sublet-system, name: "sublet:operator"}
  rules:
  - {verbs: [create], apiGroups: &coordination [coordination.k8s.io], resources: [leases]}
  - {verbs: [get, update], apiGroups: *coordination, resources: [leases], resourceNames: [operator]}
  - {verbs: *follow, apiGroups: [apps], resources: [deployments], resourceNames: [sublet-operator]}
  - *autoscaling
- apiVersion: *rbac
  kind: Role
  metadata: {namespace: sublet-virtual, name: "sublet:operator"}
  # It has to hold what it gives to syncers and members. `install` adds the kinds that a control plane is made of.
  rules:
  - {verbs: [delete, get], apiGroups: [""], resources: [pods]}
  - {verbs: [create, get], apiGroups: [""], resources: [pods/portforward, serviceaccounts/token]}

- apiVersion: *rbac
  kind: ClusterRole
  metadata: {name: "sublet:queue"}
  rules:
  - {verbs: *follow, apiGroups: [sublet.dev], resources: [gpunodes, gpupools, settings, tenants]}
  - {verbs: [patch], apiGroups: [sublet.dev], resources: [gpunodes/status, tenants/status]}
  - {verbs: [create, delete, get, list, update, watch], apiGroups: [sublet.dev], resources: [usagerecords]}
  - {verbs: *follow, apiGroups: [sublet.dev], resources: [gpureservations, maintenancewindows]}
  - verbs: [patch]
    apiGroups: [sublet.dev]
    resources: [gpureservations/status, maintenancewindows/status, startestimates/status]
  - {verbs: [delete, get, list, watch], apiGroups: [sublet.dev], resources: [startestimates]}
  - {verbs: [create, patch], apiGroups: [sublet.dev], resources: [startestimates], resourceNames: [waiting]}
  - {verbs: [list], apiGroups: [metrics.k8s.io], resources: [pods]}
  - {verbs: [release], apiGroups: [sublet.dev], resources: [queue]}
  - {verbs: [delete, list, patch, watch], apiGroups: [""], resources: [pods]}
  - {verbs: [patch], apiGroups: [""], resources: [pods/status]}
  - {verbs: [create], apiGroups: [""], resources: [events, pods/eviction]}
  # The admission policy sublet-queue-nodes says what it may change of a node.
  - {verbs: [get, list, patch, watch], apiGroups: [""], resources: [nodes]}
  - {verbs: *follow, apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes]}
  - {verbs: *follow, apiGroups: [batch], resources: [jobs]}
  - {verbs: [patch], apiGroups: [batch], resources: [jobs/status]}
  - {verbs: *follow, apiGroups: [policy], resources: [poddisruptionbudgets]}
  - {verbs: *follow, apiGroups: [storage.k8s.io], resources: [storageclasses]}
  - *slices
  - {verbs: *follow, apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaims, resourceclaimtemplates]}
  - {verbs: *follow, apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status]}
- apiVersion: *rbac
  kind: Role
  metadata: {namespace: sublet-placeholders, name: "sublet:queue"}
  # The namespace enforces the Pod Security level restricted, and holds no secret and no account with rights.
  rules:
  - {verbs: [create], apiGroups: [""], resources: [pods]}
  - {verbs: *follow, apiGroups: [""], resources: [events]}
  - {verbs: [create, delete, list, watch], apiGroups: [""], resources: [podtemplates]}
  - {verbs: [create, delete], apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates]}
  - {verbs: [create, delete, list], apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests]}
- apiVersion: *rbac
  kind: Role
  metadata: {namespace: sublet-system, name: "sublet:queue"}
  rules:
  - *installation
  - {verbs: [create], apiGroups: [""], resources: [configmaps]}
  - {verbs: [get, update], apiGroups: [""], resources: [configmaps], resourceNames: [ledger, run-times]}
  - {verbs: [list, update, watch], apiGroups: [""], resources: [configmaps], resourceNames: [autoscaling]}
  - {verbs: [create, list, watch], apiGroups: *coordination, resources: [leases]}
  - {verbs: [get, update], apiGroups: *coordination, resources: [leases], resourceNames: [queue]}

- apiVersion: *rbac
  kind: ClusterRole
  metadata: {name: "sublet:fleet"}
  rules:
  - {verbs: *follow, apiGroups: [sublet.dev], resources: [memberclusters, settings, tenants]}
  - {verbs: [patch], apiGroups: [sublet.dev], resources: [memberclusters/status, tenants/status]}
  - {verbs: *read, apiGroups: [batch, apps], resources: [deployments, jobs]}
  - {verbs: [update], apiGroups: [batch, apps], resources: [deployments/status, jobs/status]}
  - {verbs: *read, apiGroups: [""], resources: [configmaps, secrets]}
  - {verbs: *read, apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates]}
  - {verbs: [get], apiGroups: [""], resources: [serviceaccounts]}
  - {verbs: [get], apiGroups: [""], resources: [namespaces], resourceNames: [kube-system]}
  - {verbs: [create, patch], apiGroups: [""], resources: [secrets], resourceNames: [sublet-fleet]}
  - {verbs: [create, update], apiGroups: [""], resources: [events]}
  # For virtual nodes.
  - {verbs: [release], apiGroups: [sublet.dev], resources: [queue]}
  - {verbs: [delete, list, patch, watch], apiGroups: [""], resources: [pods]}
  - {verbs: [create, update], apiGroups: [""], resources: [pods/binding, pods/status]}
  - {verbs: [create, delete, get, patch], apiGroups: [""], resources: [nodes, nodes/status]}
  - {verbs: [create], apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews]}
- apiVersion: *rbac
  kind: Role
  metadata: {namespace: sublet-system, name: "sublet:fleet"}
  rules:
  - {verbs: [create], apiGroups: *coordination, resources: [leases]}
  - {verbs: [get, update], apiGroups: *coordination, resources: [leases], resourceNames: [fleet]}
- apiVersion: *rbac
  kind: Role
  metadata: {namespace: kube-node-lease, name: "sublet:fleet"}
  rules:
  - {verbs: [create, patch], apiGroups: *coordination, resources: [leases]}
- apiVersion: *rbac
  kind: Role
  metadata: {namespace: sublet-fleet, name: "sublet:fleet"}
  rules:
  - {verbs: [patch], apiGroups: [""], resources: [secrets]}
# The chart's admission policy keeps each agent's writes to its own node's objects.
- apiVersion: *rbac
  kind: ClusterRole
  metadata: {name: "sublet:agent"}
  rules:
  - {verbs: [create, list, patch, watch], apiGroups: [sublet.dev], resources: [gpunodes]}
  - {verbs: *follow, apiGroups: [""], resources: [nodes, pods]}
- apiVersion: *rbac
  kind: Role
  metadata: {namespace: sublet-system, name: "sublet:agent"}
  rules:
  - {verbs: [create, get, patch], apiGroups: *coordination, resources: [leases]}

# It shows each viewer only the part of this that their own token may read, and writes only with that token.
- apiVersion: *rbac
  kind: ClusterRole
  metadata: {name: "sublet:console"}
  rules:
  - {verbs: *follow, apiGroups: [sublet.dev], resources: [gpunodes, gpupools, memberclusters, settings, tenants]}
  - {verbs: *follow, apiGroups: [""], resources: [events, nodes, pods]}
  - *slices
