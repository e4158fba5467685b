# Made from crates/commands/install by `UPDATE_DOCS=1 make test ONLY=chart::`.
apiVersion: v1
kind: Namespace
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    pod-security.kubernetes.io/enforce: restricted
  name: sublet-virtual
---
apiVersion: v1
kind: Namespace
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    pod-security.kubernetes.io/enforce: restricted
  name: sublet-placeholders
---
apiVersion: v1
kind: Namespace
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-fleet
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-hubs
spec:
  matchConditions:
  - expression: request.userInfo.username.startsWith('system:serviceaccount:sublet-fleet:')
    name: by-a-hub
  matchConstraints:
    resourceRules:
    - apiGroups:
      - sublet.dev
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - tenants
  validations:
  - expression: oldObject == null || oldObject.?spec.?share.orValue('') == variables.share
    message: "[name-taken] the member has a Tenant of this name that is not this hub's"
    reason: Forbidden
  - expression: object == null || object.metadata.name != variables.share
    message: only the member's owner may change what a hub can use
    reason: Forbidden
  - expression: object == null || object.?spec.?share.orValue('') == variables.share && has(object.spec.parent) && !has(object.metadata.finalizers)
    message: a hub's Tenant has to name its share and a parent, and can have no finalizer
    reason: Forbidden
  - expression: object == null || !has(object.spec.mode) && !has(object.spec.walls) && !has(object.spec.isolation) && !has(object.spec.clusters) && !has(object.spec.namespaceMetadata)
    message: a hub's Tenant cannot set mode, walls, isolation, clusters or namespaceMetadata
    reason: Forbidden
  - expression: object != null || oldObject.metadata.name == variables.share || !oldObject.?status.?inForce.hasValue() || oldObject.status.inForce.?gpus.?limit.orValue(1) == 0 && oldObject.status.?usage.?gpus.orValue(0) == 0
    message: a hub may delete a Tenant only once it has a limit of 0 and holds no GPUs
    reason: Forbidden
  variables:
  - expression: request.userInfo.username.split(':')[3]
    name: share
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-hubs
spec:
  policyName: sublet-hubs
  validationActions:
  - Deny
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tenants.sublet.dev
spec:
  group: sublet.dev
  names:
    categories:
    - sublet
    kind: Tenant
    plural: tenants
    singular: tenant
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.gpus.guaranteed
      name: Guaranteed
      type: integer
    - jsonPath: .status.inForce.gpus.limit
      name: Limit
      type: integer
    - jsonPath: .status.usage.gpus
      name: Used
      type: number
    - jsonPath: .status.usage.waitingPods
      name: Waiting
      type: integer
    - jsonPath: .status.usage.borrowed
      name: Borrowed
      type: number
    - jsonPath: .status.usage.lent
      name: Lent
      type: number
    - jsonPath: .spec.parent
      name: Parent
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "A team: its members, its namespaces, its GPU budget and the walls around it."
        properties:
          metadata:
            properties:
              name:
                maxLength: 56
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
            type: object
          spec:
            description: "A team: its members, its namespaces, its GPU budget and the walls around it."
            properties:
              allow:
                description: What it is granted beyond the defaults.
                properties:
                  externalIPs:
                    description: Services with external IPs, which can intercept other tenants' traffic to those addresses.
                    nullable: true
                    type: boolean
                  gpuDirect:
                    description: GKE's device annotation on pods with GPUs, for GPUDirect. Such pods can reach any device of their node.
                    nullable: true
                    type: boolean
                  hostNetwork:
                    description: The host's network and ports. Such pods are outside the network wall.
                    nullable: true
                    type: boolean
                  hostPaths:
                    description: Host paths, and those below them. Whatever is there is shared with the node and its other pods.
                    items:
                      maxLength: 262144
                      type: string
                    maxItems: 100
                    nullable: true
                    type: array
                  ipcLock:
                    description: The capability IPC_LOCK, for RDMA. Pods can then pin memory, up to their limit.
                    nullable: true
                    type: boolean
                  loadBalancers:
                    description: Services of type LoadBalancer, which may cost money and face the internet.
                    nullable: true
                    type: boolean
                  meshOptOut:
                    description: Pods that leave the tenant's mesh, and with it mutual TLS.
                    nullable: true
                    type: boolean
                  nodePorts:
                    description: Services of type NodePort, which take a port on every node.
                    nullable: true
                    type: boolean
                  rawIo:
                    description: The capabilities SYS_RAWIO and NET_RAW, which KServe's multi-node presets add. Pods can then forge packets.
                    nullable: true
                    type: boolean
                  schedulers:
                    description: Other schedulers, by name. The queue still gates and pins their GPU pods.
                    items:
                      maxLength: 262144
                      type: string
                    maxItems: 100
                    nullable: true
                    type: array
                type: object
              classes:
                description: "The workload classes allowed. Default: all but `real-time`."
                items:
                  description: What a GPU pod is for. It decides the pod's priority.
                  enum:
                  - real-time
                  - training
                  - batch-inference
                  - interactive
                  type: string
                maxItems: 4
                nullable: true
                type: array
              clusters:
                description: The member clusters in which it has the same namespaces and walls, each with its budget there.
                items:
                  description: A tenant's budget in one member cluster.
                  properties:
                    gpus:
                      description: "As the tenant's own `gpus`, with the member's pools. Default: no guarantee, and what is idle in the hub's share."
                      properties:
                        evictOverLimit:
                          description: "Evicts running work that is above a lowered `limit`. Default: false, and it runs to its end."
                          type: boolean
                        guaranteed:
                          description: "GPUs guaranteed in the default pool: the GPU nodes that no GpuPool selects. Default: 0."
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          type: integer
                        hoursPerMonth:
                          description: "The GPU-hours that it may use in a calendar month in UTC, sub-tenants included. Default: no budget."
                          format: double
                          maximum: 1000000000.0
                          minimum: 0.0
                          nullable: true
                          type: number
                        lendingLimit:
                          description: "The most of `guaranteed` that others may borrow. The rest stays idle for it. Default: all."
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        limit:
                          description: "A hard cap over all pools, sub-tenants included. Default: none."
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        maxPerNode:
                          description: "The most GPUs that it may hold on one node. Default: no cap."
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        maxPerUser:
                          description: "The most GPUs that one person's work may hold, sub-tenants included. Default: no cap."
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        pools:
                          additionalProperties:
                            properties:
                              guaranteed:
                                description: "GPUs guaranteed in this pool. Default: 0."
                                format: uint32
                                maximum: 1000000.0
                                minimum: 0.0
                                type: integer
                              lendingLimit:
                                description: "The most of this guarantee that others may borrow. Default: all."
                                format: uint32
                                maximum: 1000000.0
                                minimum: 0.0
                                nullable: true
                                type: integer
                              limit:
                                description: "A hard cap in this pool. Default: none."
                                format: uint32
                                maximum: 1000000.0
                                minimum: 0.0
                                nullable: true
                                type: integer
                            type: object
                            x-kubernetes-validations:
                            - message: guaranteed is above limit; lower it or raise limit
                              rule: "!has(self.guaranteed) || !has(self.limit) || self.guaranteed <= self.limit"
                          description: Its budget in each named GpuPool.
                          maxProperties: 100
                          type: object
                        weight:
                          description: "Its share of idle GPUs, against its siblings' weights. With 0 it gets only what nobody else wants. Default: 1."
                          format: uint32
                          maximum: 100000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        whenFull:
                          description: "What happens to a workload that does not fit under `limit`: `queue` (the default) lets it wait, `refuse` answers 403."
                          enum:
                          - queue
                          - refuse
                          - null
                          nullable: true
                          type: string
                        whenSpent:
                          description: "What new work does once those are spent: `borrow` or `wait`. Running work goes on. Default: its parent's, or `borrow`."
                          enum:
                          - borrow
                          - wait
                          - null
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: guaranteed is above limit; lower it or raise limit
                        rule: "!has(self.guaranteed) || !has(self.limit) || self.guaranteed <= self.limit"
                    name:
                      description: The name of a MemberCluster.
                      maxLength: 56
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
              containers:
                description: Bounds and defaults for one container.
                properties:
                  defaultRequest:
                    description: The request of a container that states none. Under a quota, the default is 100m and 128Mi.
                    properties:
                      cpu:
                        description: CPUs, such as `8` or `500m`.
                        maxLength: 262144
                        maximum: 9.2e+18
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                      memory:
                        description: Memory, such as `64Gi`.
                        maxLength: 262144
                        maximum: 9.2e+18
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                    type: object
                  max:
                    description: The most that a container may request or use. It is the limit of one that states none.
                    properties:
                      cpu:
                        description: CPUs, such as `8` or `500m`.
                        maxLength: 262144
                        maximum: 9.2e+18
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                      memory:
                        description: Memory, such as `64Gi`.
                        maxLength: 262144
                        maximum: 9.2e+18
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                    type: object
                  min:
                    description: The least that a container may request.
                    properties:
                      cpu:
                        description: CPUs, such as `8` or `500m`.
                        maxLength: 262144
                        maximum: 9.2e+18
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                      memory:
                        description: Memory, such as `64Gi`.
                        maxLength: 262144
                        maximum: 9.2e+18
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                    type: object
                type: object
              defaultClass:
                description: The class of a GPU pod that names none. Without it, such a pod is refused.
                enum:
                - real-time
                - training
                - batch-inference
                - interactive
                - null
                nullable: true
                type: string
              evictOverMaxRun:
                description: "Applies a new or lowered `maxRunSeconds` to guaranteed work that already runs. Default: false, and that work\nkeeps the time that it started with."
                nullable: true
                type: boolean
              gpus:
                description: Its GPU budget. A card counts 1, and a slice its fraction of the card.
                properties:
                  evictOverLimit:
                    description: "Evicts running work that is above a lowered `limit`. Default: false, and it runs to its end."
                    type: boolean
                  guaranteed:
                    description: "GPUs guaranteed in the default pool: the GPU nodes that no GpuPool selects. Default: 0."
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    type: integer
                  hoursPerMonth:
                    description: "The GPU-hours that it may use in a calendar month in UTC, sub-tenants included. Default: no budget."
                    format: double
                    maximum: 1000000000.0
                    minimum: 0.0
                    nullable: true
                    type: number
                  lendingLimit:
                    description: "The most of `guaranteed` that others may borrow. The rest stays idle for it. Default: all."
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  limit:
                    description: "A hard cap over all pools, sub-tenants included. Default: none."
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxPerNode:
                    description: "The most GPUs that it may hold on one node. Default: no cap."
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxPerUser:
                    description: "The most GPUs that one person's work may hold, sub-tenants included. Default: no cap."
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  pools:
                    additionalProperties:
                      properties:
                        guaranteed:
                          description: "GPUs guaranteed in this pool. Default: 0."
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          type: integer
                        lendingLimit:
                          description: "The most of this guarantee that others may borrow. Default: all."
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        limit:
                          description: "A hard cap in this pool. Default: none."
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: guaranteed is above limit; lower it or raise limit
                        rule: "!has(self.guaranteed) || !has(self.limit) || self.guaranteed <= self.limit"
                    description: Its budget in each named GpuPool.
                    maxProperties: 100
                    type: object
                  weight:
                    description: "Its share of idle GPUs, against its siblings' weights. With 0 it gets only what nobody else wants. Default: 1."
                    format: uint32
                    maximum: 100000000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  whenFull:
                    description: "What happens to a workload that does not fit under `limit`: `queue` (the default) lets it wait, `refuse` answers 403."
                    enum:
                    - queue
                    - refuse
                    - null
                    nullable: true
                    type: string
                  whenSpent:
                    description: "What new work does once those are spent: `borrow` or `wait`. Running work goes on. Default: its parent's, or `borrow`."
                    enum:
                    - borrow
                    - wait
                    - null
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: guaranteed is above limit; lower it or raise limit
                  rule: "!has(self.guaranteed) || !has(self.limit) || self.guaranteed <= self.limit"
              hold:
                description: "Keeps all its waiting work waiting, and that of its sub-tenants. What runs goes on. Default: false."
                type: boolean
              isolation:
                description: "How it is kept apart. `virtualCluster` adds an API server of its own, and `cluster` gives it its `clusters` for itself. Default: `namespace`."
                enum:
                - namespace
                - virtualCluster
                - cluster
                - null
                nullable: true
                type: string
              maxGracePeriodSeconds:
                description: "Longer grace periods are cut to this. Default: 600."
                format: uint32
                maximum: 604800.0
                minimum: 0.0
                nullable: true
                type: integer
              maxIdleSeconds:
                description: "How long a GPU pod of each class may leave its GPUs idle, as the agent measures it. Default: no end."
                properties:
                  batch-inference:
                    description: For batch inference.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  interactive:
                    description: For interactive work.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  real-time:
                    description: For real-time work.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  training:
                    description: For training.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              maxRunSeconds:
                description: "The longest that a GPU pod of each class may run, from its release. Default: no end."
                properties:
                  batch-inference:
                    description: For batch inference.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  interactive:
                    description: For interactive work.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  real-time:
                    description: For real-time work.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  training:
                    description: For training.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              members:
                description: Who may use the tenant.
                items:
                  description: One user, group or service account.
                  properties:
                    group:
                      description: A group name, as the API server sees it.
                      maxLength: 512
                      minLength: 1
                      nullable: true
                      type: string
                    role:
                      description: "Default: `editor`."
                      enum:
                      - owner
                      - editor
                      - viewer
                      - null
                      nullable: true
                      type: string
                    serviceAccount:
                      description: A service account, as `NAMESPACE/NAME`.
                      maxLength: 317
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    user:
                      description: A user name, as the API server sees it.
                      maxLength: 512
                      minLength: 1
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: name exactly one of user, group and serviceAccount
                    rule: "[has(self.user), has(self.group), has(self.serviceAccount)].exists_one(x, x)"
                maxItems: 1000
                type: array
              mesh:
                description: The service mesh whose mutual TLS and authorization are added to the network wall.
                enum:
                - istio
                - linkerd
                - null
                nullable: true
                type: string
              mode:
                description: "`audit` reports what it would do, and refuses, changes and gates nothing. Default: `enforce`."
                enum:
                - enforce
                - audit
                - null
                nullable: true
                type: string
              namespaceMetadata:
                description: Labels and annotations for its namespaces.
                properties:
                  annotations:
                    additionalProperties:
                      maxLength: 262144
                      type: string
                    description: Annotations.
                    maxProperties: 100000
                    type: object
                  labels:
                    additionalProperties:
                      maxLength: 262144
                      type: string
                    description: "Labels, such as `environment: production`."
                    maxProperties: 100000
                    type: object
                type: object
              namespaces:
                description: "The namespaces that it owns, new or existing. Default: `tenant-NAME`."
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 250
                nullable: true
                type: array
              network:
                description: Traffic allowed besides its own, DNS, the API server and the platform's.
                properties:
                  bandwidth:
                    description: Caps each pod's traffic, where the CNI has a bandwidth plugin.
                    properties:
                      egress:
                        description: Bits a second, such as `10G`.
                        maxLength: 262144
                        maximum: 9.2e+18
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                      ingress:
                        description: Bits a second, such as `10G`.
                        maxLength: 262144
                        maximum: 9.2e+18
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                    type: object
                  egress:
                    description: Where the tenant's pods may connect to.
                    items:
                      description: One namespace, tenant or address range.
                      properties:
                        cidr:
                          description: An address range, such as `10.20.0.0/16`.
                          maxLength: 49
                          nullable: true
                          type: string
                        namespace:
                          description: All pods of this namespace.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        ports:
                          description: "Only these ports, over TCP and UDP. Default: all."
                          items:
                            format: uint16
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          maxItems: 100
                          type: array
                        tenant:
                          description: All pods of this tenant, which has to allow the other end.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: name exactly one of namespace, tenant and cidr
                        rule: "[has(self.__namespace__), has(self.tenant), has(self.cidr)].exists_one(x, x)"
                      - message: write an address range such as 10.20.0.0/16
                        rule: "!has(self.cidr) || isCIDR(self.cidr)"
                    maxItems: 200
                    nullable: true
                    type: array
                  ingress:
                    description: Who may connect to the tenant's pods.
                    items:
                      description: One namespace, tenant or address range.
                      properties:
                        cidr:
                          description: An address range, such as `10.20.0.0/16`.
                          maxLength: 49
                          nullable: true
                          type: string
                        namespace:
                          description: All pods of this namespace.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        ports:
                          description: "Only these ports, over TCP and UDP. Default: all."
                          items:
                            format: uint16
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          maxItems: 100
                          type: array
                        tenant:
                          description: All pods of this tenant, which has to allow the other end.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: name exactly one of namespace, tenant and cidr
                        rule: "[has(self.__namespace__), has(self.tenant), has(self.cidr)].exists_one(x, x)"
                      - message: write an address range such as 10.20.0.0/16
                        rule: "!has(self.cidr) || isCIDR(self.cidr)"
                    maxItems: 200
                    nullable: true
                    type: array
                  internet:
                    description: "Lets its pods connect to public addresses: never to private or link-local ones. Default: false."
                    nullable: true
                    type: boolean
                type: object
              parent:
                description: A tenant whose members this one adds to, and whose budget and rules it can only narrow.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              podSecurity:
                description: "The Pod Security level that is enforced. Default: `baseline`."
                enum:
                - baseline
                - restricted
                - null
                nullable: true
                type: string
              protectInteractive:
                description: "Keeps its interactive work from being evicted for its own higher classes. Default: false."
                nullable: true
                type: boolean
              quota:
                description: Limits on everything but GPUs and volumes. Unset ones are unlimited.
                properties:
                  cpu:
                    description: CPU that its pods may request, over all its namespaces and sub-tenants.
                    maxLength: 262144
                    maximum: 9.2e+18
                    minimum: 0.0
                    nullable: true
                    pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                  ephemeralStorage:
                    description: Ephemeral storage that its pods may request, in each namespace.
                    maxLength: 262144
                    maximum: 9.2e+18
                    minimum: 0.0
                    nullable: true
                    pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                  memory:
                    description: Memory that its pods may request, over all its namespaces and sub-tenants.
                    maxLength: 262144
                    maximum: 9.2e+18
                    minimum: 0.0
                    nullable: true
                    pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                  objects:
                    additionalProperties:
                      format: uint64
                      maximum: 9.2e+18
                      minimum: 0.0
                      type: integer
                    description: "The most objects of a resource in each namespace, such as `services: 20` or `jobs.batch: 500`."
                    maxProperties: 100000
                    type: object
                  waitingPods:
                    description: "While this many of its pods wait in the queue, new work is refused. Default: 10000."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              registries:
                description: "Where images may come from, such as `nvcr.io` or `ghcr.io/acme`. Default: anywhere."
                items:
                  maxLength: 262144
                  minLength: 1
                  type: string
                maxItems: 100
                nullable: true
                type: array
              requireGpuMemory:
                description: "Refuses a GPU pod without the annotation `sublet.dev/gpu-memory`. Default: false."
                nullable: true
                type: boolean
              runtimeClasses:
                description: "The runtime classes that pods may name. Default: any."
                items:
                  maxLength: 262144
                  type: string
                maxItems: 100
                nullable: true
                type: array
              share:
                description: "Set on a member cluster: the Tenant that says what a hub may use. That names itself, and the hub's are below it."
                maxLength: 56
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              storage:
                description: The volumes that it may claim.
                properties:
                  classes:
                    additionalProperties:
                      properties:
                        limit:
                          description: "The most that each namespace may claim of this class. Default: no limit."
                          maxLength: 262144
                          maximum: 9.2e+18
                          minimum: 0.0
                          nullable: true
                          pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                          x-kubernetes-int-or-string: true
                      type: object
                    description: "The storage classes allowed, by name. Default: all, without a limit."
                    maxProperties: 100000
                    nullable: true
                    type: object
                type: object
              takesOverFrom:
                description: Other tenants whose namespaces and virtual cluster it may take over once they have let go, even if they are deleted or have other members.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 4500
                type: array
              virtualCluster:
                description: "For `isolation: virtualCluster`."
                properties:
                  host:
                    description: "The DNS name or IPv4 address at which members reach ports 443 and 8443 of its Service. Default: the Service's name."
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-zA-Z0-9]([-a-zA-Z0-9.]*[a-zA-Z0-9])?$
                    type: string
                  maxNamespaces:
                    description: "How many host namespaces it may have. `default` and `kube-system` take two. Default: 20."
                    format: uint32
                    maximum: 200.0
                    minimum: 2.0
                    nullable: true
                    type: integer
                type: object
              walls:
                description: Overrides `mode` for single walls. `external` leaves a wall to another tool.
                properties:
                  access:
                    description: Members' roles, and the tenant's share of the API server.
                    enum:
                    - external
                    - audit
                    - enforce
                    - null
                    nullable: true
                    type: string
                  compute:
                    description: "`quota`, `containers`, and the rules that keep pods from harming their neighbours."
                    enum:
                    - external
                    - audit
                    - enforce
                    - null
                    nullable: true
                    type: string
                  gpus:
                    description: Workload classes, hardware, the queue, and the ways to a GPU that was not asked for.
                    enum:
                    - external
                    - audit
                    - enforce
                    - null
                    nullable: true
                    type: string
                  network:
                    description: Network and mesh policies, Service types and bandwidth.
                    enum:
                    - external
                    - audit
                    - enforce
                    - null
                    nullable: true
                    type: string
                  podSecurity:
                    description: Pod Security, registries and runtime classes.
                    enum:
                    - external
                    - audit
                    - enforce
                    - null
                    nullable: true
                    type: string
                  storage:
                    description: Storage classes, their budgets, and volumes that other tenants have used.
                    enum:
                    - external
                    - audit
                    - enforce
                    - null
                    nullable: true
                    type: string
                type: object
            type: object
          status:
            nullable: true
            properties:
              audit:
                description: The requests that walls in `audit` would have refused.
                properties:
                  byCode:
                    additionalProperties:
                      format: uint64
                      maximum: 9.2e+18
                      minimum: 0.0
                      type: integer
                    default: {}
                    description: How many of them broke each rule.
                    maxProperties: 100000
                    type: object
                  warnings:
                    default: 0
                    description: How many there have been, dry runs aside.
                    format: uint64
                    maximum: 9.2e+18
                    minimum: 0.0
                    type: integer
                type: object
              clusters:
                description: How it stands in each of its `clusters`.
                items:
                  description: How a tenant stands in one member cluster.
                  properties:
                    gpus:
                      default: 0.0
                      description: The GPUs that it holds there.
                      format: double
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      type: number
                    guaranteed:
                      default: 0
                      description: Its guarantees there, as far as the member grants them.
                      format: uint32
                      maximum: 4294967295.0
                      minimum: 0.0
                      type: integer
                    limit:
                      description: The most GPUs that it may hold there.
                      format: uint32
                      maximum: 4294967295.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    message:
                      default: ""
                      description: The same, as a sentence.
                      maxLength: 262144
                      type: string
                    name:
                      default: ""
                      description: The name of the MemberCluster.
                      maxLength: 262144
                      type: string
                    observedGeneration:
                      description: The generation of the Tenant that this speaks of.
                      format: int64
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      nullable: true
                      type: integer
                    ready:
                      default: false
                      description: Whether its work can be sent there.
                      type: boolean
                    reason:
                      default: ""
                      description: A stable code for why, or why not.
                      maxLength: 262144
                      type: string
                    waitingGpus:
                      default: 0.0
                      description: The GPUs that its waiting pods there ask for.
                      format: double
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      type: number
                  type: object
                maxItems: 100000
                type: array
              conditions:
                description: "`Ready` says whether the spec is in force. `Narrowed` lists what the parent cuts back,\n`Propagated` is false where a copy from the parent is blocked, `Bypassed` shows the switch, and `InDoubt` says that\nits virtual cluster does not know all of its work on the host."
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      maxLength: 262144
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      maxLength: 262144
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      maxLength: 262144
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      maxLength: 262144
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 262144
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 100000
                type: array
              inForce:
                description: The last good spec, with inherited rules filled in. Admission and the queue follow this.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              observedGeneration:
                description: The generation that the conditions speak of.
                format: int64
                maximum: 9.2e+18
                minimum: -9.2e+18
                nullable: true
                type: integer
              offer:
                description: "For a hub's share: the hardware and the room in it, and how the hub's tenants stand."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              usage:
                default:
                  borrowed: 0.0
                  budgets: []
                  gpus: 0.0
                  guaranteed: 0
                  kept: 0.0
                  lent: 0.0
                  next: []
                  overLimit: 0.0
                  pools: []
                  reservations: []
                  waitingGpus: 0.0
                  waitingPods: 0
                description: What the tenant holds and waits for, a few seconds late at most.
                properties:
                  borrowed:
                    default: 0.0
                    description: The part of those that is beyond its guarantee in their pool.
                    format: double
                    maximum: 9.2e+18
                    minimum: -9.2e+18
                    type: number
                  budgets:
                    default: []
                    description: Its own budget of GPU-hours, and those of its ancestors.
                    items:
                      properties:
                        hoursPerMonth:
                          default: 0.0
                          description: Its `gpus.hoursPerMonth`.
                          format: double
                          maximum: 9.2e+18
                          minimum: -9.2e+18
                          type: number
                        leftHours:
                          default: 0.0
                          description: The rest.
                          format: double
                          maximum: 9.2e+18
                          minimum: -9.2e+18
                          type: number
                        tenant:
                          default: ""
                          description: The tenant that has the budget.
                          maxLength: 262144
                          type: string
                        usedHours:
                          default: 0.0
                          description: The GPU-hours that it has used in this month, with its sub-tenants.
                          format: double
                          maximum: 9.2e+18
                          minimum: -9.2e+18
                          type: number
                        whenSpent:
                          default: borrow
                          description: What new work does once nothing is left.
                          enum:
                          - borrow
                          - wait
                          type: string
                      type: object
                    maxItems: 100000
                    type: array
                  gpus:
                    default: 0.0
                    description: GPUs held by its pods and its sub-tenants' pods, from their release until they end.
                    format: double
                    maximum: 9.2e+18
                    minimum: -9.2e+18
                    type: number
                  guaranteed:
                    default: 0
                    description: Its guarantees in all pools.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 0.0
                    type: integer
                  kept:
                    default: 0.0
                    description: The GPUs that are kept for its retries and later stages, beside those that it holds.
                    format: double
                    maximum: 9.2e+18
                    minimum: -9.2e+18
                    type: number
                  lent:
                    default: 0.0
                    description: The part of its guarantee that others use.
                    format: double
                    maximum: 9.2e+18
                    minimum: -9.2e+18
                    type: number
                  next:
                    default: []
                    description: The first few of those, with their reasons.
                    items:
                      properties:
                        message:
                          description: The same, as a sentence.
                          maxLength: 262144
                          type: string
                        name:
                          description: The pod's name.
                          maxLength: 262144
                          type: string
                        namespace:
                          description: The pod's namespace.
                          maxLength: 262144
                          type: string
                        reason:
                          description: A stable code for why it waits.
                          maxLength: 262144
                          type: string
                      required:
                      - message
                      - name
                      - namespace
                      - reason
                      type: object
                    maxItems: 100000
                    type: array
                  overLimit:
                    default: 0.0
                    description: What it holds above a `limit` that was lowered.
                    format: double
                    maximum: 9.2e+18
                    minimum: -9.2e+18
                    type: number
                  pools:
                    default: []
                    description: The pools in which it has a guarantee, GPUs or waiting work.
                    items:
                      properties:
                        borrowed:
                          default: 0.0
                          description: The part of those that is beyond the guarantee.
                          format: double
                          maximum: 9.2e+18
                          minimum: -9.2e+18
                          type: number
                        free:
                          description: The pool's free GPUs, while the tenant's work waits.
                          format: double
                          maximum: 9.2e+18
                          minimum: -9.2e+18
                          nullable: true
                          type: number
                        gpus:
                          default: 0.0
                          description: The GPUs that it holds there.
                          format: double
                          maximum: 9.2e+18
                          minimum: -9.2e+18
                          type: number
                        guaranteed:
                          default: 0
                          description: The tenant's guarantee there.
                          format: uint32
                          maximum: 4294967295.0
                          minimum: 0.0
                          type: integer
                        largestBlock:
                          description: The GPUs of its largest block. A larger pod is promised nothing.
                          format: uint32
                          maximum: 4294967295.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        largestOnOneNode:
                          description: The most of those on one node.
                          format: double
                          maximum: 9.2e+18
                          minimum: -9.2e+18
                          nullable: true
                          type: number
                        lent:
                          default: 0.0
                          description: The part of the guarantee that others use.
                          format: double
                          maximum: 9.2e+18
                          minimum: -9.2e+18
                          type: number
                        name:
                          default: ""
                          description: The pool's name.
                          maxLength: 262144
                          type: string
                        shortage:
                          description: Why it cannot count on all of the guarantee.
                          nullable: true
                          properties:
                            fix:
                              description: What an admin can do about it.
                              maxLength: 262144
                              type: string
                            message:
                              description: The same, as a sentence.
                              maxLength: 262144
                              type: string
                            reason:
                              description: "`PoolTooSmall`, `BlockTaken` or `Separation`."
                              maxLength: 262144
                              type: string
                          required:
                          - fix
                          - message
                          - reason
                          type: object
                      type: object
                    maxItems: 100000
                    type: array
                  reservations:
                    default: []
                    description: The reservations that raise or lower its guarantee, now or later.
                    items:
                      description: What a GpuReservation does to one tenant. It names no other tenant, since members read it.
                      properties:
                        end:
                          default: "1970-01-01T00:00:00Z"
                          description: Until this time.
                          maxLength: 262144
                          type: string
                        gpus:
                          default: 0
                          description: So many GPUs are added to the guarantee. It is below 0 if the tenant gives them.
                          format: int64
                          maximum: 9.2e+18
                          minimum: -9.2e+18
                          type: integer
                        name:
                          default: ""
                          description: The reservation's name.
                          maxLength: 262144
                          type: string
                        ownGpus:
                          default: 0
                          description: The same for the tenant's own pods alone, without its sub-tenants.
                          format: int64
                          maximum: 9.2e+18
                          minimum: -9.2e+18
                          type: integer
                        pool:
                          default: ""
                          description: The pool.
                          maxLength: 262144
                          type: string
                        start:
                          default: "1970-01-01T00:00:00Z"
                          description: From this time.
                          maxLength: 262144
                          type: string
                      type: object
                    maxItems: 100000
                    type: array
                  waitingGpus:
                    default: 0.0
                    description: The GPUs that its own waiting pods ask for.
                    format: double
                    maximum: 9.2e+18
                    minimum: -9.2e+18
                    type: number
                  waitingPods:
                    default: 0
                    description: How many of its own pods wait in the queue.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 0.0
                    type: integer
                type: object
            type: object
        required:
        - spec
        title: Tenant
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: gpupools.sublet.dev
spec:
  group: sublet.dev
  names:
    categories:
    - sublet
    kind: GpuPool
    plural: gpupools
    singular: gpupool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.gpus
      name: GPUs
      type: number
    - jsonPath: .spec.tenants
      name: Tenants
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A set of GPU nodes, and who may use them.
        properties:
          metadata:
            properties:
              name:
                maxLength: 56
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
            type: object
          spec:
            description: A set of GPU nodes, and who may use them.
            properties:
              classes:
                description: "The workload classes that may run on it. Default: all."
                items:
                  description: What a GPU pod is for. It decides the pod's priority.
                  enum:
                  - real-time
                  - training
                  - batch-inference
                  - interactive
                  type: string
                maxItems: 4
                nullable: true
                type: array
              cpuPods:
                description: Whether pods without GPUs `avoid` its nodes (the default) or are kept off them by `forbid`.
                enum:
                - avoid
                - forbid
                - null
                nullable: true
                type: string
              elastic:
                description: "An autoscaler adds nodes to it, for work that finds no room. `{}` says just that. Default: found from its nodes."
                nullable: true
                properties:
                  allocatable:
                    additionalProperties:
                      maxLength: 262144
                      maximum: 9.2e+18
                      minimum: 0.0
                      pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                      x-kubernetes-int-or-string: true
                    description: "What that node offers, such as `{cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}`. Default: learnt from the pool's nodes."
                    maxProperties: 100000
                    type: object
                  borrowersBuy:
                    description: "Whether work beyond its tenant's guarantee has nodes added too. Default: only if `allocatable` is set."
                    nullable: true
                    type: boolean
                  labels:
                    additionalProperties:
                      maxLength: 262144
                      type: string
                    description: The labels of the node that is added, such as `nvidia.com/gpu.product`, besides those in `nodeSelector.matchLabels`.
                    maxProperties: 100000
                    type: object
                  maxNodes:
                    description: "No node is asked for once the pool has so many. Default: no end."
                    format: uint32
                    maximum: 100000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              evictRunningWork:
                description: "Lets its tenants reclaim the guaranteed work that others ran on its nodes before the pool took them.\nDefault: false, and that work runs to its end."
                type: boolean
              migOnDemand:
                description: Lets waiting work have idle nodes cut into MIG slices, through NVIDIA's mig-manager. `{}` turns it on.
                nullable: true
                properties:
                  holdSeconds:
                    description: "How long a node keeps a layout at least, and how long it stays idle before it is turned back. Default: 300."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  layouts:
                    additionalProperties:
                      additionalProperties:
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 0.0
                        type: integer
                      maxProperties: 100000
                      type: object
                    description: "The entries of mig-manager's configuration that may be used, each with the slices of one card,\nsuch as `all-balanced: {1g.10gb: 2, 2g.20gb: 1, 3g.40gb: 1}`. Default: those that NVIDIA ships."
                    maxProperties: 100000
                    nullable: true
                    type: object
                  maxNodes:
                    description: "The most nodes that are cut at one time. Default: all."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  timeoutSeconds:
                    description: "A change that takes longer has failed. Default: 900."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              minRunSeconds:
                description: "No work is evicted to make room before it has run this long. Default: 60."
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                nullable: true
                type: integer
              mixRealTimeAndTraining:
                description: "Whether real-time and training pods may share a node. Default: only where a guarantee cannot be kept otherwise."
                nullable: true
                type: boolean
              nodeSelector:
                description: Selects its nodes, by `matchLabels` and `matchExpressions`.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          maxLength: 262144
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 262144
                            type: string
                          maxItems: 100000
                          minItems: 1
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: use In or NotIn with values, or Exists or DoesNotExist without
                        rule: has(self.values) == (self.operator in ['In', 'NotIn'])
                    maxItems: 100
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 262144
                      type: string
                    maxProperties: 100000
                    type: object
                type: object
              realTimeHeadroom:
                description: "Idle GPUs that are not lent, so that real-time work starts at once. Default: 0."
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              tenants:
                description: "Dedicates the pool to these tenants and their sub-tenants. Default: shared by all."
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 1000
                nullable: true
                type: array
            required:
            - nodeSelector
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                description: "`Ready` is false while the pool is invalid or unreadable, or selects a node that another pool holds.\n`MigOnDemand` says which nodes are cut, and is false after a change has failed."
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      maxLength: 262144
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      maxLength: 262144
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      maxLength: 262144
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      maxLength: 262144
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 262144
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 100000
                type: array
              gpus:
                default: 0.0
                description: The cards on them.
                format: double
                maximum: 9.2e+18
                minimum: -9.2e+18
                type: number
              nodes:
                default: 0
                description: The GPU nodes in it.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: GpuPool
        type: object
        x-kubernetes-validations:
        - message: the name default stands for the nodes that no pool selects; choose another
          rule: self.metadata.name != 'default'
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: memberclusters.sublet.dev
spec:
  group: sublet.dev
  names:
    categories:
    - sublet
    kind: MemberCluster
    plural: memberclusters
    singular: membercluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: State
      type: string
    - jsonPath: .status.limit
      name: Limit
      type: integer
    - jsonPath: .status.usedGpus
      name: Used
      type: number
    - jsonPath: .status.freeGpus
      name: Free
      type: number
    - jsonPath: .status.largestFreeNode
      name: Largest-Free-Node
      type: number
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Another cluster that this one may send work to. `sublet fleet join` makes it. Work selects it by its labels.
        properties:
          metadata:
            properties:
              name:
                maxLength: 56
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
            type: object
          spec:
            description: Another cluster that this one, its hub, may send work to.
            properties:
              dedicatedTo:
                description: "The one tenant, of `isolation: cluster`, that it is given to. Default: any tenant that lists it."
                maxLength: 56
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              drain:
                description: "Sends it no new work, and moves Deployments and waiting Jobs to where they can go. Default: false."
                type: boolean
              virtualNode:
                description: "Shows it as a tainted Node, so that plain pods can run in it. Default: false."
                type: boolean
            type: object
          status:
            description: The figures cover the pools that the hub may use, and stay as they were while the member is unreachable.
            nullable: true
            properties:
              cards:
                additionalProperties:
                  format: double
                  maximum: 9.2e+18
                  minimum: -9.2e+18
                  type: number
                default: {}
                description: Its cards, by model.
                maxProperties: 100000
                type: object
              conditions:
                default: []
                description: "`Ready` is `Unknown` while the hub cannot tell what the member does. `InDoubt` is there while `inDoubt` is."
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      maxLength: 262144
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      maxLength: 262144
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      maxLength: 262144
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      maxLength: 262144
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 262144
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 100000
                type: array
              freeGpus:
                default: 0.0
                description: The GPUs that nobody holds.
                format: double
                maximum: 9.2e+18
                minimum: -9.2e+18
                type: number
              guaranteed:
                default: 0
                description: How many of those it guarantees.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              hardware:
                default:
                  shapes: []
                description: Its kinds of node, which admission judges work against.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              inDoubt:
                additionalProperties:
                  properties:
                    count:
                      description: How many there are.
                      format: uint32
                      maximum: 4294967295.0
                      minimum: 0.0
                      type: integer
                    objects:
                      description: The first few, each as `KIND NAME`.
                      items:
                        maxLength: 262144
                        type: string
                      maxItems: 100000
                      type: array
                    until:
                      description: None of them was made later than this.
                      format: date-time
                      maxLength: 262144
                      type: string
                  required:
                  - count
                  - objects
                  - until
                  type: object
                description: "For each namespace: the copies that have no original, where nothing says that it was deleted. They go on running."
                maxProperties: 100000
                type: object
              knownUntil:
                additionalProperties:
                  description: Time is a wrapper around time.Time which supports correct marshaling to YAML and JSON.  Wrappers are provided for many of the factory methods that the time package offers.
                  format: date-time
                  maxLength: 262144
                  type: string
                description: "For each namespace: the hub has known the original of every copy that was made there up to this time."
                maxProperties: 100000
                type: object
              largestFreeNode:
                default: 0.0
                description: The most of those that one node has.
                format: double
                maximum: 9.2e+18
                minimum: -9.2e+18
                type: number
              limit:
                description: The most GPUs that the member lets the hub's tenants hold.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                nullable: true
                type: integer
              usedGpus:
                default: 0.0
                description: How many they hold.
                format: double
                maximum: 9.2e+18
                minimum: -9.2e+18
                type: number
              waitingGpus:
                default: 0.0
                description: How many their waiting pods ask for.
                format: double
                maximum: 9.2e+18
                minimum: -9.2e+18
                type: number
            type: object
        required:
        - spec
        title: MemberCluster
        type: object
        x-kubernetes-validations:
        - message: this name stands for the hub itself
          rule: self.metadata.name != 'hub'
        - message: dedicatedTo cannot change; run sublet fleet leave, and join again
          rule: "!has(oldSelf.spec.dedicatedTo) || has(self.spec.dedicatedTo) && self.spec.dedicatedTo == oldSelf.spec.dedicatedTo"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: settings.sublet.dev
