# Rules that the API server enforces by itself, so they hold while Sublet is down. None of them
# knows a name: the privileged are told by what RBAC allows them across the whole cluster.
apiVersion: v1
kind: List
items:
# The API server converts a pod once for each policy, and three more times if its conditions match. So each write meets
# one policy, whose conditions rule out what happens all the time.
- apiVersion: &version admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: sublet-changed-pods}
  spec:
    matchConstraints:
      namespaceSelector: &of-a-tenant
        matchExpressions: [{key: sublet.dev/tenant, operator: Exists}]
      resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
    matchConditions:
    - name: gates-or-metadata-change
      expression: >-
        object.spec.?schedulingGates != oldObject.spec.?schedulingGates
        || object.metadata.?labels != oldObject.metadata.?labels
        || object.metadata.?annotations != oldObject.metadata.?annotations
    - name: not-a-release
      expression: >-
        !has(oldObject.spec.schedulingGates) || has(object.spec.schedulingGates)
        || !authorizer.group('sublet.dev').resource('queue').check('release').allowed()
    variables:
    - &walls
      name: walls
      expression: namespaceObject.metadata.?annotations[?'sublet.dev/enforced-walls'].orValue('').split(',')
    - &exempt
      name: exempt
      expression: namespaceObject.metadata.?annotations[?'sublet.dev/exempt-rules'].orValue('').split(',')
    - &labels {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - &annotations {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - &old-labels {name: oldLabels, expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"}
    - &old-annotations
      name: oldAnnotations
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - &gated
      name: gated
      expression: object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue')
    - &gpu-direct
      name: mayUseGpuDirect
      expression: >-
        'sublet.dev/gpu-direct' in namespaceObject.metadata.?annotations.orValue({})
        && dyn(object.spec.containers).exists(c, has(c.resources) && has(c.resources.limits)
        && 'nvidia.com/gpu' in c.resources.limits && c.resources.limits['nvidia.com/gpu'] != '0')
    validations:
    - reason: Forbidden
      message: >-
        only Sublet's queue may lift the scheduling gate sublet.dev/queue; the pod starts when its
        tenant's limits allow and a node has room
      expression: >-
        variables.gated || !oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue')
        || authorizer.group('sublet.dev').resource('queue').check('release').allowed()
    - &cdi
      reason: Forbidden
      message: "[cdi-annotation] this annotation injects devices that the pod was not given. Fix: remove it."
      expression: >-
        variables.annotations.all(key,
        !key.matches('^(cdi[.]k8s[.]io/|nvidia[.]cdi[.]k8s[.]io|devices[.]crio[.]io|io[.]kubernetes[.]cri-o[.]Devices)')
        && (!key.startsWith('devices.gke.io/') || variables.mayUseGpuDirect)
        || key in variables.oldAnnotations && variables.oldAnnotations[key] == variables.annotations[key])
        || !('gpus' in variables.walls) || 'cdi-annotation' in variables.exempt
    - reason: Forbidden
      message: >-
        the queue reads a pod's class and its sublet.dev/ keys,
        so only sublet.dev/priority can be changed, and only while it waits
      expression: >-
        !oldObject.spec.?priorityClassName.orValue('').startsWith('sublet-')
        && oldObject.spec.?schedulerName.orValue('') != 'sublet-fleet'
        && !('sublet.dev/member-of' in variables.oldAnnotations) && !('sublet.dev/member-of' in variables.annotations)
        || [[variables.oldLabels, variables.labels], [variables.labels, variables.oldLabels],
        [variables.oldAnnotations, variables.annotations], [variables.annotations, variables.oldAnnotations]]
        .all(pair, pair[0].all(key, !(key.startsWith('sublet.dev/') || key == 'workload-class')
        || key == 'sublet.dev/priority' && has(oldObject.spec.schedulingGates)
        || key in pair[1] && pair[0][key] == pair[1][key]))
        || authorizer.group('sublet.dev').resource('queue').check('release').allowed()
    - reason: Forbidden
      message: a pod without GPUs yields to a guarantee, so sublet.dev/admitted cannot be changed
      expression: >-
        !('sublet.dev/admitted' in variables.oldAnnotations)
        || variables.annotations[?'sublet.dev/admitted'].orValue('') == variables.oldAnnotations['sublet.dev/admitted']
    - reason: Forbidden
      message: "[bandwidth] a pod's bandwidth is set when it is made. Fix: create a new pod."
      expression: >-
        ['kubernetes.io/ingress-bandwidth', 'kubernetes.io/egress-bandwidth'].all(key,
        !(key in variables.oldAnnotations)
        || key in variables.annotations && variables.oldAnnotations[key] == variables.annotations[key])
        || !('network' in variables.walls)

# The webhook refuses all of this first, with fuller words. These hold during a bypass, or if the
# webhook configurations are lost.
- apiVersion: *version
  kind: ValidatingAdmissionPolicy
  metadata: {name: sublet-new-pods}
  spec:
    matchConstraints:
      namespaceSelector: *of-a-tenant
      resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE]}
    # It has to match all that a validation below could refuse.
    matchConditions:
    - name: is-suspect
      expression: >-
        oldObject != null || has(object.spec.hostPID)
        || (object.spec.?priorityClassName.orValue('').startsWith('sublet-') || has(object.spec.resourceClaims))
        && !object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue')
        || object.metadata.?annotations.orValue({}).exists(key, key.matches('cdi|[dD]evices'))
        || (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
        c.?env.orValue([]).exists(e, e.name == 'NVIDIA_VISIBLE_DEVICES'
        && (has(e.valueFrom) || e.?value.orValue('') != 'void'))
        || c.?securityContext.?privileged.orValue(false) || c.?securityContext.?capabilities.?add.hasValue())
    variables:
    - *walls
    - *exempt
    - *annotations
    - *old-annotations
    - *gated
    - *gpu-direct
    - name: containers
      expression: >-
        oldObject == null ? dyn(object.spec.containers + object.spec.?initContainers.orValue([]))
        : dyn(object.spec.?ephemeralContainers.orValue([])
        .filter(c, !oldObject.spec.?ephemeralContainers.orValue([]).exists(old, old.name == c.name)))
    validations:
    - reason: Forbidden
      message: a pod in a sublet-* priority class must pass the queue
      expression: >-
        oldObject != null || variables.gated || 'sublet.dev/bypass' in namespaceObject.metadata.labels
        || namespaceObject.metadata.labels[?'sublet.dev/mode'].orValue('') != 'enforce'
        || !(object.spec.?priorityClassName.orValue('') in
        ['sublet-real-time', 'sublet-training', 'sublet-batch-inference', 'sublet-interactive'])
    - reason: Forbidden
      message: >-
        [claim-reserved] a claim named sublet-gpus- is made for one pod, and no other may have its GPUs.
        Fix: request nvidia.com/gpu, or name a claim of your own.
      expression: >-
        oldObject != null || variables.gated
        || !object.spec.?resourceClaims.orValue([]).exists(c, c.?resourceClaimName.orValue('').startsWith('sublet-gpus-'))
    - *cdi
    - reason: Forbidden
      message: >-
        [visible-devices] NVIDIA_VISIBLE_DEVICES reaches GPUs that the pod was not given.
        Fix: remove it, and request nvidia.com/gpu.
      expression: >-
        variables.containers.all(c, c.?env.orValue([]).all(e, e.name != 'NVIDIA_VISIBLE_DEVICES'
        || !has(e.valueFrom) && e.?value.orValue('') in ['', 'void', 'none']))
        || !('gpus' in variables.walls) || 'visible-devices' in variables.exempt
    - reason: Forbidden
      message: "[pod-security-privileged] no grant covers privileged, SYS_ADMIN or hostPID. Fix: remove it."
      expression: >-
        !('podSecurity' in variables.walls) || variables.exempt.exists(code, code.startsWith('pod-security'))
        || (oldObject != null || !object.spec.?hostPID.orValue(false))
        && variables.containers.all(c, !c.?securityContext.?privileged.orValue(false)
        && !c.?securityContext.?capabilities.?add.orValue([]).exists(name, name in ['SYS_ADMIN', 'ALL']))

- apiVersion: *version
  kind: ValidatingAdmissionPolicy
  metadata: {name: sublet-env-keys}
  spec:
    matchConstraints:
      namespaceSelector: *of-a-tenant
      resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps, secrets], operations: [CREATE, UPDATE]}
    variables:
    - *walls
    - *exempt
    - name: added
      expression: >-
        ['NVIDIA_VISIBLE_DEVICES', 'NVIDIA_IMEX_CHANNELS', 'NVIDIA_MIG_CONFIG_DEVICES', 'NVIDIA_MIG_MONITOR_DEVICES',
        'DOCKER_RESOURCE_GPU', 'NVIDIA_MOFED', 'NVIDIA_GDS', 'NVIDIA_GDRCOPY', 'NVIDIA_NVSWITCH',
        'NVIDIA_GPU_MEMORY_REQUEST', 'NVIDIA_GPU_MEMORY_LIMIT']
        .filter(key, has(object.data) && key in object.data
        && !(oldObject != null && has(oldObject.data) && key in oldObject.data && oldObject.data[key] == object.data[key]))
    validations:
    - reason: Forbidden
      messageExpression: >-
        '[env-key] through envFrom, the key ' + variables.added[0]
        + ' would reach devices or GPU memory that a pod was not given. Fix: remove or rename the key.'
      expression: size(variables.added) == 0 || !('gpus' in variables.walls) || 'env-key' in variables.exempt

