use serde_json::{Value, json};
use sublet_api::TenantSpec;

use crate::{Context, Verdict, judge, mutate_pod};

pub(crate) fn spec(tenant: Value) -> TenantSpec {
    serde_json::from_value(tenant).unwrap()
}

pub(crate) fn pod(resources: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"},
        "spec": {"containers": [{"name": "main", "image": "x", "resources": resources}]},
    })
}

pub(crate) fn gpu_pod(class: Option<&str>) -> Value {
    let mut pod = pod(json!({"limits": {"nvidia.com/gpu": 1}}));
    if let Some(class) = class {
        pod["metadata"]["labels"] = json!({"workload-class": class});
    }
    pod
}

/// Also asserts that a second pass is empty.
pub(crate) fn mutated(tenant: Value, pod: &Value) -> Value {
    let spec = spec(tenant);
    let context = Context::new("alpha", &spec);
    let patch: json_patch::Patch = serde_json::from_value(mutate_pod(pod, &context).into()).unwrap();
    let mut after = pod.clone();
    json_patch::patch(&mut after, &patch).unwrap();
    assert_eq!(mutate_pod(&after, &context), [Value::Null; 0]);
    after
}

pub(crate) fn codes(verdict: Verdict) -> Vec<&'static str> {
    verdict.violations.iter().map(|violation| violation.code).collect()
}

pub(crate) fn refusals(tenant: Value, object: &Value) -> Vec<&'static str> {
    codes(judge(object, None, &Context::new("alpha", &spec(tenant))))
}