spec:
  group: sublet.dev
  names:
    categories:
    - sublet
    kind: Settings
    plural: settings
    singular: settings
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What holds for every tenant. Optional; there is at most one, named `default`.
        properties:
          metadata:
            properties:
              name:
                enum:
                - default
                type: string
            type: object
          spec:
            description: What holds for every tenant.
            properties:
              accelerators:
                additionalProperties:
                  properties:
                    perCard:
                      description: How many of it count as one GPU. 0 says that it is no accelerator, and is not counted.
                      format: uint32
                      maximum: 1000000.0
                      minimum: 0.0
                      type: integer
                  required:
                  - perCard
                  type: object
                description: "How to count other resources, and other DRA drivers and their classes, such as `amd.com/gpu: {perCard: 1}`."
                maxProperties: 100000
                type: object
              cards:
                additionalProperties:
                  properties:
                    bandwidth:
                      description: Its memory bandwidth in GB/s.
                      format: uint32
                      maximum: 1000000.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    memory:
                      description: Its memory, for nodes whose labels do not say.
                      maxLength: 262144
                      maximum: 9.2e+18
                      minimum: 0.0
                      nullable: true
                      pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                      x-kubernetes-int-or-string: true
                    nvlink:
                      description: "Which of a node's cards are joined by NVLink: `all`, `some` or `none`."
                      enum:
                      - none
                      - some
                      - all
                      - null
                      nullable: true
                      type: string
                  type: object
                description: More cards, or corrections, by the product name in the node label `nvidia.com/gpu.product`.
                maxProperties: 100000
                type: object
              defaultPool:
                description: For the GPU nodes that no GpuPool selects.
                properties:
                  minRunSeconds:
                    description: "No work is evicted to make room before it has run this long. Default: 60."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  mixRealTimeAndTraining:
                    description: "Whether real-time and training pods may share a node. Default: only where a guarantee cannot be kept otherwise."
                    nullable: true
                    type: boolean
                  realTimeHeadroom:
                    description: "Idle GPUs that are not lent, so that real-time work starts at once. Default: 0."
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    type: integer
                type: object
              exemptions:
                description: Admission rules that are waived, each for some namespaces or service accounts.
                items:
                  properties:
                    codes:
                      description: The codes of the rules.
                      items:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      maxItems: 100
                      minItems: 1
                      type: array
                    namespaces:
                      description: Waives them for everything in these namespaces.
                      items:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      maxItems: 200
                      type: array
                    serviceAccounts:
                      description: "Waives them for the pods that run as these, and for the other objects that these write in\ntheir own namespace. Each is `NAMESPACE/NAME`."
                      items:
                        maxLength: 317
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      maxItems: 200
                      type: array
                  required:
                  - codes
                  type: object
                maxItems: 500
                type: array
              fleet:
                description: When work moves between member clusters.
                properties:
                  failoverAfterSeconds:
                    description: "How long a member has to be unreachable before work that allows it is sent elsewhere. Default: 300."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  moveAfterSeconds:
                    description: "How long work waits in one member before it moves to another that has room. Default: 300."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              meshNamespace:
                description: "The namespace of the service mesh's control plane. Default: `istio-system` or `linkerd`."
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              network:
                description: More traffic that every tenant is allowed.
                properties:
                  egress:
                    description: Where every tenant's pods may connect to, such as the cloud's identity endpoint.
                    items:
                      description: One namespace, tenant or address range.
                      properties:
                        cidr:
                          description: An address range, such as `10.20.0.0/16`.
                          maxLength: 49
                          nullable: true
                          type: string
                        namespace:
                          description: All pods of this namespace.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        ports:
                          description: "Only these ports, over TCP and UDP. Default: all."
                          items:
                            format: uint16
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          maxItems: 100
                          type: array
                        tenant:
                          description: All pods of this tenant, which has to allow the other end.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: name exactly one of namespace, tenant and cidr
                        rule: "[has(self.__namespace__), has(self.tenant), has(self.cidr)].exists_one(x, x)"
                      - message: write an address range such as 10.20.0.0/16
                        rule: "!has(self.cidr) || isCIDR(self.cidr)"
                    maxItems: 200
                    type: array
                  ingress:
                    description: Who may connect to every tenant's pods, such as a load balancer's range.
                    items:
                      description: One namespace, tenant or address range.
                      properties:
                        cidr:
                          description: An address range, such as `10.20.0.0/16`.
                          maxLength: 49
                          nullable: true
                          type: string
                        namespace:
                          description: All pods of this namespace.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        ports:
                          description: "Only these ports, over TCP and UDP. Default: all."
                          items:
                            format: uint16
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          maxItems: 100
                          type: array
                        tenant:
                          description: All pods of this tenant, which has to allow the other end.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: name exactly one of namespace, tenant and cidr
                        rule: "[has(self.__namespace__), has(self.tenant), has(self.cidr)].exists_one(x, x)"
                      - message: write an address range such as 10.20.0.0/16
                        rule: "!has(self.cidr) || isCIDR(self.cidr)"
                    maxItems: 200
                    type: array
                  privateCidrs:
                    description: Public ranges that are yours, such as IPv6 pod networks. `internet` leaves them out too.
                    items:
                      maxLength: 49
                      type: string
                    maxItems: 200
                    type: array
                    x-kubernetes-validations:
                    - message: write an address range such as 10.20.0.0/16
                      rule: self.all(range, isCIDR(range))
                type: object
              platform:
                description: "Default: `openshift` where its security context constraints exist, otherwise `kubernetes`."
                enum:
                - kubernetes
                - openshift
                - null
                nullable: true
                type: string
              platformNamespaces:
                description: "Namespaces of operators, ingress and monitoring. They may reach every tenant and be reached\nby it, and no tenant may own them."
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 200
                type: array
              queue:
                description: The queue's times, and the switch that pauses evictions.
                properties:
                  bindTimeoutSeconds:
                    description: "How long the scheduler may find no place for a pinned pod before it is evicted. Default: 60."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  disruptionBudgetSeconds:
                    description: "How long a disruption budget may delay an eviction. Default: 300."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  gpuMemoryGraceSeconds:
                    description: "How long a pod may stay above its `gpu-memory` on a shared card before it is evicted. Default: 60."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  halfLifeSeconds:
                    description: "After this long, past borrowing counts half against a tenant's share. 0 forgets it. Default: 3600."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  holdRoomAfterSeconds:
                    description: "Once work has waited this long, room is held for it. Default: 600."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  pauseEvictions:
                    description: "Stops every eviction, for whatever reason. Default: false."
                    type: boolean
                  readyTimeoutSeconds:
                    description: "How long a pod may take to start, and a gang to become whole. Default: 1800."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  rebalanceAfterSeconds:
                    description: "After this long, borrowed work can be evicted for a tenant below its fair share. 0 turns that off. Default: 3600."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  replacementSeconds:
                    description: "How long a lost pod's place is kept, and a rollout may keep its tenant above the guarantee. Default: 900."
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              tenantDefaults:
                description: Values for the fields that a tenant without a parent leaves unset.
                properties:
                  allow:
                    description: What it is granted beyond the defaults.
                    properties:
                      externalIPs:
                        description: Services with external IPs, which can intercept other tenants' traffic to those addresses.
                        nullable: true
                        type: boolean
                      gpuDirect:
                        description: GKE's device annotation on pods with GPUs, for GPUDirect. Such pods can reach any device of their node.
                        nullable: true
                        type: boolean
                      hostNetwork:
                        description: The host's network and ports. Such pods are outside the network wall.
                        nullable: true
                        type: boolean
                      hostPaths:
                        description: Host paths, and those below them. Whatever is there is shared with the node and its other pods.
                        items:
                          maxLength: 262144
                          type: string
                        maxItems: 100
                        nullable: true
                        type: array
                      ipcLock:
                        description: The capability IPC_LOCK, for RDMA. Pods can then pin memory, up to their limit.
                        nullable: true
                        type: boolean
                      loadBalancers:
                        description: Services of type LoadBalancer, which may cost money and face the internet.
                        nullable: true
                        type: boolean
                      meshOptOut:
                        description: Pods that leave the tenant's mesh, and with it mutual TLS.
                        nullable: true
                        type: boolean
                      nodePorts:
                        description: Services of type NodePort, which take a port on every node.
                        nullable: true
                        type: boolean
                      rawIo:
                        description: The capabilities SYS_RAWIO and NET_RAW, which KServe's multi-node presets add. Pods can then forge packets.
                        nullable: true
                        type: boolean
                      schedulers:
                        description: Other schedulers, by name. The queue still gates and pins their GPU pods.
                        items:
                          maxLength: 262144
                          type: string
                        maxItems: 100
                        nullable: true
                        type: array
                    type: object
                  classes:
                    description: "The workload classes allowed. Default: all but `real-time`."
                    items:
                      description: What a GPU pod is for. It decides the pod's priority.
                      enum:
                      - real-time
                      - training
                      - batch-inference
                      - interactive
                      type: string
                    maxItems: 4
                    nullable: true
                    type: array
                  containers:
                    description: Bounds and defaults for one container.
                    properties:
                      defaultRequest:
                        description: The request of a container that states none. Under a quota, the default is 100m and 128Mi.
                        properties:
                          cpu:
                            description: CPUs, such as `8` or `500m`.
                            maxLength: 262144
                            maximum: 9.2e+18
                            minimum: 0.0
                            nullable: true
                            pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                            x-kubernetes-int-or-string: true
                          memory:
                            description: Memory, such as `64Gi`.
                            maxLength: 262144
                            maximum: 9.2e+18
                            minimum: 0.0
                            nullable: true
                            pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                            x-kubernetes-int-or-string: true
                        type: object
                      max:
                        description: The most that a container may request or use. It is the limit of one that states none.
                        properties:
                          cpu:
                            description: CPUs, such as `8` or `500m`.
                            maxLength: 262144
                            maximum: 9.2e+18
                            minimum: 0.0
                            nullable: true
                            pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                            x-kubernetes-int-or-string: true
                          memory:
                            description: Memory, such as `64Gi`.
                            maxLength: 262144
                            maximum: 9.2e+18
                            minimum: 0.0
                            nullable: true
                            pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                            x-kubernetes-int-or-string: true
                        type: object
                      min:
                        description: The least that a container may request.
                        properties:
                          cpu:
                            description: CPUs, such as `8` or `500m`.
                            maxLength: 262144
                            maximum: 9.2e+18
                            minimum: 0.0
                            nullable: true
                            pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                            x-kubernetes-int-or-string: true
                          memory:
                            description: Memory, such as `64Gi`.
                            maxLength: 262144
                            maximum: 9.2e+18
                            minimum: 0.0
                            nullable: true
                            pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                            x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  defaultClass:
                    description: The class of a GPU pod that names none. Without it, such a pod is refused.
                    enum:
                    - real-time
                    - training
                    - batch-inference
                    - interactive
                    - null
                    nullable: true
                    type: string
                  evictOverMaxRun:
                    description: "Applies a new or lowered `maxRunSeconds` to guaranteed work that already runs. Default: false, and that work\nkeeps the time that it started with."
                    nullable: true
                    type: boolean
                  maxGracePeriodSeconds:
                    description: "Longer grace periods are cut to this. Default: 600."
                    format: uint32
                    maximum: 604800.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxIdleSeconds:
                    description: "How long a GPU pod of each class may leave its GPUs idle, as the agent measures it. Default: no end."
                    properties:
                      batch-inference:
                        description: For batch inference.
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      interactive:
                        description: For interactive work.
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      real-time:
                        description: For real-time work.
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      training:
                        description: For training.
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    type: object
                  maxRunSeconds:
                    description: "The longest that a GPU pod of each class may run, from its release. Default: no end."
                    properties:
                      batch-inference:
                        description: For batch inference.
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      interactive:
                        description: For interactive work.
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      real-time:
                        description: For real-time work.
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      training:
                        description: For training.
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    type: object
                  mesh:
                    description: The service mesh whose mutual TLS and authorization are added to the network wall.
                    enum:
                    - istio
                    - linkerd
                    - null
                    nullable: true
                    type: string
                  mode:
                    description: "`audit` reports what it would do, and refuses, changes and gates nothing. Default: `enforce`."
                    enum:
                    - enforce
                    - audit
                    - null
                    nullable: true
                    type: string
                  namespaceMetadata:
                    description: Labels and annotations for its namespaces.
                    properties:
                      annotations:
                        additionalProperties:
                          maxLength: 262144
                          type: string
                        description: Annotations.
                        maxProperties: 100000
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 262144
                          type: string
                        description: "Labels, such as `environment: production`."
                        maxProperties: 100000
                        type: object
                    type: object
                  network:
                    description: Traffic allowed besides its own, DNS, the API server and the platform's.
                    properties:
                      bandwidth:
                        description: Caps each pod's traffic, where the CNI has a bandwidth plugin.
                        properties:
                          egress:
                            description: Bits a second, such as `10G`.
                            maxLength: 262144
                            maximum: 9.2e+18
                            minimum: 0.0
                            nullable: true
                            pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                            x-kubernetes-int-or-string: true
                          ingress:
                            description: Bits a second, such as `10G`.
                            maxLength: 262144
                            maximum: 9.2e+18
                            minimum: 0.0
                            nullable: true
                            pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                            x-kubernetes-int-or-string: true
                        type: object
                      egress:
                        description: Where the tenant's pods may connect to.
                        items:
                          description: One namespace, tenant or address range.
                          properties:
                            cidr:
                              description: An address range, such as `10.20.0.0/16`.
                              maxLength: 49
                              nullable: true
                              type: string
                            namespace:
                              description: All pods of this namespace.
                              maxLength: 63
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            ports:
                              description: "Only these ports, over TCP and UDP. Default: all."
                              items:
                                format: uint16
                                maximum: 65535.0
                                minimum: 1.0
                                type: integer
                              maxItems: 100
                              type: array
                            tenant:
                              description: All pods of this tenant, which has to allow the other end.
                              maxLength: 63
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: name exactly one of namespace, tenant and cidr
                            rule: "[has(self.__namespace__), has(self.tenant), has(self.cidr)].exists_one(x, x)"
                          - message: write an address range such as 10.20.0.0/16
                            rule: "!has(self.cidr) || isCIDR(self.cidr)"
                        maxItems: 200
                        nullable: true
                        type: array
                      ingress:
                        description: Who may connect to the tenant's pods.
                        items:
                          description: One namespace, tenant or address range.
                          properties:
                            cidr:
                              description: An address range, such as `10.20.0.0/16`.
                              maxLength: 49
                              nullable: true
                              type: string
                            namespace:
                              description: All pods of this namespace.
                              maxLength: 63
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            ports:
                              description: "Only these ports, over TCP and UDP. Default: all."
                              items:
                                format: uint16
                                maximum: 65535.0
                                minimum: 1.0
                                type: integer
                              maxItems: 100
                              type: array
                            tenant:
                              description: All pods of this tenant, which has to allow the other end.
                              maxLength: 63
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: name exactly one of namespace, tenant and cidr
                            rule: "[has(self.__namespace__), has(self.tenant), has(self.cidr)].exists_one(x, x)"
                          - message: write an address range such as 10.20.0.0/16
                            rule: "!has(self.cidr) || isCIDR(self.cidr)"
                        maxItems: 200
                        nullable: true
                        type: array
                      internet:
                        description: "Lets its pods connect to public addresses: never to private or link-local ones. Default: false."
                        nullable: true
                        type: boolean
                    type: object
                  podSecurity:
                    description: "The Pod Security level that is enforced. Default: `baseline`."
                    enum:
                    - baseline
                    - restricted
                    - null
                    nullable: true
                    type: string
                  protectInteractive:
                    description: "Keeps its interactive work from being evicted for its own higher classes. Default: false."
                    nullable: true
                    type: boolean
                  quota:
                    description: Limits on everything but GPUs and volumes. Unset ones are unlimited.
                    properties:
                      cpu:
                        description: CPU that its pods may request, over all its namespaces and sub-tenants.
                        maxLength: 262144
                        maximum: 9.2e+18
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                      ephemeralStorage:
                        description: Ephemeral storage that its pods may request, in each namespace.
                        maxLength: 262144
                        maximum: 9.2e+18
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                      memory:
                        description: Memory that its pods may request, over all its namespaces and sub-tenants.
                        maxLength: 262144
                        maximum: 9.2e+18
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                      objects:
                        additionalProperties:
                          format: uint64
                          maximum: 9.2e+18
                          minimum: 0.0
                          type: integer
                        description: "The most objects of a resource in each namespace, such as `services: 20` or `jobs.batch: 500`."
                        maxProperties: 100000
                        type: object
                      waitingPods:
                        description: "While this many of its pods wait in the queue, new work is refused. Default: 10000."
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    type: object
                  registries:
                    description: "Where images may come from, such as `nvcr.io` or `ghcr.io/acme`. Default: anywhere."
                    items:
                      maxLength: 262144
                      minLength: 1
                      type: string
                    maxItems: 100
                    nullable: true
                    type: array
                  requireGpuMemory:
                    description: "Refuses a GPU pod without the annotation `sublet.dev/gpu-memory`. Default: false."
                    nullable: true
                    type: boolean
                  runtimeClasses:
                    description: "The runtime classes that pods may name. Default: any."
                    items:
                      maxLength: 262144
                      type: string
                    maxItems: 100
                    nullable: true
                    type: array
                  storage:
                    description: The volumes that it may claim.
                    properties:
                      classes:
                        additionalProperties:
                          properties:
                            limit:
                              description: "The most that each namespace may claim of this class. Default: no limit."
                              maxLength: 262144
                              maximum: 9.2e+18
                              minimum: 0.0
                              nullable: true
                              pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                              x-kubernetes-int-or-string: true
                          type: object
                        description: "The storage classes allowed, by name. Default: all, without a limit."
                        maxProperties: 100000
                        nullable: true
                        type: object
                    type: object
                  walls:
                    description: Overrides `mode` for single walls. `external` leaves a wall to another tool.
                    properties:
                      access:
                        description: Members' roles, and the tenant's share of the API server.
                        enum:
                        - external
                        - audit
                        - enforce
                        - null
                        nullable: true
                        type: string
                      compute:
                        description: "`quota`, `containers`, and the rules that keep pods from harming their neighbours."
                        enum:
                        - external
                        - audit
                        - enforce
                        - null
                        nullable: true
                        type: string
                      gpus:
                        description: Workload classes, hardware, the queue, and the ways to a GPU that was not asked for.
                        enum:
                        - external
                        - audit
                        - enforce
                        - null
                        nullable: true
                        type: string
                      network:
                        description: Network and mesh policies, Service types and bandwidth.
                        enum:
                        - external
                        - audit
                        - enforce
                        - null
                        nullable: true
                        type: string
                      podSecurity:
                        description: Pod Security, registries and runtime classes.
                        enum:
                        - external
                        - audit
                        - enforce
                        - null
                        nullable: true
                        type: string
                      storage:
                        description: Storage classes, their budgets, and volumes that other tenants have used.
                        enum:
                        - external
                        - audit
                        - enforce
                        - null
                        nullable: true
                        type: string
                    type: object
                type: object
              topology:
                description: How close the nodes are to each other.
                properties:
                  levels:
                    description: "The node labels that say how close two nodes are, widest first. `[]` turns closeness off.\nDefault: the zone, and those of GKE, EKS, AKS and NVLink cliques."
                    items:
                      maxLength: 262144
                      type: string
                    maxItems: 16
                    nullable: true
                    type: array
                type: object
              usage:
                description: What usage is recorded by, and what it costs.
                properties:
                  currency:
                    description: "What the prices are in. Default: `USD`."
                    maxLength: 16
                    minLength: 1
                    nullable: true
                    type: string
                  labels:
                    description: The pod labels by which usage is recorded too, such as `project`.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 4
                    type: array
                  prices:
                    description: The first that matches applies. A change holds from then on.
                    items:
                      properties:
                        borrowedGpuHour:
                          description: "For a borrowed one. Default: the same."
                          format: double
                          maximum: 1000000000.0
                          minimum: 0.0
                          nullable: true
                          type: number
                        class:
                          description: Only for this class.
                          enum:
                          - real-time
                          - training
                          - batch-inference
                          - interactive
                          - null
                          nullable: true
                          type: string
                        gpuHour:
                          description: For an hour of one whole card.
                          format: double
                          maximum: 1000000000.0
                          minimum: 0.0
                          type: number
                        model:
                          description: Only for cards whose product name has these words, such as `H100`.
                          maxLength: 262144
                          nullable: true
                          type: string
                        pool:
                          description: Only in this pool.
                          maxLength: 262144
                          nullable: true
                          type: string
                        unusedGpuHour:
                          description: "For one that is guaranteed and not used, and so has no model or class. Default: nothing."
                          format: double
                          maximum: 1000000000.0
                          minimum: 0.0
                          nullable: true
                          type: number
                      required:
                      - gpuHour
                      type: object
                    maxItems: 200
                    type: array
                type: object
              virtualClusters:
                description: What virtual control planes run and store their data on.
                properties:
                  images:
                    description: Other builds of the upstream programs, such as those in a mirror.
                    properties:
                      apiServer:
                        description: With `kube-apiserver` on its PATH.
                        maxLength: 262144
                        nullable: true
                        type: string
                      controllerManager:
                        description: With `kube-controller-manager` on its PATH.
                        maxLength: 262144
                        nullable: true
                        type: string
                      dns:
                        description: With `/coredns`.
                        maxLength: 262144
                        nullable: true
                        type: string
                      etcd:
                        description: With `etcd` on its PATH.
                        maxLength: 262144
                        nullable: true
                        type: string
                    type: object
                  memoryLimit:
                    description: "The most memory that each program of a control plane may take. Default: 2Gi."
                    maxLength: 262144
                    maximum: 9.2e+18
                    minimum: 0.0
                    nullable: true
                    pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                  storage:
                    description: "The size of that volume. Default: 5Gi."
                    maxLength: 262144
                    maximum: 9.2e+18
                    minimum: 0.0
                    nullable: true
                    pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                    x-kubernetes-int-or-string: true
                  storageClass:
                    description: "The class of each new control plane's volume. Default: the cluster's default class."
                    maxLength: 262144
                    nullable: true
                    type: string
                type: object
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                description: "`Ready` is false while the spec is invalid or unreadable."
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      maxLength: 262144
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      maxLength: 262144
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      maxLength: 262144
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      maxLength: 262144
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 262144
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 100000
                type: array
            type: object
        required:
        - spec
        title: Settings
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: gpunodes.sublet.dev
spec:
  group: sublet.dev
  names:
    kind: GpuNode
    plural: gpunodes
    singular: gpunode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cards
      name: Cards
      type: integer
    - jsonPath: .spec.driver
      name: Driver
      type: string
    - jsonPath: .status.stale
      name: Stale
      type: boolean
    - jsonPath: .spec.problem
      name: Problem
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What Sublet's agent has measured on the node of this name.
        properties:
          spec:
            description: What the agent on a node has measured. It has the node's name.
            properties:
              canCapMemory:
                description: The driver and the kernel can cap a container's GPU memory.
                type: boolean
              cards:
                default: 0
                description: How many physical cards there are.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              devices:
                default: []
                description: Each whole card and each MIG slice.
                items:
                  properties:
                    card:
                      default: 0
                      description: The index of its card.
                      format: uint32
                      maximum: 4294967295.0
                      minimum: 0.0
                      type: integer
                    fault:
                      description: What is wrong with its card.
                      maxLength: 262144
                      nullable: true
                      type: string
                    freeMemory:
                      default: "0"
                      description: The part that can still be allocated.
                      maxLength: 262144
                      maximum: 9.2e+18
                      minimum: 0.0
                      nullable: true
                      pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                      x-kubernetes-int-or-string: true
                    id:
                      default: ""
                      description: Its UUID.
                      maxLength: 262144
                      type: string
                    memory:
                      default: "0"
                      description: All its memory.
                      maxLength: 262144
                      maximum: 9.2e+18
                      minimum: 0.0
                      nullable: true
                      pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                      x-kubernetes-int-or-string: true
                    otherMemory:
                      description: The memory of processes that are in no pod.
                      maxLength: 262144
                      maximum: 9.2e+18
                      minimum: 0.0
                      nullable: true
                      pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                      x-kubernetes-int-or-string: true
                    pods:
                      description: The pods that hold it or run on it.
                      items:
                        properties:
                          allowedMemory:
                            description: "On a shared device: its `gpu-memory` for each slot, or else its even share."
                            maxLength: 262144
                            maximum: 9.2e+18
                            minimum: 0.0
                            nullable: true
                            pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                            x-kubernetes-int-or-string: true
                          hardCap:
                            description: The driver refuses it more than this, in each of its containers that has a process here.
                            maxLength: 262144
                            maximum: 9.2e+18
                            minimum: 0.0
                            nullable: true
                            pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                            x-kubernetes-int-or-string: true
                          idleSince:
                            description: Since when it has done no work on any of its devices. Set only once that has lasted a while.
                            format: date-time
                            maxLength: 262144
                            nullable: true
                            type: string
                          name:
                            default: ""
                            description: The pod's name.
                            maxLength: 262144
                            type: string
                          namespace:
                            default: ""
                            description: The pod's namespace.
                            maxLength: 262144
                            type: string
                          overSeconds:
                            description: For how long it has been seen to. The longer that is, the more rarely it is brought up to date.
                            format: uint32
                            maximum: 4294967295.0
                            minimum: 0.0
                            type: integer
                          overSince:
                            description: Since when it has used more than that.
                            format: date-time
                            maxLength: 262144
                            nullable: true
                            type: string
                          slots:
                            default: 0
                            description: How many of the device's slots the kubelet gave it.
                            format: uint32
                            maximum: 4294967295.0
                            minimum: 0.0
                            type: integer
                          straySince:
                            description: Since when it has had a process here, although it was never given this device.
                            format: date-time
                            maxLength: 262144
                            nullable: true
                            type: string
                          uid:
                            default: ""
                            description: The pod's UID.
                            maxLength: 262144
                            type: string
                          usedMemory:
                            default: "0"
                            description: What its processes have allocated.
                            maxLength: 262144
                            maximum: 9.2e+18
                            minimum: 0.0
                            nullable: true
                            pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                            x-kubernetes-int-or-string: true
                        type: object
                      maxItems: 100000
                      type: array
                    product:
                      default: ""
                      description: Its name, as the driver has it.
                      maxLength: 262144
                      type: string
                    resource:
                      description: The name under which the kubelet offers it.
                      maxLength: 262144
                      nullable: true
                      type: string
                    slots:
                      default: 0
                      description: "How many times the kubelet can hand it out: above 1 if it is shared, and 0 if it is withheld."
                      format: uint32
                      maximum: 4294967295.0
                      minimum: 0.0
                      type: integer
                    usedMemory:
                      default: "0"
                      description: The part that is in use, without the driver's own.
                      maxLength: 262144
                      maximum: 9.2e+18
                      minimum: 0.0
                      nullable: true
                      pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$
                      x-kubernetes-int-or-string: true
                    utilization:
                      description: The percentage of recent time in which it worked. The driver does not say for a MIG slice.
                      format: uint32
                      maximum: 4294967295.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                  type: object
                maxItems: 100000
                type: array
              driver:
                description: The driver's version.
                maxLength: 262144
                nullable: true
                type: string
              nvlinkGroups:
                description: The largest sets of cards in which each has an NVLink to every other. Absent if that is unknown.
                items:
                  items:
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 0.0
                    type: integer
                  maxItems: 100000
                  type: array
                maxItems: 100000
                nullable: true
                type: array
              problem:
                description: What keeps the agent from a full report. The queue then goes by the node's labels.
                maxLength: 262144
                nullable: true
                type: string
            type: object
          status:
            nullable: true
            properties:
              stale:
                default: false
                description: The agent has stopped renewing its Lease, so the report may be out of date.
                type: boolean
            type: object
        required:
        - spec
        title: GpuNode
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: usagerecords.sublet.dev
spec:
  group: sublet.dev
  names:
    kind: UsageRecord
    plural: usagerecords
    singular: usagerecord
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tenant
      name: Tenant
      type: string
    - jsonPath: .spec.days[0].date
      name: First day
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A part of one tenant's GPU usage, as the queue records it. Read it with `sublet usage`.
        properties:
          spec:
            description: "One tenant's use of GPUs: the day under way in `TENANT.current`, and a month in each of `TENANT.0` to\n`TENANT.13`. The names repeat, so that RBAC can list them."
            properties:
              days:
                description: The earliest first.
                items:
                  properties:
                    date:
                      description: In UTC.
                      maxLength: 262144
                      type: string
                    gaps:
                      description: When a part of its usage could not be known.
                      items:
                        properties:
                          from:
                            description: Its start.
                            maxLength: 262144
                            type: string
                          until:
                            description: Its end.
                            maxLength: 262144
                            type: string
                        required:
                        - from
                        - until
                        type: object
                      maxItems: 100000
                      type: array
                    rows:
                      description: What was used.
                      items:
                        properties:
                          borrowed:
                            description: GPU-seconds beyond it.
                            format: double
                            maximum: 9.2e+18
                            minimum: -9.2e+18
                            type: number
                          class:
                            description: The workload class.
                            maxLength: 262144
                            type: string
                          cost:
                            description: At the prices of the time.
                            format: double
                            maximum: 9.2e+18
                            minimum: -9.2e+18
                            type: number
                          currency:
                            description: That of `cost`. Empty where no price applied.
                            maxLength: 262144
                            type: string
                          labels:
                            additionalProperties:
                              maxLength: 262144
                              type: string
                            description: Those of the pod's labels that Settings names.
                            maxProperties: 100000
                            type: object
                          model:
                            description: The card's product name.
                            maxLength: 262144
                            type: string
                          own:
                            description: GPU-seconds within the tenant's guarantee.
                            format: double
                            maximum: 9.2e+18
                            minimum: -9.2e+18
                            type: number
                          pool:
                            description: The pool.
                            maxLength: 262144
                            type: string
                          unused:
                            description: GPU-seconds of the guarantee that the tenant did not use.
                            format: double
                            maximum: 9.2e+18
                            minimum: -9.2e+18
                            type: number
                          user:
                            description: Who submitted the work.
                            maxLength: 262144
                            type: string
                        type: object
                      maxItems: 100000
                      type: array
                  required:
                  - date
                  type: object
                maxItems: 100000
                type: array
              format:
                default: 0
                description: The version of this layout.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              holder:
                description: "In the record `meter`: the leader that writes the records."
                maxLength: 262144
                type: string
              parent:
                description: "In a current record: the tenant's last parent, which is so known after the Tenant is deleted."
                maxLength: 262144
                nullable: true
                type: string
              rates:
                description: What each second since `through` adds.
                items:
                  properties:
                    borrowed:
                      description: GPU-seconds beyond it.
                      format: double
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      type: number
                    class:
                      description: The workload class.
                      maxLength: 262144
                      type: string
                    cost:
                      description: At the prices of the time.
                      format: double
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      type: number
                    currency:
                      description: That of `cost`. Empty where no price applied.
                      maxLength: 262144
                      type: string
                    labels:
                      additionalProperties:
                        maxLength: 262144
                        type: string
                      description: Those of the pod's labels that Settings names.
                      maxProperties: 100000
                      type: object
                    model:
                      description: The card's product name.
                      maxLength: 262144
                      type: string
                    own:
                      description: GPU-seconds within the tenant's guarantee.
                      format: double
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      type: number
                    pool:
                      description: The pool.
                      maxLength: 262144
                      type: string
                    unused:
                      description: GPU-seconds of the guarantee that the tenant did not use.
                      format: double
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      type: number
                    user:
                      description: Who submitted the work.
                      maxLength: 262144
                      type: string
                  type: object
                maxItems: 100000
                type: array
              settings:
                description: "In the record `meter`: the labels and prices that usage was last recorded by."
                nullable: true
                properties:
                  currency:
                    description: "What the prices are in. Default: `USD`."
                    maxLength: 16
                    minLength: 1
                    nullable: true
                    type: string
                  labels:
                    description: The pod labels by which usage is recorded too, such as `project`.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 4
                    type: array
                  prices:
                    description: The first that matches applies. A change holds from then on.
                    items:
                      properties:
                        borrowedGpuHour:
                          description: "For a borrowed one. Default: the same."
                          format: double
                          maximum: 1000000000.0
                          minimum: 0.0
                          nullable: true
                          type: number
                        class:
                          description: Only for this class.
                          enum:
                          - real-time
                          - training
                          - batch-inference
                          - interactive
                          - null
                          nullable: true
                          type: string
                        gpuHour:
                          description: For an hour of one whole card.
                          format: double
                          maximum: 1000000000.0
                          minimum: 0.0
                          type: number
                        model:
                          description: Only for cards whose product name has these words, such as `H100`.
                          maxLength: 262144
                          nullable: true
                          type: string
                        pool:
                          description: Only in this pool.
                          maxLength: 262144
                          nullable: true
                          type: string
                        unusedGpuHour:
                          description: "For one that is guaranteed and not used, and so has no model or class. Default: nothing."
                          format: double
                          maximum: 1000000000.0
                          minimum: 0.0
                          nullable: true
                          type: number
                      required:
                      - gpuHour
                      type: object
                    maxItems: 200
                    type: array
                type: object
              tenant:
                description: Empty in the record `meter`.
                maxLength: 262144
                type: string
              through:
                description: "The days hold everything up to this time. In the record `meter`: all `rates` have held up to this time."
                maxLength: 262144
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: UsageRecord
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: gpureservations.sublet.dev
spec:
  group: sublet.dev
  names:
    categories:
    - sublet
    kind: GpuReservation
    plural: gpureservations
    singular: gpureservation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.tenant
      name: Tenant
      type: string
    - jsonPath: .spec.gpus
      name: GPUs
      type: integer
    - jsonPath: .status.inForce.pool
      name: Pool
      type: string
    - jsonPath: .spec.start
      name: Start
      type: string
    - jsonPath: .spec.end
      name: End
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A guarantee with dates.
        properties:
          spec:
            description: A guarantee with dates.
            properties:
              end:
                description: A later time. The work beyond the tenant's own guarantee then becomes borrowed.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: write a time with its zone, such as 2027-03-02T08:00:00Z or 2027-03-02T09:00:00+01:00
                  rule: self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$')
              from:
                description: The tenants whose guarantees are lowered meanwhile. The rest of `gpus` has to be promised to nobody.
                items:
                  properties:
                    gpus:
                      description: By so many GPUs.
                      format: uint32
                      maximum: 1000000.0
                      minimum: 1.0
                      type: integer
                    tenant:
                      description: The tenant whose guarantee is lowered.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - gpus
                  - tenant
                  type: object
                maxItems: 100
                type: array
              gpus:
                description: So many GPUs are added to its guarantee.
                format: uint32
                maximum: 1000000.0
                minimum: 1.0
                type: integer
              pool:
                description: "The pool that they are in. Default: the first pool in which it can be kept, beginning with the default one."
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              start:
                description: A time with its zone, such as `2027-03-02T08:00:00Z`.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: write a time with its zone, such as 2027-03-02T08:00:00Z or 2027-03-02T09:00:00+01:00
                  rule: self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$')
              tenant:
                description: The tenant whose guarantee is raised.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
            required:
            - end
            - gpus
            - start
            - tenant
            type: object
            x-kubernetes-validations:
            - message: end has to be after start
              rule: "!self.start.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$') || !self.end.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$') || timestamp(self.start) < timestamp(self.end)"
          status:
            nullable: true
            properties:
              conditions:
                default: []
                description: "`Ready` is false while the spec is refused, and names the conflict. `Short` is true while it cannot be kept in full."
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      maxLength: 262144
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      maxLength: 262144
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      maxLength: 262144
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      maxLength: 262144
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 262144
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 100000
                type: array
              inForce:
                description: The last spec that was accepted, with its pool. It stays in force if a change is refused.
                nullable: true
                properties:
                  end:
                    description: A later time. The work beyond the tenant's own guarantee then becomes borrowed.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: write a time with its zone, such as 2027-03-02T08:00:00Z or 2027-03-02T09:00:00+01:00
                      rule: self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$')
                  from:
                    description: The tenants whose guarantees are lowered meanwhile. The rest of `gpus` has to be promised to nobody.
                    items:
                      properties:
                        gpus:
                          description: By so many GPUs.
                          format: uint32
                          maximum: 1000000.0
                          minimum: 1.0
                          type: integer
                        tenant:
                          description: The tenant whose guarantee is lowered.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - gpus
                      - tenant
                      type: object
                    maxItems: 100
                    type: array
                  gpus:
                    description: So many GPUs are added to its guarantee.
                    format: uint32
                    maximum: 1000000.0
                    minimum: 1.0
                    type: integer
                  pool:
                    description: "The pool that they are in. Default: the first pool in which it can be kept, beginning with the default one."
                    maxLength: 63
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  start:
                    description: A time with its zone, such as `2027-03-02T08:00:00Z`.
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: write a time with its zone, such as 2027-03-02T08:00:00Z or 2027-03-02T09:00:00+01:00
                      rule: self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$')
                  tenant:
                    description: The tenant whose guarantee is raised.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - end
                - gpus
                - start
                - tenant
                type: object
                x-kubernetes-validations:
                - message: end has to be after start
                  rule: "!self.start.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$') || !self.end.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$') || timestamp(self.start) < timestamp(self.end)"
              phase:
                default: ""
                description: "`Refused`, `Scheduled`, `Active` or `Ended`."
                maxLength: 262144
                type: string
            type: object
        required:
        - spec
        title: GpuReservation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: maintenancewindows.sublet.dev
