# RBAC cannot limit a hub to its own Tenants, so this does. Its service account has the name of its share.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sublet-hubs}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [sublet.dev], apiVersions: ["*"], resources: [tenants], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
  - {name: by-a-hub, expression: "request.userInfo.username.startsWith('system:serviceaccount:sublet-fleet:')"}
  variables:
  - {name: share, expression: "request.userInfo.username.split(':')[3]"}
  validations:
  - reason: Forbidden
    message: "[name-taken] the member has a Tenant of this name that is not this hub's"
    expression: oldObject == null || oldObject.?spec.?share.orValue('') == variables.share
  - reason: Forbidden
    message: only the member's owner may change what a hub can use
    expression: object == null || object.metadata.name != variables.share
  - reason: Forbidden
    message: a hub's Tenant has to name its share and a parent, and can have no finalizer
    expression: >-
      object == null || object.?spec.?share.orValue('') == variables.share && has(object.spec.parent)
      && !has(object.metadata.finalizers)
  - reason: Forbidden
    message: a hub's Tenant cannot set mode, walls, isolation, clusters or namespaceMetadata
    expression: >-
      object == null || !has(object.spec.mode) && !has(object.spec.walls) && !has(object.spec.isolation)
      && !has(object.spec.clusters) && !has(object.spec.namespaceMetadata)
  # A deleted Tenant's pods would run on in the member, with nobody to answer for them.
  - reason: Forbidden
    message: a hub may delete a Tenant only once it has a limit of 0 and holds no GPUs
    expression: >-
      object != null || oldObject.metadata.name == variables.share || !oldObject.?status.?inForce.hasValue()
      || oldObject.status.inForce.?gpus.?limit.orValue(1) == 0 && oldObject.status.?usage.?gpus.orValue(0) == 0