# Kubernetes' own controllers may change any claim or ConfigMap, and have to in order to clean up.
- apiVersion: *version
  kind: ValidatingAdmissionPolicy
  metadata: {name: sublet-own-objects}
  spec:
    matchConstraints:
      namespaceSelector: *of-a-tenant
      resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceclaims], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE, DELETE]}
    variables:
    - *walls
    - *exempt
    - {name: isOurs, expression: "(object == null ? oldObject : object).metadata.name.startsWith('sublet-gpus-')"}
    - {name: isTheQueue, expression: "authorizer.group('sublet.dev').resource('queue').check('release').allowed()"}
    - name: isTrusted
      expression: >-
        authorizer.group(request.resource.group).resource(request.resource.resource)
        .check(request.operation == 'DELETE' ? 'delete' : 'update').allowed()
    - name: isAllowedNow
      expression: >-
        request.operation == 'UPDATE' && request.resource.resource == 'resourceclaims'
        && object.metadata.?annotations[?'sublet.dev/allowed'].orValue('') == object.metadata.uid
        && oldObject.metadata.?annotations[?'sublet.dev/allowed'].orValue('') != object.metadata.uid
    validations:
    - reason: Forbidden
      message: names that start with sublet-gpus- are kept for what Sublet's queue makes for a pod, and that goes with the pod
      expression: "!variables.isOurs || variables.isTheQueue || request.operation != 'CREATE' && variables.isTrusted"
    - reason: Forbidden
      message: only Sublet's queue may set sublet.dev/allowed; it does when a pod with this claim has its turn
      expression: "!variables.isAllowedNow || variables.isTheQueue"
    - reason: Forbidden
      message: Sublet's queue may write only what is named sublet-gpus-, and allow other claims
      expression: >-
        variables.isOurs || request.userInfo.username != 'system:serviceaccount:sublet-system:sublet-queue'
        || request.operation == 'UPDATE' && request.resource.resource == 'resourceclaims'
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
    - reason: Forbidden
      message: "[claim-unbounded] admin access reaches other pods' devices. Fix: remove adminAccess."
      expression: >-
        request.operation != 'CREATE' || request.resource.resource != 'resourceclaims'
        || !('gpus' in variables.walls) || 'claim-unbounded' in variables.exempt
        || !object.spec.?devices.?requests.orValue([]).exists(r, r.?exactly.orValue(r).?adminAccess.orValue(false))

