groups:
# These join what other exporters say of a pod or a namespace to its tenant. Each source may be missing.
- name: sublet-joins
  rules:
  - record: sublet:namespace:info
    expr: max by (namespace, tenant) (sublet_namespace_info)
  # Without honorLabels, Prometheus renames dcgm-exporter's labels. On MIG it has only the second metric.
  - record: sublet:pod_gpu_utilization:ratio
    expr: >-
      (max by (namespace, pod) (sublet_pod_gpu_utilization_ratio) or avg by (namespace, pod) (
      label_replace(label_replace(DCGM_FI_DEV_GPU_UTIL / 100 or DCGM_FI_PROF_GR_ENGINE_ACTIVE,
      "namespace", "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)")))
      * on (namespace) group_left (tenant) sublet:namespace:info
  - record: sublet:pod_gpu_memory:bytes
    expr: >-
      (max by (namespace, pod) (sublet_pod_gpu_memory_bytes) or sum by (namespace, pod) (
      label_replace(label_replace(DCGM_FI_DEV_FB_USED * 1048576,
      "namespace", "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)")))
      * on (namespace) group_left (tenant) sublet:namespace:info
  - record: sublet:namespace_policy_drops:rate5m
    labels: {direction: from}
    expr: >-
      sum by (namespace) (label_replace(rate(hubble_drop_total{reason=~"POLICY_DEN(IED|Y)"}[5m]),
      "namespace", "$1", "source_namespace", "(.*)")) * on (namespace) group_left (tenant) sublet:namespace:info
  - record: sublet:namespace_policy_drops:rate5m
    labels: {direction: to}
    expr: >-
      sum by (namespace) (label_replace(rate(hubble_drop_total{reason=~"POLICY_DEN(IED|Y)"}[5m]),
      "namespace", "$1", "destination_namespace", "(.*)")) * on (namespace) group_left (tenant) sublet:namespace:info
  - {record: "sublet:source:up", labels: {source: agent}, expr: max(sublet_agent_up) or vector(0)}
  - {record: "sublet:source:up", labels: {source: dcgm-exporter}, expr: group(DCGM_FI_DEV_FB_USED) or vector(0)}
  - {record: "sublet:source:up", labels: {source: metrics-api}, expr: max(sublet_metrics_api_up) or vector(0)}
  - record: sublet:source:up
    labels: {source: hubble}
    expr: group(hubble_drop_total{source_namespace!=""} or hubble_drop_total{destination_namespace!=""}) or vector(0)

- name: sublet-alerts
  rules:
  - alert: SubletIdleHolder
    expr: sublet:pod_gpu_utilization:ratio < 0.01
    for: 1h
    labels: {severity: info}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pod }} has held idle GPUs for an hour. Ask its owner, or set maxIdleSeconds."
  - alert: SubletTenantStarving
    expr: >-
      max by (tenant) (sublet_tenant_used_gpus) == 0
      and on (tenant) sublet_tenant_waiting_pods{reason=~"NoRoom|RoomHeld|Draining|NotLent|Layout"} > 0
    for: 2h
    labels: {severity: warning}
    annotations:
      summary: "Tenant {{ $labels.tenant }} has waited two hours with no GPU at all. Give it a guarantee, or set maxRunSeconds."
  # A reclaim may take a minimum run time, a disruption budget's delay and a grace period.
  - alert: SubletGuaranteeUnmet
    expr: max by (tenant) (sublet_tenant_guarantee_unmet) == 1
    for: 20m
    labels: {severity: warning}
    annotations:
      summary: "Tenant {{ $labels.tenant }} waits for GPUs that it is guaranteed. Run sublet doctor and sublet status."
  - alert: SubletReservationShort
    expr: max by (tenant) (sublet_short_reservations) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "A reservation of tenant {{ $labels.tenant }} cannot be kept in full. Its condition Short says why."
  - alert: SubletMaintenanceBlocked
    expr: max(sublet_maintenance_nodes{phase="Active", state="busy"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A maintenance window has begun, and some of its nodes are not empty. Its status says what keeps them.
  - alert: SubletWebhookFailing
    expr: >-
      absent(sublet_reviews_total) or sum(rate(sublet_reviews_total{outcome="error"}[2m])) > 0
      or sum(rate(apiserver_admission_webhook_rejection_count{error_type="calling_webhook_error", name=~".+[.]sublet[.]dev"}[2m])) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Sublet's webhook is failing, so tenants cannot create pods. Run sublet doctor; sublet bypass on is the way out.
  - alert: SubletQueueDown
    expr: absent(sublet_metrics_api_up)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica runs Sublet's queue, so no GPU pod starts and no usage is recorded. Read its log.
  - alert: SubletStuck
    expr: max by (role, cause) (sublet_stuck) > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "Sublet's {{ $labels.role }} role cannot do its work ({{ $labels.cause }}). sublet doctor and its /healthz have the fix."
  - alert: SubletMemberNotReady
    expr: max by (cluster) (sublet_member_state{state!="Ready"}) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The hub cannot use its member {{ $labels.cluster }}. Run sublet fleet status."
  # Each is renewed with ten days or more to go.
  - alert: SubletCertificateNearItsEnd
    expr: min by (certificate) (sublet_certificate_end_timestamp_seconds) - time() < 7 * 86400
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The webhook's {{ $labels.certificate }} certificate ends within a week and was not renewed. Read the webhook's log."