spec:
  group: sublet.dev
  names:
    categories:
    - sublet
    kind: MaintenanceWindow
    plural: maintenancewindows
    singular: maintenancewindow
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Drained")].status
      name: Drained
      type: string
    - jsonPath: .spec.start
      name: Start
      type: string
    - jsonPath: .spec.end
      name: End
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A time for which some nodes are emptied.
        properties:
          spec:
            description: A time for which some nodes are emptied.
            properties:
              end:
                description: They take work again from this time.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: write a time with its zone, such as 2027-03-02T08:00:00Z or 2027-03-02T09:00:00+01:00
                  rule: self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$')
              nodeSelector:
                description: Selects its nodes, by `matchLabels` and `matchExpressions`. `{}` selects all.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          maxLength: 262144
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 262144
                            type: string
                          maxItems: 100000
                          minItems: 1
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: use In or NotIn with values, or Exists or DoesNotExist without
                        rule: has(self.values) == (self.operator in ['In', 'NotIn'])
                    maxItems: 100
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 262144
                      type: string
                    maxProperties: 100000
                    type: object
                type: object
              start:
                description: The nodes are empty by this time. It needs its zone, as in `2027-03-09T06:00:00Z`.
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: write a time with its zone, such as 2027-03-02T08:00:00Z or 2027-03-02T09:00:00+01:00
                  rule: self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$')
            required:
            - end
            - nodeSelector
            - start
            type: object
            x-kubernetes-validations:
            - message: end has to be after start
              rule: "!self.start.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$') || !self.end.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$') || timestamp(self.start) < timestamp(self.end)"
          status:
            nullable: true
            properties:
              busyNodes:
                default: []
                description: The others, up to 500.
                items:
                  properties:
                    message:
                      default: ""
                      description: The pod that is hardest to move, and what becomes of it.
                      maxLength: 262144
                      type: string
                    name:
                      default: ""
                      description: The node's name.
                      maxLength: 262144
                      type: string
                    pods:
                      default: 0
                      description: How many pods keep it.
                      format: uint32
                      maximum: 4294967295.0
                      minimum: 0.0
                      type: integer
                  type: object
                maxItems: 100000
                type: array
              conditions:
                default: []
                description: "`Ready` is false if the spec is invalid, or selects no node. `Drained` is true while all its nodes are empty."
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      maxLength: 262144
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      maxLength: 262144
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      maximum: 9.2e+18
                      minimum: -9.2e+18
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      maxLength: 262144
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      maxLength: 262144
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 262144
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 100000
                type: array
              emptyNodes:
                default: []
                description: Those that have no pods but those of DaemonSets, and static ones.
                items:
                  maxLength: 262144
                  type: string
                maxItems: 100000
                type: array
              nodes:
                default: 0
                description: How many nodes it selects.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              phase:
                default: ""
                description: "`Scheduled`, `Active` or `Ended`."
                maxLength: 262144
                type: string
            type: object
        required:
        - spec
        title: MaintenanceWindow
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: startestimates.sublet.dev
spec:
  group: sublet.dev
  names:
    kind: StartEstimate
    plural: startestimates
    singular: startestimate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.at
      name: Made
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: When work is expected to start. Read it with `sublet why` and `sublet run --dry-run`.
        properties:
          spec:
            description: When work is expected to start. The queue keeps the one named `waiting` in each namespace that has waiting pods.
            properties:
              pod:
                description: Asks when this pod would start, if it were made now. It is as admission has changed it.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              pods:
                description: "So many such pods start together. Default: 1."
                format: uint32
                maximum: 4096.0
                minimum: 1.0
                nullable: true
                type: integer
            type: object
          status:
            nullable: true
            properties:
              at:
                description: When the queue wrote this.
                maxLength: 262144
                nullable: true
                type: string
              workloads:
                default: []
                description: One for each lone pod, and for the first pod of each gang, in the order of the line.
                items:
                  properties:
                    basis:
                      default: unknown
                      description: "What it rests on: the `limits` of all that is ahead, what is `likely`, or nothing, which is `unknown`."
                      enum:
                      - limits
                      - likely
                      - unknown
                      type: string
                    borrows:
                      description: It is expected to borrow, so nothing is promised.
                      type: boolean
                    earliest:
                      description: The beginning of the likely range.
                      maxLength: 262144
                      nullable: true
                      type: string
                    latest:
                      description: With `limits`, the latest start. Otherwise the end of the likely range, if that has one.
                      maxLength: 262144
                      nullable: true
                      type: string
                    place:
                      default: 0
                      description: Its place among its tenant's waiting pods, from 1.
                      format: uint32
                      maximum: 4294967295.0
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why it is unknown, or why it is so late.
                      maxLength: 262144
                      type: string
                    start:
                      description: The expected start.
                      maxLength: 262144
                      nullable: true
                      type: string
                    uid:
                      default: ""
                      description: The pod's UID.
                      maxLength: 262144
                      type: string
                  type: object
                maxItems: 100000
                type: array
            type: object
        required:
        - spec
        title: StartEstimate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      sublet.dev/aggregate-to-viewer: "true"
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-viewer
---
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      sublet.dev/aggregate-to-viewer: "true"
  - matchLabels:
      sublet.dev/aggregate-to-editor: "true"
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-editor
---
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      sublet.dev/aggregate-to-viewer: "true"
  - matchLabels:
      sublet.dev/aggregate-to-editor: "true"
  - matchLabels:
      sublet.dev/aggregate-to-owner: "true"
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-owner
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    sublet.dev/aggregate-to-viewer: "true"
  name: sublet:aggregate-to-viewer
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  - endpoints
  - events
  - limitranges
  - persistentvolumeclaims
  - pods
  - pods/log
  - podtemplates
  - replicationcontrollers
  - replicationcontrollers/scale
  - resourcequotas
  - serviceaccounts
  - services
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resourceNames:
  - sublet-fleet
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - controllerrevisions
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - metrics.k8s.io
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - sublet.dev
  resources:
  - startestimates
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - networking.k8s.io
  resources:
  - ingresses
  - networkpolicies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  - resourceclaimtemplates
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - resource.nvidia.com
  resources:
  - computedomains
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - daemonsets
  - deployments
  - deployments/scale
  - replicasets
  - replicasets/scale
  - statefulsets
  - statefulsets/scale
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - cronjobs
  - jobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - experiments
  - jaxjobs
  - mpijobs
  - notebooks
  - paddlejobs
  - pytorchjobs
  - suggestions
  - tfjobs
  - trials
  - xgboostjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainingruntimes
  - trainjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - raycronjobs
  - rayjobs
  - rayservices
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  - leaderworkersets/scale
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - serving.kserve.io
  resources:
  - inferencegraphs
  - inferenceservices
  - llminferenceservices
  - servingruntimes
  - trainedmodels
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - disaggregatedset.x-k8s.io
  resources:
  - disaggregatedsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - scheduledsparkapplications
  - sparkapplications
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubernetes.dask.org
  resources:
  - daskautoscalers
  - daskclusters
  - daskjobs
  - daskworkergroups
  - daskworkergroups/scale
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - serving.knative.dev
  resources:
  - services
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - serving.knative.dev
  resources:
  - configurations
  - revisions
  - routes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - argoproj.io
  resources:
  - cronworkflows
  - rollouts
  - rollouts/scale
  - workflows
  - workflowtaskresults
  - workflowtasksets
  - workflowtemplates
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    sublet.dev/aggregate-to-editor: "true"
  name: sublet:aggregate-to-editor
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  - persistentvolumeclaims
  - pods
  - podtemplates
  - replicationcontrollers
  - replicationcontrollers/scale
  - secrets
  - serviceaccounts
  - services
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods/attach
  - pods/exec
  - pods/portforward
  verbs:
  - create
  - get
