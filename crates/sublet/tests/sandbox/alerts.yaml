# For `promtool test rules`. Each alert has a case in which it fires, and one beside it in which it does not.
rule_files: [../../../../deploy/helm/sublet/monitoring/rules.yaml]
group_eval_order: [sublet-joins, sublet-alerts]
tests:
- interval: 1m
  input_series:
  - {series: 'sublet_namespace_info{namespace="a", tenant="alpha"}', values: 1+0x130}
  - {series: 'sublet_pod_gpu_utilization_ratio{namespace="a", pod="idle"}', values: 0+0x130}
  - {series: 'sublet_pod_gpu_utilization_ratio{namespace="a", pod="both"}', values: 0.5+0x130}
  - {series: 'DCGM_FI_DEV_GPU_UTIL{namespace="a", pod="both"}', values: 0+0x130}
  - {series: 'DCGM_FI_DEV_GPU_UTIL{namespace="gpu-operator", pod="exporter", gpu="0"}', values: 0+0x130}
  - series: DCGM_FI_PROF_GR_ENGINE_ACTIVE{namespace="gpu-operator", pod="exporter", exported_namespace="a", exported_pod="mig"}
    values: 0.25+0x130
  - {series: 'sublet_tenant_used_gpus{tenant="starved"}', values: 0+0x130}
  - {series: 'sublet_tenant_waiting_pods{tenant="starved", reason="NoRoom"}', values: 2+0x130}
  - {series: 'sublet_tenant_used_gpus{tenant="held"}', values: 0+0x130}
  - {series: 'sublet_tenant_waiting_pods{tenant="held", reason="OnHold"}', values: 2+0x130}
  - {series: 'sublet_tenant_guarantee_unmet{tenant="owed"}', values: 1+0x130}
  - {series: 'sublet_tenant_guarantee_unmet{tenant="served"}', values: 1+0x15 0+0x115}
  - {series: 'sublet_reviews_total{outcome="error"}', values: 0+0x20 1+1x10 11+0x40}
  - series: apiserver_admission_webhook_rejection_count{error_type="calling_webhook_error", name="enforce.mutate.sublet.dev"}
    values: 0+0x45 1+1x10 11+0x80
  - {series: sublet_metrics_api_up, values: 0+0x60}
  - {series: 'sublet_certificate_end_timestamp_seconds{certificate="serving"}', values: 600000+0x130}
  - {series: 'sublet_certificate_end_timestamp_seconds{certificate="authority"}', values: 30000000+0x130}
  - {series: 'sublet_member_state{cluster="lost", state="Unreachable"}', values: _x100 1+0x30}
  - {series: 'sublet_member_state{cluster="well", state="Ready"}', values: 1+0x130}
  - {series: 'sublet_stuck{role="queue", cause="LedgerNotWritten"}', values: _x120 1+0x10}
  - {series: 'sublet_stuck{role="webhook", cause="StaleWatch"}', values: _x125 1}
  - {series: 'sublet_short_reservations{tenant="short", reason="BlockTaken"}', values: _x100 1+0x30}
  - {series: 'sublet_short_reservations{tenant="mended", reason="PoolTooSmall"}', values: _x120 1+0x10}
  - {series: 'sublet_maintenance_nodes{phase="Scheduled", state="busy"}', values: 3+0x130}
  - {series: 'sublet_maintenance_nodes{phase="Active", state="busy"}', values: 0+0x100 1+0x30}
  promql_expr_test:
  - expr: sublet:pod_gpu_utilization:ratio + 0
    eval_time: 2m
    exp_samples:
    - {labels: '{tenant="alpha", namespace="a", pod="idle"}', value: 0}
    - {labels: '{tenant="alpha", namespace="a", pod="both"}', value: 0.5}
    - {labels: '{tenant="alpha", namespace="a", pod="mig"}', value: 0.25}
  - {expr: "count(sublet:source:up == 0)", eval_time: 2m, exp_samples: [{labels: "{}", value: 4}]}
  - expr: &firing count by (alertname, tenant, pod, certificate, cluster, cause) (ALERTS{alertstate="firing"})
    eval_time: 9m
    exp_samples: []
  - expr: *firing
    eval_time: 29m
    exp_samples:
    - &certificate {labels: '{alertname="SubletCertificateNearItsEnd", certificate="serving"}', value: 1}
    - &unmet {labels: '{alertname="SubletGuaranteeUnmet", tenant="owed"}', value: 1}
    - &webhook {labels: '{alertname="SubletWebhookFailing"}', value: 1}
  - {expr: *firing, eval_time: 40m, exp_samples: [*certificate, *unmet]}
  - {expr: *firing, eval_time: 54m, exp_samples: [*certificate, *unmet, *webhook]}
  - expr: *firing
    eval_time: 125m
    exp_samples:
    - *certificate
    - *unmet
    - *webhook
    - {labels: '{alertname="SubletIdleHolder", tenant="alpha", pod="idle"}', value: 1}
    - {labels: '{alertname="SubletTenantStarving", tenant="starved"}', value: 1}
    - {labels: '{alertname="SubletQueueDown"}', value: 1}
    - {labels: '{alertname="SubletStuck", cause="LedgerNotWritten"}', value: 1}
    - {labels: '{alertname="SubletMemberNotReady", cluster="lost"}', value: 1}
    - {labels: '{alertname="SubletReservationShort", tenant="short"}', value: 1}
    - {labels: '{alertname="SubletMaintenanceBlocked"}', value: 1}