# A quota would charge the claims of pods that only wait. So for DRA this stands in for the quota sublet-backstop: the
# scheduler cannot give a GPU to a claim that the queue has not seen, be it a swapped one or one made while Sublet is down.
- apiVersion: *version
  kind: ValidatingAdmissionPolicy
  metadata: {name: sublet-claim-backstop}
  spec:
    matchConstraints:
      namespaceSelector:
        matchExpressions: [{key: sublet.dev/tenant, operator: Exists}, {key: sublet.dev/bypass, operator: DoesNotExist}]
      resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceclaims/status], operations: [UPDATE]}
    matchConditions:
    - name: is-allocated-unseen
      expression: >-
        !object.metadata.name.startsWith('sublet-gpus-')
        && object.metadata.?annotations[?'sublet.dev/allowed'].orValue('') != object.metadata.uid
        && object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()
    variables:
    - *walls
    validations:
    - reason: Forbidden
      message: this claim asks for GPUs, and has not been through Sublet's queue; delete its pod, and create that again
      expression: >-
        !('gpus' in variables.walls)
        || !object.status.allocation.?devices.?results.orValue([]).exists(result, result.driver.matches('(^|[.])gpu[.]'))

- apiVersion: *version
  kind: ValidatingAdmissionPolicy
  metadata: {name: sublet-namespaces}
  spec:
    matchConstraints:
      # Matches the old object or the new one, so joining is guarded as much as leaving.
      objectSelector: *of-a-tenant
      resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces, namespaces/finalize, namespaces/status]
        operations: [CREATE, UPDATE]
    variables:
    - *old-labels
    - *old-annotations
    - *labels
    - *annotations
    - name: guarded
      expression: >-
        'podSecurity' in variables.oldAnnotations[?'sublet.dev/enforced-walls'].orValue('').split(',')
        ? '^(sublet[.]dev|pod-security[.]kubernetes[.]io)/' : '^sublet[.]dev/'
    - name: untouched
      expression: >-
        [[variables.oldLabels, variables.labels], [variables.labels, variables.oldLabels],
        [variables.oldAnnotations, variables.annotations], [variables.annotations, variables.oldAnnotations]]
        .all(pair, pair[0].all(key,
        !key.matches(variables.guarded) || key in pair[1] && pair[0][key] == pair[1][key]))
    validations:
    - reason: Forbidden
      message: a namespace's tenant and Pod Security level come from its Tenant; change that instead
      expression: >-
        variables.untouched || authorizer.group('sublet.dev').resource('tenants').check('manage').allowed()