- apiGroups:
  - ""
  resources:
  - pods/ephemeralcontainers
  - pods/resize
  verbs:
  - get
  - patch
  - update
- apiGroups:
  - ""
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - ""
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - sublet.dev
  resources:
  - startestimates
  verbs:
  - create
  - delete
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  - resourceclaimtemplates
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - resource.nvidia.com
  resources:
  - computedomains
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - apps
  resources:
  - daemonsets
  - deployments
  - deployments/scale
  - replicasets
  - replicasets/scale
  - statefulsets
  - statefulsets/scale
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - batch
  resources:
  - cronjobs
  - jobs
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - kubeflow.org
  resources:
  - experiments
  - jaxjobs
  - mpijobs
  - notebooks
  - paddlejobs
  - pytorchjobs
  - suggestions
  - tfjobs
  - trials
  - xgboostjobs
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainingruntimes
  - trainjobs
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - raycronjobs
  - rayjobs
  - rayservices
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  - leaderworkersets/scale
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - serving.kserve.io
  resources:
  - inferencegraphs
  - inferenceservices
  - llminferenceservices
  - servingruntimes
  - trainedmodels
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - disaggregatedset.x-k8s.io
  resources:
  - disaggregatedsets
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - scheduledsparkapplications
  - sparkapplications
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - kubernetes.dask.org
  resources:
  - daskautoscalers
  - daskclusters
  - daskjobs
  - daskworkergroups
  - daskworkergroups/scale
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - serving.knative.dev
  resources:
  - services
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - argoproj.io
  resources:
  - cronworkflows
  - rollouts
  - rollouts/scale
  - workflows
  - workflowtaskresults
  - workflowtasksets
  - workflowtemplates
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    sublet.dev/aggregate-to-owner: "true"
  name: sublet:aggregate-to-owner
rules:
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - rolebindings
  - roles
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - rolebindings
  - roles
  verbs:
  - create
  - delete
  - deletecollection
  - patch
  - update
- apiGroups:
  - ""
  resources:
  - serviceaccounts/token
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-syncer
rules:
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-pod-counter
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-workload-reader
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
- apiGroups:
  - argoproj.io
  resources:
  - workflows
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - replicationcontrollers
  verbs:
  - get
- apiGroups:
  - apps
  resources:
  - daemonsets
  - deployments
  - replicasets
  - statefulsets
  verbs:
  - get
- apiGroups:
  - batch
  resources:
  - cronjobs
  - jobs
  verbs:
  - get
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  - mpijobs
  - notebooks
  - paddlejobs
  - pytorchjobs
  - tfjobs
  - xgboostjobs
  verbs:
  - get
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices
  - llminferenceservices
  verbs:
  - get
- apiGroups:
  - argoproj.io
  resources:
  - rollouts
  verbs:
  - get
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - raycronjobs
  - rayjobs
  - rayservices
  verbs:
  - get
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - get
- apiGroups:
  - disaggregatedset.x-k8s.io
  resources:
  - disaggregatedsets
  verbs:
  - get
- apiGroups:
  - kubernetes.dask.org
  resources:
  - daskclusters
  - daskjobs
  - daskworkergroups
  verbs:
  - get