- apiVersion: *version
  kind: ValidatingAdmissionPolicy
  metadata: {name: sublet-managed-objects}
  spec:
    matchConstraints:
      namespaceSelector: *of-a-tenant
      objectSelector:
        matchExpressions: [{key: sublet.dev/managed, operator: Exists}]
      resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], scope: Namespaced, operations: [CREATE, UPDATE, DELETE]}
    validations:
    - reason: Forbidden
      message: &managed Sublet manages objects with the label sublet.dev/managed; change the Tenant or the source instead
      expression: >-
        authorizer.group(request.resource.group).resource(request.resource.resource)
        .check(request.operation == 'DELETE' ? 'delete' : 'patch').allowed()

- apiVersion: *version
  kind: ValidatingAdmissionPolicy
  metadata: {name: sublet-network-policies}
  spec:
    matchConstraints:
      namespaceSelector: *of-a-tenant
      # Our roles give none of these, but an adopted namespace has roles of its own.
      resourceRules:
      - apiGroups: [networking.k8s.io, cilium.io, projectcalico.org, crd.projectcalico.org, security.istio.io,
          policy.linkerd.io]
        apiVersions: ["*"]
        resources: [networkpolicies, ciliumnetworkpolicies, authorizationpolicies, peerauthentications, servers,
          serverauthorizations]
        operations: [CREATE, UPDATE]
    validations:
    - reason: Forbidden
      message: policies add up, so this one could widen the tenant's network wall; ask an admin to change the Tenant
      expression: >-
        !('network' in namespaceObject.metadata.?annotations[?'sublet.dev/enforced-walls'].orValue('').split(','))
        || authorizer.group(request.resource.group).resource(request.resource.resource).check('create').allowed()