- apiGroups:
  - serving.knative.dev
  resources:
  - services
  verbs:
  - get
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - scheduledsparkapplications
  - sparkapplications
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-claim-writer
rules:
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  verbs:
  - create
  - delete
  - get
  - patch
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-caretaker
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
  - patch
- apiGroups:
  - ""
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  verbs:
  - create
  - delete
  - get
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - serviceaccounts
  verbs:
  - create
  - delete
  - get
  - list
  - patch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterroles
  - roles
  verbs:
  - bind
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-dispatcher
rules:
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - serviceaccounts
  - services
  verbs:
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-hub
rules:
- apiGroups:
  - batch
  resources:
  - jobs/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-status
  namespace: sublet-system
rules:
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - operator
  - queue
  resources:
  - leases
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-status
  namespace: sublet-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sublet-status
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-tenants
spec:
  limited:
    lendablePercent: 90
    limitResponse:
      queuing:
        handSize: 6
        queueLengthLimit: 50
        queues: 128
      type: Queue
    nominalConcurrencyShares: 100
  type: Limited
---
apiVersion: scheduling.k8s.io/v1
description: Set by Sublet on real-time work.
kind: PriorityClass
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-real-time
preemptionPolicy: Never
value: 100000
---
apiVersion: scheduling.k8s.io/v1
description: Set by Sublet on training work.
kind: PriorityClass
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-training
preemptionPolicy: Never
value: 50000
---
apiVersion: scheduling.k8s.io/v1
description: Set by Sublet on batch-inference work.
kind: PriorityClass
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-batch-inference
preemptionPolicy: Never
value: 30000
---
apiVersion: scheduling.k8s.io/v1
description: Set by Sublet on interactive work.
kind: PriorityClass
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sublet-interactive
preemptionPolicy: Never
value: 10000
---
apiVersion: scheduling.k8s.io/v1
description: Set by Sublet on pods without GPUs that name a higher class.
kind: PriorityClass
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: no-preemption.sublet.dev
preemptionPolicy: Never
value: 0
---
apiVersion: scheduling.k8s.io/v1
description: Set by Sublet on the pods that ask an autoscaler for nodes.
kind: PriorityClass
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: placeholder.sublet.dev
preemptionPolicy: Never
value: -10
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet:webhook
rules:
- apiGroups:
  - sublet.dev
  resources:
  - gpunodes
  - gpupools
  - memberclusters
  - settings
  - tenants
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - sublet.dev
  resources:
  - tenants/status
  verbs:
  - get
  - patch
- apiGroups:
  - ""
  resources:
  - namespaces
  - nodes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - persistentvolumes
  - pods
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - resourceclaims
  - resourceclaimtemplates
  verbs:
  - get
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceslices
  verbs:
  - list
  - watch
- apiGroups:
  - argoproj.io
  resources:
  - cronworkflows
  - workflows
  verbs:
  - get
- apiGroups:
  - kubeflow.org
  resources:
  - experiments
  - trials
  verbs:
  - get
- apiGroups:
  - serving.knative.dev
  resources:
  - configurations
  - revisions
  verbs:
  - get
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - sublet
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - sublet
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - create
- apiGroups:
  - scheduling.k8s.io
  resourceNames:
  - sublet-real-time
  - sublet-training
  - sublet-batch-inference
  - sublet-interactive
  - no-preemption.sublet.dev
  - placeholder.sublet.dev
  resources:
  - priorityclasses
  verbs:
  - create
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - replicationcontrollers
  verbs:
  - get
- apiGroups:
  - apps
  resources:
  - daemonsets
  - deployments
  - replicasets
  - statefulsets
  verbs:
  - get
- apiGroups:
  - batch
  resources:
  - cronjobs
  - jobs
  verbs:
  - get
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  - mpijobs
  - notebooks
  - paddlejobs
  - pytorchjobs
  - tfjobs
  - xgboostjobs
  verbs:
  - get
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices
  - llminferenceservices
  verbs:
  - get
- apiGroups:
  - argoproj.io
  resources:
  - rollouts
  verbs:
  - get
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - raycronjobs
  - rayjobs
  - rayservices
  verbs:
  - get
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - get
- apiGroups:
  - disaggregatedset.x-k8s.io
  resources:
  - disaggregatedsets
  verbs:
  - get
- apiGroups:
  - kubernetes.dask.org
  resources:
  - daskclusters
  - daskjobs
  - daskworkergroups
  verbs:
  - get
- apiGroups:
  - serving.knative.dev
  resources:
  - services
  verbs:
  - get
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - scheduledsparkapplications
  - sparkapplications
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet:webhook
  namespace: sublet-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - installation
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resourceNames:
  - bypass
  resources:
  - configmaps
  verbs:
  - get
- apiGroups:
  - ""
  resourceNames:
  - autoscaling
  resources:
  - configmaps
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - webhook-ca
  resources:
  - secrets
  verbs:
  - get
  - list
  - update
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet:operator
rules:
- apiGroups:
  - sublet.dev
  resources:
  - gpupools
  - settings
  - tenants
  - usagerecords
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - sublet.dev
  resources:
  - gpupools/status
  - tenants/status
  verbs:
  - patch
- apiGroups:
  - sublet.dev
  resourceNames:
  - default
  resources:
  - settings/status
  verbs:
  - patch
- apiGroups:
  - sublet.dev
  resources:
  - tenants
  verbs:
  - manage
- apiGroups:
  - sublet.dev
  resources:
  - queue
  verbs:
  - release
- apiGroups:
  - ""
  resources:
  - nodes
  - services
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceslices
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - persistentvolumes
  verbs:
  - list
  - patch
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - storageclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - list
  - watch
- apiGroups:
  - discovery.k8s.io
  resourceNames:
  - kubernetes
  resources:
  - endpointslices
  verbs:
  - list
  - watch
- apiGroups:
  - rbac.authorization.k8s.io
  resourceNames:
  - sublet-viewer
  - sublet-editor
  - sublet-owner
  - sublet-syncer
  - sublet-pod-counter
  - sublet-workload-reader
  - sublet-claim-writer
  - sublet-caretaker
  - sublet-dispatcher
  - sublet-hub
  - system:openshift:scc:anyuid
  - system:openshift:scc:nonroot-v2
  resources:
  - clusterroles
  verbs:
  - bind
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
- apiGroups:
  - ""
  resources:
  - resourcequotas
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - rolebindings
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterroles
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterrolebindings
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - flowcontrol.apiserver.k8s.io
  resources:
  - flowschemas
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - cilium.io
  resources:
  - ciliumnetworkpolicies
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - security.istio.io
  resources:
  - peerauthentications
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - security.istio.io
  resources:
  - authorizationpolicies
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - policy.linkerd.io
  resources:
  - servers
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - policy.linkerd.io
  resources:
  - meshtlsauthentications
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - policy.linkerd.io
  resources:
  - networkauthentications
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - policy.linkerd.io
  resources:
  - authorizationpolicies
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet:operator
  namespace: sublet-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - operator
  resources:
  - leases
  verbs:
  - get
  - update
- apiGroups:
  - apps
  resourceNames:
  - sublet-operator
  resources:
  - deployments
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resourceNames:
  - autoscaling
  resources:
  - configmaps
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet:operator
  namespace: sublet-virtual
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - delete
  - get
- apiGroups:
  - ""
  resources:
  - pods/portforward
  - serviceaccounts/token
  verbs:
  - create
  - get
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - ""
  resources:
  - serviceaccounts
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - ""
  resources:
  - services
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - create
  - get
  - list
  - patch
  - update
  - watch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet:queue
rules:
- apiGroups:
  - sublet.dev
  resources:
  - gpunodes
  - gpupools
  - settings
  - tenants
  verbs:
  - list
  - watch
- apiGroups:
  - sublet.dev
  resources:
  - gpunodes/status
  - tenants/status
  verbs:
  - patch
- apiGroups:
  - sublet.dev
  resources:
  - usagerecords
  verbs:
  - create
  - delete
  - get
  - list
  - update
  - watch
- apiGroups:
  - sublet.dev
  resources:
  - gpureservations
  - maintenancewindows
  verbs:
  - list
  - watch
- apiGroups:
  - sublet.dev
  resources:
  - gpureservations/status
  - maintenancewindows/status
  - startestimates/status
  verbs:
  - patch
- apiGroups:
  - sublet.dev
  resources:
  - startestimates
  verbs:
  - delete
  - get
  - list
  - watch
- apiGroups:
  - sublet.dev
  resourceNames:
  - waiting
  resources:
  - startestimates
  verbs:
  - create
  - patch
- apiGroups:
  - metrics.k8s.io
  resources:
  - pods
  verbs:
  - list
- apiGroups:
  - sublet.dev
  resources:
  - queue
  verbs:
  - release
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - delete
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - events
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - namespaces
  - persistentvolumeclaims
  - persistentvolumes
  verbs:
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs/status
  verbs:
  - patch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - storageclasses
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceslices
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - resourceclaims
  - resourceclaimtemplates
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resourceNames:
  - cluster-autoscaler-status
  resources:
  - configmaps
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet:queue
  namespace: sublet-placeholders
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - podtemplates
  verbs:
  - create
  - delete
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaimtemplates
  verbs:
  - create
  - delete
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - provisioningrequests
  verbs:
  - create
  - delete
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet:queue
  namespace: sublet-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - installation
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - ledger
  - run-times
  resources:
  - configmaps
  verbs:
  - get
  - update
- apiGroups:
  - ""
  resourceNames:
  - autoscaling
  resources:
  - configmaps
  verbs:
  - list
  - update
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - queue
  resources:
  - leases
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet:fleet
rules:
- apiGroups:
  - sublet.dev
  resources:
  - memberclusters
  - settings
  - tenants
  verbs:
  - list
  - watch
- apiGroups:
  - sublet.dev
  resources:
  - memberclusters/status
  - tenants/status
  verbs:
  - patch
- apiGroups:
  - batch
  - apps
  resources:
  - deployments
  - jobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - batch
  - apps
  resources:
  - deployments/status
  - jobs/status
  verbs:
  - update
- apiGroups:
  - ""
  resources:
  - configmaps
  - secrets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  - resourceclaimtemplates
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - serviceaccounts
  verbs:
  - get
- apiGroups:
  - ""
  resourceNames:
  - kube-system
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - ""
  resourceNames:
  - sublet-fleet
  resources:
  - secrets
  verbs:
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - update
- apiGroups:
  - sublet.dev
  resources:
  - queue
  verbs:
  - release
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - delete
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - pods/binding
  - pods/status
  verbs:
  - create
  - update
- apiGroups:
  - ""
  resources:
  - nodes
  - nodes/status
  verbs:
  - create
  - delete
  - get
  - patch
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet:fleet
  namespace: sublet-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - fleet
  resources:
  - leases
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet:fleet
  namespace: kube-node-lease
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet:fleet
  namespace: sublet-fleet
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet:agent
rules:
- apiGroups:
  - sublet.dev
  resources:
  - gpunodes
  verbs:
  - create
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - nodes
  - pods
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet:agent
  namespace: sublet-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - get
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet:console
rules:
- apiGroups:
  - sublet.dev
  resources:
  - gpunodes
  - gpupools
  - memberclusters
  - settings
  - tenants
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - events
  - nodes
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceslices
  verbs:
  - list
  - watch
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-changed-pods
spec:
  matchConditions:
  - expression: object.spec.?schedulingGates != oldObject.spec.?schedulingGates || object.metadata.?labels != oldObject.metadata.?labels || object.metadata.?annotations != oldObject.metadata.?annotations
    name: gates-or-metadata-change
  - expression: "!has(oldObject.spec.schedulingGates) || has(object.spec.schedulingGates) || !authorizer.group('sublet.dev').resource('queue').check('release').allowed()"
    name: not-a-release
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: sublet.dev/tenant
        operator: Exists
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods
      - pods/status
  validations:
  - expression: variables.gated || !oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue') || authorizer.group('sublet.dev').resource('queue').check('release').allowed()
    message: only Sublet's queue may lift the scheduling gate sublet.dev/queue; the pod starts when its tenant's limits allow and a node has room
    reason: Forbidden
  - expression: variables.annotations.all(key, !key.matches('^(cdi[.]k8s[.]io/|nvidia[.]cdi[.]k8s[.]io|devices[.]crio[.]io|io[.]kubernetes[.]cri-o[.]Devices)') && (!key.startsWith('devices.gke.io/') || variables.mayUseGpuDirect) || key in variables.oldAnnotations && variables.oldAnnotations[key] == variables.annotations[key]) || !('gpus' in variables.walls) || 'cdi-annotation' in variables.exempt
    message: "[cdi-annotation] this annotation injects devices that the pod was not given. Fix: remove it."
    reason: Forbidden
  - expression: "!oldObject.spec.?priorityClassName.orValue('').startsWith('sublet-') && oldObject.spec.?schedulerName.orValue('') != 'sublet-fleet' && !('sublet.dev/member-of' in variables.oldAnnotations) && !('sublet.dev/member-of' in variables.annotations) || [[variables.oldLabels, variables.labels], [variables.labels, variables.oldLabels], [variables.oldAnnotations, variables.annotations], [variables.annotations, variables.oldAnnotations]] .all(pair, pair[0].all(key, !(key.startsWith('sublet.dev/') || key == 'workload-class') || key == 'sublet.dev/priority' && has(oldObject.spec.schedulingGates) || key in pair[1] && pair[0][key] == pair[1][key])) || authorizer.group('sublet.dev').resource('queue').check('release').allowed()"
    message: the queue reads a pod's class and its sublet.dev/ keys, so only sublet.dev/priority can be changed, and only while it waits
    reason: Forbidden
  - expression: "!('sublet.dev/admitted' in variables.oldAnnotations) || variables.annotations[?'sublet.dev/admitted'].orValue('') == variables.oldAnnotations['sublet.dev/admitted']"
    message: a pod without GPUs yields to a guarantee, so sublet.dev/admitted cannot be changed
    reason: Forbidden
  - expression: "['kubernetes.io/ingress-bandwidth', 'kubernetes.io/egress-bandwidth'].all(key, !(key in variables.oldAnnotations) || key in variables.annotations && variables.oldAnnotations[key] == variables.annotations[key]) || !('network' in variables.walls)"
    message: "[bandwidth] a pod's bandwidth is set when it is made. Fix: create a new pod."
    reason: Forbidden
  variables:
  - expression: namespaceObject.metadata.?annotations[?'sublet.dev/enforced-walls'].orValue('').split(',')
    name: walls
  - expression: namespaceObject.metadata.?annotations[?'sublet.dev/exempt-rules'].orValue('').split(',')
    name: exempt
  - expression: object.metadata.?labels.orValue({})
    name: labels
  - expression: object.metadata.?annotations.orValue({})
    name: annotations
  - expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"
    name: oldLabels
  - expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    name: oldAnnotations
  - expression: object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue')
    name: gated
  - expression: "'sublet.dev/gpu-direct' in namespaceObject.metadata.?annotations.orValue({}) && dyn(object.spec.containers).exists(c, has(c.resources) && has(c.resources.limits) && 'nvidia.com/gpu' in c.resources.limits && c.resources.limits['nvidia.com/gpu'] != '0')"
    name: mayUseGpuDirect
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-changed-pods
spec:
  policyName: sublet-changed-pods
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-new-pods
spec:
  matchConditions:
  - expression: oldObject != null || has(object.spec.hostPID) || (object.spec.?priorityClassName.orValue('').startsWith('sublet-') || has(object.spec.resourceClaims)) && !object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue') || object.metadata.?annotations.orValue({}).exists(key, key.matches('cdi|[dD]evices')) || (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(e, e.name == 'NVIDIA_VISIBLE_DEVICES' && (has(e.valueFrom) || e.?value.orValue('') != 'void')) || c.?securityContext.?privileged.orValue(false) || c.?securityContext.?capabilities.?add.hasValue())
    name: is-suspect
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: sublet.dev/tenant
        operator: Exists
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - pods
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods/ephemeralcontainers
  validations:
  - expression: oldObject != null || variables.gated || 'sublet.dev/bypass' in namespaceObject.metadata.labels || namespaceObject.metadata.labels[?'sublet.dev/mode'].orValue('') != 'enforce' || !(object.spec.?priorityClassName.orValue('') in ['sublet-real-time', 'sublet-training', 'sublet-batch-inference', 'sublet-interactive'])
    message: a pod in a sublet-* priority class must pass the queue
    reason: Forbidden
  - expression: oldObject != null || variables.gated || !object.spec.?resourceClaims.orValue([]).exists(c, c.?resourceClaimName.orValue('').startsWith('sublet-gpus-'))
    message: "[claim-reserved] a claim named sublet-gpus- is made for one pod, and no other may have its GPUs. Fix: request nvidia.com/gpu, or name a claim of your own."
    reason: Forbidden
  - expression: variables.annotations.all(key, !key.matches('^(cdi[.]k8s[.]io/|nvidia[.]cdi[.]k8s[.]io|devices[.]crio[.]io|io[.]kubernetes[.]cri-o[.]Devices)') && (!key.startsWith('devices.gke.io/') || variables.mayUseGpuDirect) || key in variables.oldAnnotations && variables.oldAnnotations[key] == variables.annotations[key]) || !('gpus' in variables.walls) || 'cdi-annotation' in variables.exempt
    message: "[cdi-annotation] this annotation injects devices that the pod was not given. Fix: remove it."
    reason: Forbidden
  - expression: variables.containers.all(c, c.?env.orValue([]).all(e, e.name != 'NVIDIA_VISIBLE_DEVICES' || !has(e.valueFrom) && e.?value.orValue('') in ['', 'void', 'none'])) || !('gpus' in variables.walls) || 'visible-devices' in variables.exempt
    message: "[visible-devices] NVIDIA_VISIBLE_DEVICES reaches GPUs that the pod was not given. Fix: remove it, and request nvidia.com/gpu."
    reason: Forbidden
  - expression: "!('podSecurity' in variables.walls) || variables.exempt.exists(code, code.startsWith('pod-security')) || (oldObject != null || !object.spec.?hostPID.orValue(false)) && variables.containers.all(c, !c.?securityContext.?privileged.orValue(false) && !c.?securityContext.?capabilities.?add.orValue([]).exists(name, name in ['SYS_ADMIN', 'ALL']))"
    message: "[pod-security-privileged] no grant covers privileged, SYS_ADMIN or hostPID. Fix: remove it."
    reason: Forbidden
  variables:
  - expression: namespaceObject.metadata.?annotations[?'sublet.dev/enforced-walls'].orValue('').split(',')
    name: walls
  - expression: namespaceObject.metadata.?annotations[?'sublet.dev/exempt-rules'].orValue('').split(',')
    name: exempt
  - expression: object.metadata.?annotations.orValue({})
    name: annotations
  - expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    name: oldAnnotations
  - expression: object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue')
    name: gated
  - expression: "'sublet.dev/gpu-direct' in namespaceObject.metadata.?annotations.orValue({}) && dyn(object.spec.containers).exists(c, has(c.resources) && has(c.resources.limits) && 'nvidia.com/gpu' in c.resources.limits && c.resources.limits['nvidia.com/gpu'] != '0')"
    name: mayUseGpuDirect
  - expression: "oldObject == null ? dyn(object.spec.containers + object.spec.?initContainers.orValue([])) : dyn(object.spec.?ephemeralContainers.orValue([]) .filter(c, !oldObject.spec.?ephemeralContainers.orValue([]).exists(old, old.name == c.name)))"
    name: containers
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-new-pods
spec:
  policyName: sublet-new-pods
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-env-keys
spec:
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: sublet.dev/tenant
        operator: Exists
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - configmaps
      - secrets
  validations:
  - expression: size(variables.added) == 0 || !('gpus' in variables.walls) || 'env-key' in variables.exempt
    messageExpression: "'[env-key] through envFrom, the key ' + variables.added[0] + ' would reach devices or GPU memory that a pod was not given. Fix: remove or rename the key.'"
    reason: Forbidden
  variables:
  - expression: namespaceObject.metadata.?annotations[?'sublet.dev/enforced-walls'].orValue('').split(',')
    name: walls
  - expression: namespaceObject.metadata.?annotations[?'sublet.dev/exempt-rules'].orValue('').split(',')
    name: exempt
  - expression: "['NVIDIA_VISIBLE_DEVICES', 'NVIDIA_IMEX_CHANNELS', 'NVIDIA_MIG_CONFIG_DEVICES', 'NVIDIA_MIG_MONITOR_DEVICES', 'DOCKER_RESOURCE_GPU', 'NVIDIA_MOFED', 'NVIDIA_GDS', 'NVIDIA_GDRCOPY', 'NVIDIA_NVSWITCH', 'NVIDIA_GPU_MEMORY_REQUEST', 'NVIDIA_GPU_MEMORY_LIMIT'] .filter(key, has(object.data) && key in object.data && !(oldObject != null && has(oldObject.data) && key in oldObject.data && oldObject.data[key] == object.data[key]))"
    name: added
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-env-keys
spec:
  policyName: sublet-env-keys
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-own-objects
spec:
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: sublet.dev/tenant
        operator: Exists
    resourceRules:
    - apiGroups:
      - resource.k8s.io
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - resourceclaims
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - configmaps
  validations:
  - expression: "!variables.isOurs || variables.isTheQueue || request.operation != 'CREATE' && variables.isTrusted"
    message: names that start with sublet-gpus- are kept for what Sublet's queue makes for a pod, and that goes with the pod
    reason: Forbidden
  - expression: "!variables.isAllowedNow || variables.isTheQueue"
    message: only Sublet's queue may set sublet.dev/allowed; it does when a pod with this claim has its turn
    reason: Forbidden
  - expression: variables.isOurs || request.userInfo.username != 'system:serviceaccount:sublet-system:sublet-queue' || request.operation == 'UPDATE' && request.resource.resource == 'resourceclaims' && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && object.metadata.?finalizers == oldObject.metadata.?finalizers
    message: Sublet's queue may write only what is named sublet-gpus-, and allow other claims
    reason: Forbidden
  - expression: request.operation != 'CREATE' || request.resource.resource != 'resourceclaims' || !('gpus' in variables.walls) || 'claim-unbounded' in variables.exempt || !object.spec.?devices.?requests.orValue([]).exists(r, r.?exactly.orValue(r).?adminAccess.orValue(false))
    message: "[claim-unbounded] admin access reaches other pods' devices. Fix: remove adminAccess."
    reason: Forbidden
  variables:
  - expression: namespaceObject.metadata.?annotations[?'sublet.dev/enforced-walls'].orValue('').split(',')
    name: walls
  - expression: namespaceObject.metadata.?annotations[?'sublet.dev/exempt-rules'].orValue('').split(',')
    name: exempt
  - expression: "(object == null ? oldObject : object).metadata.name.startsWith('sublet-gpus-')"
    name: isOurs
  - expression: authorizer.group('sublet.dev').resource('queue').check('release').allowed()
    name: isTheQueue
  - expression: "authorizer.group(request.resource.group).resource(request.resource.resource) .check(request.operation == 'DELETE' ? 'delete' : 'update').allowed()"
    name: isTrusted
  - expression: request.operation == 'UPDATE' && request.resource.resource == 'resourceclaims' && object.metadata.?annotations[?'sublet.dev/allowed'].orValue('') == object.metadata.uid && oldObject.metadata.?annotations[?'sublet.dev/allowed'].orValue('') != object.metadata.uid
    name: isAllowedNow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-own-objects