- apiVersion: *version
  kind: ValidatingAdmissionPolicy
  metadata: {name: sublet-role-bindings}
  spec:
    matchConstraints:
      namespaceSelector: *of-a-tenant
      resourceRules:
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [rolebindings], operations: [CREATE, UPDATE]}
    variables:
    - name: annotations
      expression: namespaceObject.metadata.?annotations.orValue({})
    - name: own
      expression: variables.annotations[?'sublet.dev/namespaces'].orValue('').split(',') + ['']
    - name: exempt
      expression: >-
        !('access' in variables.annotations[?'sublet.dev/enforced-walls'].orValue('').split(','))
        || authorizer.group('rbac.authorization.k8s.io').resource('rolebindings').check('create').allowed()
    validations:
    # Two policies refuse a change to one of our bindings, and the API server reports either. So they say the same.
    - reason: Forbidden
      message: *managed
      expression: >-
        oldObject == null || !('sublet.dev/managed' in oldObject.metadata.?labels.orValue({}))
        || !object.metadata.name.startsWith('sublet-') || variables.exempt
    - reason: Forbidden
      message: roles can be given only to the tenant's own service accounts; an admin adds people to the Tenant
      expression: >-
        object.?subjects.orValue([]).all(subject, subject.kind == 'ServiceAccount'
        && (!has(subject.namespace) || subject.namespace in variables.own)) || variables.exempt
    - reason: Forbidden
      message: names that start with sublet- are kept for Sublet's own bindings; choose another
      expression: "!object.metadata.name.startsWith('sublet-') || variables.exempt"

- apiVersion: *version
  kind: ValidatingAdmissionPolicy
  metadata: {name: sublet-volumes}
  spec:
    matchConstraints:
      objectSelector: *of-a-tenant
      resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumes], operations: [UPDATE]}
    variables:
    - name: claimant
      expression: "has(object.spec.claimRef) && has(object.spec.claimRef.namespace) ? object.spec.claimRef.namespace : ''"
    validations:
    # Binds the volume controller too, which would otherwise match any claim of the same class.
    - reason: Forbidden
      message: another tenant has used this volume; wipe it, then remove its label sublet.dev/tenant
      expression: >-
        variables.claimant == '' || !('sublet.dev/tenant' in object.metadata.?labels.orValue({}))
        || variables.claimant in object.metadata.?annotations[?'sublet.dev/namespaces'].orValue(variables.claimant).split(',')
        || has(oldObject.spec.claimRef) && has(oldObject.spec.claimRef.namespace)
        && oldObject.spec.claimRef.namespace == variables.claimant

# RBAC cannot keep a patch to some fields. This one names the queue's account, in order to confine it.
- apiVersion: *version
  kind: ValidatingAdmissionPolicy
  metadata: {name: sublet-queue-nodes}
  spec:
    matchConstraints:
      resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
    matchConditions:
    - {name: by-the-queue, expression: "request.userInfo.username == 'system:serviceaccount:sublet-system:sublet-queue'"}
    variables:
    - *old-labels
    - *old-annotations
    - *labels
    - *annotations
    - {name: wasCordoned, expression: "oldObject.spec.?unschedulable.orValue(false)"}
    - {name: isCordoned, expression: "object.spec.?unschedulable.orValue(false)"}
    - {name: wasOurs, expression: "variables.oldAnnotations[?'sublet.dev/cordoned'].orValue('') == 'true'"}
    - {name: isOurs, expression: "variables.annotations[?'sublet.dev/cordoned'].orValue('') == 'true'"}
    validations:
    - reason: Forbidden
      message: Sublet's queue may change only a node's cordon, its MIG layout and its sublet.dev/ annotations
      expression: >-
        object.spec.?taints == oldObject.spec.?taints && object.spec.?podCIDRs == oldObject.spec.?podCIDRs
        && object.spec.?providerID == oldObject.spec.?providerID
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && [[variables.oldLabels, variables.labels], [variables.labels, variables.oldLabels]]
        .all(pair, pair[0].all(key, key in ['nvidia.com/mig.config', 'nvidia.com/mig.config.state']
        || key in pair[1] && pair[0][key] == pair[1][key]))
        && [[variables.oldAnnotations, variables.annotations], [variables.annotations, variables.oldAnnotations]]
        .all(pair, pair[0].all(key, key.startsWith('sublet.dev/') || key in pair[1] && pair[0][key] == pair[1][key]))
    - reason: Forbidden
      message: Sublet's queue has to mark its own cordon, and may neither lift nor claim another
      expression: >-
        variables.wasCordoned
        ? variables.wasOurs || variables.isCordoned && !variables.isOurs
        : !variables.isCordoned || variables.isOurs