spec:
  policyName: sublet-own-objects
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-claim-backstop
spec:
  matchConditions:
  - expression: "!object.metadata.name.startsWith('sublet-gpus-') && object.metadata.?annotations[?'sublet.dev/allowed'].orValue('') != object.metadata.uid && object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()"
    name: is-allocated-unseen
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: sublet.dev/tenant
        operator: Exists
      - key: sublet.dev/bypass
        operator: DoesNotExist
    resourceRules:
    - apiGroups:
      - resource.k8s.io
      apiVersions:
      - "*"
      operations:
      - UPDATE
      resources:
      - resourceclaims/status
  validations:
  - expression: "!('gpus' in variables.walls) || !object.status.allocation.?devices.?results.orValue([]).exists(result, result.driver.matches('(^|[.])gpu[.]'))"
    message: this claim asks for GPUs, and has not been through Sublet's queue; delete its pod, and create that again
    reason: Forbidden
  variables:
  - expression: namespaceObject.metadata.?annotations[?'sublet.dev/enforced-walls'].orValue('').split(',')
    name: walls
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-claim-backstop
spec:
  policyName: sublet-claim-backstop
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-namespaces
spec:
  matchConstraints:
    objectSelector:
      matchExpressions:
      - key: sublet.dev/tenant
        operator: Exists
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - namespaces
      - namespaces/finalize
      - namespaces/status
  validations:
  - expression: variables.untouched || authorizer.group('sublet.dev').resource('tenants').check('manage').allowed()
    message: a namespace's tenant and Pod Security level come from its Tenant; change that instead
    reason: Forbidden
  variables:
  - expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"
    name: oldLabels
  - expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    name: oldAnnotations
  - expression: object.metadata.?labels.orValue({})
    name: labels
  - expression: object.metadata.?annotations.orValue({})
    name: annotations
  - expression: "'podSecurity' in variables.oldAnnotations[?'sublet.dev/enforced-walls'].orValue('').split(',') ? '^(sublet[.]dev|pod-security[.]kubernetes[.]io)/' : '^sublet[.]dev/'"
    name: guarded
  - expression: "[[variables.oldLabels, variables.labels], [variables.labels, variables.oldLabels], [variables.oldAnnotations, variables.annotations], [variables.annotations, variables.oldAnnotations]] .all(pair, pair[0].all(key, !key.matches(variables.guarded) || key in pair[1] && pair[0][key] == pair[1][key]))"
    name: untouched
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-namespaces
spec:
  policyName: sublet-namespaces
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-managed-objects
spec:
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: sublet.dev/tenant
        operator: Exists
    objectSelector:
      matchExpressions:
      - key: sublet.dev/managed
        operator: Exists
    resourceRules:
    - apiGroups:
      - "*"
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - "*"
      scope: Namespaced
  validations:
  - expression: "authorizer.group(request.resource.group).resource(request.resource.resource) .check(request.operation == 'DELETE' ? 'delete' : 'patch').allowed()"
    message: Sublet manages objects with the label sublet.dev/managed; change the Tenant or the source instead
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-managed-objects
spec:
  policyName: sublet-managed-objects
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-network-policies
spec:
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: sublet.dev/tenant
        operator: Exists
    resourceRules:
    - apiGroups:
      - networking.k8s.io
      - cilium.io
      - projectcalico.org
      - crd.projectcalico.org
      - security.istio.io
      - policy.linkerd.io
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      resources:
      - networkpolicies
      - ciliumnetworkpolicies
      - authorizationpolicies
      - peerauthentications
      - servers
      - serverauthorizations
  validations:
  - expression: "!('network' in namespaceObject.metadata.?annotations[?'sublet.dev/enforced-walls'].orValue('').split(',')) || authorizer.group(request.resource.group).resource(request.resource.resource).check('create').allowed()"
    message: policies add up, so this one could widen the tenant's network wall; ask an admin to change the Tenant
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-network-policies
spec:
  policyName: sublet-network-policies
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-role-bindings
spec:
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: sublet.dev/tenant
        operator: Exists
    resourceRules:
    - apiGroups:
      - rbac.authorization.k8s.io
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - rolebindings
  validations:
  - expression: oldObject == null || !('sublet.dev/managed' in oldObject.metadata.?labels.orValue({})) || !object.metadata.name.startsWith('sublet-') || variables.exempt
    message: Sublet manages objects with the label sublet.dev/managed; change the Tenant or the source instead
    reason: Forbidden
  - expression: object.?subjects.orValue([]).all(subject, subject.kind == 'ServiceAccount' && (!has(subject.namespace) || subject.namespace in variables.own)) || variables.exempt
    message: roles can be given only to the tenant's own service accounts; an admin adds people to the Tenant
    reason: Forbidden
  - expression: "!object.metadata.name.startsWith('sublet-') || variables.exempt"
    message: names that start with sublet- are kept for Sublet's own bindings; choose another
    reason: Forbidden
  variables:
  - expression: namespaceObject.metadata.?annotations.orValue({})
    name: annotations
  - expression: variables.annotations[?'sublet.dev/namespaces'].orValue('').split(',') + ['']
    name: own
  - expression: "!('access' in variables.annotations[?'sublet.dev/enforced-walls'].orValue('').split(',')) || authorizer.group('rbac.authorization.k8s.io').resource('rolebindings').check('create').allowed()"
    name: exempt
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-role-bindings
spec:
  policyName: sublet-role-bindings
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-volumes
spec:
  matchConstraints:
    objectSelector:
      matchExpressions:
      - key: sublet.dev/tenant
        operator: Exists
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - persistentvolumes
  validations:
  - expression: variables.claimant == '' || !('sublet.dev/tenant' in object.metadata.?labels.orValue({})) || variables.claimant in object.metadata.?annotations[?'sublet.dev/namespaces'].orValue(variables.claimant).split(',') || has(oldObject.spec.claimRef) && has(oldObject.spec.claimRef.namespace) && oldObject.spec.claimRef.namespace == variables.claimant
    message: another tenant has used this volume; wipe it, then remove its label sublet.dev/tenant
    reason: Forbidden
  variables:
  - expression: "has(object.spec.claimRef) && has(object.spec.claimRef.namespace) ? object.spec.claimRef.namespace : ''"
    name: claimant
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-volumes
spec:
  policyName: sublet-volumes
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-queue-nodes
spec:
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:sublet-system:sublet-queue'
    name: by-the-queue
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - nodes
  validations:
  - expression: object.spec.?taints == oldObject.spec.?taints && object.spec.?podCIDRs == oldObject.spec.?podCIDRs && object.spec.?providerID == oldObject.spec.?providerID && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && object.metadata.?finalizers == oldObject.metadata.?finalizers && [[variables.oldLabels, variables.labels], [variables.labels, variables.oldLabels]] .all(pair, pair[0].all(key, key in ['nvidia.com/mig.config', 'nvidia.com/mig.config.state'] || key in pair[1] && pair[0][key] == pair[1][key])) && [[variables.oldAnnotations, variables.annotations], [variables.annotations, variables.oldAnnotations]] .all(pair, pair[0].all(key, key.startsWith('sublet.dev/') || key in pair[1] && pair[0][key] == pair[1][key]))
    message: Sublet's queue may change only a node's cordon, its MIG layout and its sublet.dev/ annotations
    reason: Forbidden
  - expression: "variables.wasCordoned ? variables.wasOurs || variables.isCordoned && !variables.isOurs : !variables.isCordoned || variables.isOurs"
    message: Sublet's queue has to mark its own cordon, and may neither lift nor claim another
    reason: Forbidden
  variables:
  - expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"
    name: oldLabels
  - expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    name: oldAnnotations
  - expression: object.metadata.?labels.orValue({})
    name: labels
  - expression: object.metadata.?annotations.orValue({})
    name: annotations
  - expression: oldObject.spec.?unschedulable.orValue(false)
    name: wasCordoned
  - expression: object.spec.?unschedulable.orValue(false)
    name: isCordoned
  - expression: variables.oldAnnotations[?'sublet.dev/cordoned'].orValue('') == 'true'
    name: wasOurs
  - expression: variables.annotations[?'sublet.dev/cordoned'].orValue('') == 'true'
    name: isOurs
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-queue-nodes
spec:
  policyName: sublet-queue-nodes
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  annotations:
    admissions.enforcer/disabled: "true"
  name: sublet
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sublet-webhook
      namespace: sublet-system
      path: /mutate
  failurePolicy: Fail
  name: pods.enforce.mutate.sublet.dev
  namespaceSelector:
    matchExpressions:
    - key: sublet.dev/tenant
      operator: Exists
    - key: sublet.dev/bypass
      operator: DoesNotExist
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - sublet-system
    matchLabels:
      sublet.dev/mode: enforce
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - "*"
    operations:
    - CREATE
    resources:
    - pods
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sublet-webhook
      namespace: sublet-system
      path: /mutate
  failurePolicy: Fail
  matchConditions:
  - expression: object.spec != oldObject.spec
    name: spec-changes
  - expression: oldObject == null || !oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue') || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue')
    name: not-a-release
  name: enforce.mutate.sublet.dev
  namespaceSelector:
    matchExpressions:
    - key: sublet.dev/tenant
      operator: Exists
    - key: sublet.dev/bypass
      operator: DoesNotExist
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - sublet-system
    matchLabels:
      sublet.dev/mode: enforce
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - "*"
    operations:
    - UPDATE
    resources:
    - pods
    - pods/ephemeralcontainers
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sublet-webhook
      namespace: sublet-system
      path: /mutate
  failurePolicy: Fail
  matchConditions:
  - expression: oldObject == null || object.metadata.?annotations[?'sublet.dev/submitter'] != oldObject.metadata.?annotations[?'sublet.dev/submitter']
    name: submitter-changes
  - expression: "!has(object.metadata.ownerReferences) || !request.userInfo.username.startsWith('system:') || request.userInfo.username.startsWith('system:serviceaccount:') && !request.userInfo.username.startsWith('system:serviceaccount:kube-system:')"
    name: not-a-controller
  name: submitter.mutate.sublet.dev
  namespaceSelector:
    matchExpressions:
    - key: sublet.dev/tenant
      operator: Exists
    - key: sublet.dev/bypass
      operator: DoesNotExist
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - sublet-system
    matchLabels:
      sublet.dev/mode: enforce
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - replicationcontrollers
  - apiGroups:
    - apps
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - daemonsets
    - deployments
    - replicasets
    - statefulsets
  - apiGroups:
    - batch
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - cronjobs
    - jobs
  - apiGroups:
    - kubeflow.org
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - jaxjobs
    - mpijobs
    - notebooks
    - paddlejobs
    - pytorchjobs
    - tfjobs
    - xgboostjobs
  - apiGroups:
    - trainer.kubeflow.org
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - trainjobs
  - apiGroups:
    - serving.kserve.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - inferenceservices
    - llminferenceservices
  - apiGroups:
    - argoproj.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - rollouts
  - apiGroups:
    - ray.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - rayclusters
    - raycronjobs
    - rayjobs
    - rayservices
  - apiGroups:
    - jobset.x-k8s.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - jobsets
  - apiGroups:
    - leaderworkerset.x-k8s.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - leaderworkersets
  - apiGroups:
    - disaggregatedset.x-k8s.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - disaggregatedsets
  - apiGroups:
    - kubernetes.dask.org
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - daskclusters
    - daskjobs
    - daskworkergroups
  - apiGroups:
    - serving.knative.dev
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - services
  - apiGroups:
    - sparkoperator.k8s.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - scheduledsparkapplications
    - sparkapplications
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sublet-webhook
      namespace: sublet-system
      path: /mutate
  failurePolicy: Fail
  matchConditions:
  - expression: "(request.resource.resource == 'jobs' ? !has(object.spec.managedBy) : oldObject == null || object.spec.template != oldObject.spec.template || !object.spec.template.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'fleet.sublet.dev/stand-in')) || oldObject != null && object.metadata.?annotations[?'sublet.dev/placement'] != oldObject.metadata.?annotations[?'sublet.dev/placement'] || oldObject == null && object.metadata.?annotations[?'sublet.dev/placement'].hasValue()"
    name: loose-or-moved
  name: fleet.mutate.sublet.dev
  namespaceSelector:
    matchExpressions:
    - key: sublet.dev/tenant
      operator: Exists
    - key: sublet.dev/bypass
      operator: DoesNotExist
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - sublet-system
    matchLabels:
      sublet.dev/mode: enforce
  objectSelector:
    matchLabels:
      sublet.dev/fleet: "true"
  rules:
  - apiGroups:
    - batch
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - jobs
  - apiGroups:
    - apps
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - deployments
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  annotations:
    admissions.enforcer/disabled: "true"
  name: sublet
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sublet-webhook
      namespace: sublet-system
      path: /validate
  failurePolicy: Fail
  name: pods.enforce.validate.sublet.dev
  namespaceSelector:
    matchExpressions:
    - key: sublet.dev/tenant
      operator: Exists
    - key: sublet.dev/bypass
      operator: DoesNotExist
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - sublet-system
    matchLabels:
      sublet.dev/mode: enforce
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - "*"
    operations:
    - CREATE
    resources:
    - pods
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sublet-webhook
      namespace: sublet-system
      path: /validate
  failurePolicy: Fail
  matchConditions:
  - expression: oldObject == null || object.spec.?parallelism.orValue(0) > oldObject.spec.?parallelism.orValue(0) || object.metadata.?labels[?'workload-class'].orValue('') != oldObject.metadata.?labels[?'workload-class'].orValue('') || object.metadata.?labels[?'sublet.dev/gang-size'].orValue('') != oldObject.metadata.?labels[?'sublet.dev/gang-size'].orValue('') || object.metadata.?labels[?'sublet.dev/fleet'].orValue('') != oldObject.metadata.?labels[?'sublet.dev/fleet'].orValue('') || object.metadata.?labels[?'istio.io/dataplane-mode'].orValue('') != oldObject.metadata.?labels[?'istio.io/dataplane-mode'].orValue('') || object.metadata.?annotations[?'traffic.sidecar.istio.io/excludeInboundPorts'].orValue('') != oldObject.metadata.?annotations[?'traffic.sidecar.istio.io/excludeInboundPorts'].orValue('') || object.metadata.?annotations[?'traffic.sidecar.istio.io/includeInboundPorts'].orValue('') != oldObject.metadata.?annotations[?'traffic.sidecar.istio.io/includeInboundPorts'].orValue('') || object.metadata.?annotations[?'config.linkerd.io/skip-inbound-ports'].orValue('') != oldObject.metadata.?annotations[?'config.linkerd.io/skip-inbound-ports'].orValue('') || object.metadata.?annotations[?'sublet.dev/gpu-family'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/gpu-family'].orValue('') || object.metadata.?annotations[?'sublet.dev/gpu-model'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/gpu-model'].orValue('') || object.metadata.?annotations[?'sublet.dev/min-compute-capability'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/min-compute-capability'].orValue('') || object.metadata.?annotations[?'sublet.dev/min-cuda'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/min-cuda'].orValue('') || object.metadata.?annotations[?'sublet.dev/interconnect'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/interconnect'].orValue('') || object.metadata.?annotations[?'sublet.dev/min-bandwidth'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/min-bandwidth'].orValue('') || object.metadata.?annotations[?'sublet.dev/gpu-memory'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/gpu-memory'].orValue('') || object.metadata.?annotations[?'sublet.dev/cluster-selector'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/cluster-selector'].orValue('') || object.metadata.?annotations[?'sublet.dev/failover'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/failover'].orValue('') || object.metadata.?annotations[?'sublet.dev/spread'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/spread'].orValue('') || object.spec.?template.or(object.spec.?jobTemplate).orValue(object.spec) != oldObject.spec.?template.or(oldObject.spec.?jobTemplate).orValue(oldObject.spec)
    name: pods-change
  - expression: oldObject == null || !oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue') || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue')
    name: not-a-release
  - expression: request.resource.resource != 'services' || has(object.spec.externalIPs) || object.spec.?type.orValue('') in ['NodePort', 'LoadBalancer']
    name: not-an-internal-service
  - expression: oldObject == null || request.resource.resource != 'persistentvolumeclaims' || !authorizer.group('').resource('persistentvolumes').check('update').allowed()
    name: not-the-volume-controller
  name: enforce.validate.sublet.dev
  namespaceSelector:
    matchExpressions:
    - key: sublet.dev/tenant
      operator: Exists
    - key: sublet.dev/bypass
      operator: DoesNotExist
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - sublet-system
    matchLabels:
      sublet.dev/mode: enforce
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - persistentvolumeclaims
    - services
  - apiGroups:
    - ""
    apiVersions:
    - "*"
    operations:
    - UPDATE
    resources:
    - pods
    - pods/ephemeralcontainers
    - pods/resize
  - apiGroups:
    - ""
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - replicationcontrollers
  - apiGroups:
    - apps
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - daemonsets
    - deployments
    - replicasets
    - statefulsets
  - apiGroups:
    - batch
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - cronjobs
    - jobs
  - apiGroups:
    - kubeflow.org
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - jaxjobs
    - mpijobs
    - notebooks
    - paddlejobs
    - pytorchjobs
    - tfjobs
    - xgboostjobs
  - apiGroups:
    - trainer.kubeflow.org
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - trainjobs
  - apiGroups:
    - serving.kserve.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - inferenceservices
    - llminferenceservices
  - apiGroups:
    - argoproj.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - rollouts
  - apiGroups:
    - ray.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - rayclusters
    - raycronjobs
    - rayjobs
    - rayservices
  - apiGroups:
    - jobset.x-k8s.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - jobsets
  - apiGroups:
    - leaderworkerset.x-k8s.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - leaderworkersets
  - apiGroups:
    - disaggregatedset.x-k8s.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - disaggregatedsets
  - apiGroups:
    - kubernetes.dask.org
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - daskclusters
    - daskjobs
    - daskworkergroups
  - apiGroups:
    - serving.knative.dev
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - services
  - apiGroups:
    - sparkoperator.k8s.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - scheduledsparkapplications
    - sparkapplications
  sideEffects: NoneOnDryRun
  timeoutSeconds: 10
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sublet-webhook
      namespace: sublet-system
      path: /validate
  failurePolicy: Ignore
  name: pods.audit.validate.sublet.dev
  namespaceSelector:
    matchExpressions:
    - key: sublet.dev/tenant
      operator: Exists
    - key: sublet.dev/bypass
      operator: DoesNotExist
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - sublet-system
    matchLabels:
      sublet.dev/mode: audit
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - "*"
    operations:
    - CREATE
    resources:
    - pods
  sideEffects: NoneOnDryRun
  timeoutSeconds: 2
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sublet-webhook
      namespace: sublet-system
      path: /validate
  failurePolicy: Ignore
  matchConditions:
  - expression: oldObject == null || object.spec.?parallelism.orValue(0) > oldObject.spec.?parallelism.orValue(0) || object.metadata.?labels[?'workload-class'].orValue('') != oldObject.metadata.?labels[?'workload-class'].orValue('') || object.metadata.?labels[?'sublet.dev/gang-size'].orValue('') != oldObject.metadata.?labels[?'sublet.dev/gang-size'].orValue('') || object.metadata.?labels[?'sublet.dev/fleet'].orValue('') != oldObject.metadata.?labels[?'sublet.dev/fleet'].orValue('') || object.metadata.?labels[?'istio.io/dataplane-mode'].orValue('') != oldObject.metadata.?labels[?'istio.io/dataplane-mode'].orValue('') || object.metadata.?annotations[?'traffic.sidecar.istio.io/excludeInboundPorts'].orValue('') != oldObject.metadata.?annotations[?'traffic.sidecar.istio.io/excludeInboundPorts'].orValue('') || object.metadata.?annotations[?'traffic.sidecar.istio.io/includeInboundPorts'].orValue('') != oldObject.metadata.?annotations[?'traffic.sidecar.istio.io/includeInboundPorts'].orValue('') || object.metadata.?annotations[?'config.linkerd.io/skip-inbound-ports'].orValue('') != oldObject.metadata.?annotations[?'config.linkerd.io/skip-inbound-ports'].orValue('') || object.metadata.?annotations[?'sublet.dev/gpu-family'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/gpu-family'].orValue('') || object.metadata.?annotations[?'sublet.dev/gpu-model'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/gpu-model'].orValue('') || object.metadata.?annotations[?'sublet.dev/min-compute-capability'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/min-compute-capability'].orValue('') || object.metadata.?annotations[?'sublet.dev/min-cuda'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/min-cuda'].orValue('') || object.metadata.?annotations[?'sublet.dev/interconnect'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/interconnect'].orValue('') || object.metadata.?annotations[?'sublet.dev/min-bandwidth'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/min-bandwidth'].orValue('') || object.metadata.?annotations[?'sublet.dev/gpu-memory'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/gpu-memory'].orValue('') || object.metadata.?annotations[?'sublet.dev/cluster-selector'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/cluster-selector'].orValue('') || object.metadata.?annotations[?'sublet.dev/failover'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/failover'].orValue('') || object.metadata.?annotations[?'sublet.dev/spread'].orValue('') != oldObject.metadata.?annotations[?'sublet.dev/spread'].orValue('') || object.spec.?template.or(object.spec.?jobTemplate).orValue(object.spec) != oldObject.spec.?template.or(oldObject.spec.?jobTemplate).orValue(oldObject.spec)
    name: pods-change
  - expression: oldObject == null || !oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue') || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue')
    name: not-a-release
  - expression: request.resource.resource != 'services' || has(object.spec.externalIPs) || object.spec.?type.orValue('') in ['NodePort', 'LoadBalancer']
    name: not-an-internal-service
  - expression: oldObject == null || request.resource.resource != 'persistentvolumeclaims' || !authorizer.group('').resource('persistentvolumes').check('update').allowed()
    name: not-the-volume-controller
  name: audit.validate.sublet.dev
  namespaceSelector:
    matchExpressions:
    - key: sublet.dev/tenant
      operator: Exists
    - key: sublet.dev/bypass
      operator: DoesNotExist
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - sublet-system
    matchLabels:
      sublet.dev/mode: audit
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - persistentvolumeclaims
    - services
  - apiGroups:
    - ""
    apiVersions:
    - "*"
    operations:
    - UPDATE
    resources:
    - pods
    - pods/ephemeralcontainers
    - pods/resize
  - apiGroups:
    - ""
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - replicationcontrollers
  - apiGroups:
    - apps
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - daemonsets
    - deployments
    - replicasets
    - statefulsets
  - apiGroups:
    - batch
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - cronjobs
    - jobs
  - apiGroups:
    - kubeflow.org
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - jaxjobs
    - mpijobs
    - notebooks
    - paddlejobs
    - pytorchjobs
    - tfjobs
    - xgboostjobs
  - apiGroups:
    - trainer.kubeflow.org
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - trainjobs
  - apiGroups:
    - serving.kserve.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - inferenceservices
    - llminferenceservices
  - apiGroups:
    - argoproj.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - rollouts
  - apiGroups:
    - ray.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - rayclusters
    - raycronjobs
    - rayjobs
    - rayservices
  - apiGroups:
    - jobset.x-k8s.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - jobsets
  - apiGroups:
    - leaderworkerset.x-k8s.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - leaderworkersets
  - apiGroups:
    - disaggregatedset.x-k8s.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - disaggregatedsets
  - apiGroups:
    - kubernetes.dask.org
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - daskclusters
    - daskjobs
    - daskworkergroups
  - apiGroups:
    - serving.knative.dev
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - services
  - apiGroups:
    - sparkoperator.k8s.io
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - scheduledsparkapplications
    - sparkapplications
  sideEffects: NoneOnDryRun
  timeoutSeconds: 2
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sublet-webhook
      namespace: sublet-system
      path: /validate
  failurePolicy: Ignore
  name: autoscalers.validate.sublet.dev
  namespaceSelector:
    matchExpressions:
    - key: sublet.dev/tenant
      operator: Exists
    - key: sublet.dev/bypass
      operator: DoesNotExist
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - sublet-system
    matchLabels:
      sublet.dev/mode: enforce
  rules:
  - apiGroups:
    - autoscaling
    apiVersions:
    - "*"
    operations:
    - CREATE
    - UPDATE
    resources:
    - horizontalpodautoscalers
  sideEffects: NoneOnDryRun
  timeoutSeconds: 2
---
apiVersion: v1
data:
  version: "0.1.0"
kind: ConfigMap
metadata:
  name: installation
  namespace: sublet-system
