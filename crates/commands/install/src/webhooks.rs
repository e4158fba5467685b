//! Which requests reach the webhook. As few as can be: each costs the API server about a third more,
//! and fails while the webhook is down.

use std::str::FromStr;

use http::Uri;
use serde_json::{Value, json};
use sublet_api::fleet::STAND_IN;
use sublet_api::names::annotation::{CLUSTER_SELECTOR, FAILOVER, SPREAD};
use sublet_api::names::{self, GATE, label};
use sublet_gpu::Need;

/// The kinds whose templates are judged when they are submitted, by API group.
pub(crate) const WORKLOADS: [(&str, &[&str]); 14] = [
    ("", &["replicationcontrollers"]),
    ("apps", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("batch", &["cronjobs", "jobs"]),
    ("kubeflow.org", &["jaxjobs", "mpijobs", "notebooks", "paddlejobs", "pytorchjobs", "tfjobs", "xgboostjobs"]),
    ("trainer.kubeflow.org", &["trainjobs"]),
    ("serving.kserve.io", &["inferenceservices", "llminferenceservices"]),
    ("argoproj.io", &["rollouts"]),
    ("ray.io", &["rayclusters", "raycronjobs", "rayjobs", "rayservices"]),
    ("jobset.x-k8s.io", &["jobsets"]),
    ("leaderworkerset.x-k8s.io", &["leaderworkersets"]),
    ("disaggregatedset.x-k8s.io", &["disaggregatedsets"]),
    ("kubernetes.dask.org", &["daskclusters", "daskjobs", "daskworkergroups"]),
    ("serving.knative.dev", &["services"]),
    ("sparkoperator.k8s.io", &["scheduledsparkapplications", "sparkapplications"]),
];

/// Where the API server finds `serve`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Endpoint {
    /// The Service `sublet-webhook` in Sublet's namespace.
    #[default]
    InCluster,
    Url(String),
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url: Option<Uri> = text.parse().ok();
        match url.as_ref().and_then(|url| Some((url.scheme_str()?, url.authority()?, url.path(), url.query()))) {
            Some(("https", authority, "" | "/", None)) => Ok(Self::Url(format!("https://{authority}"))),
            _ => Err("write https://HOST:PORT, such as https://127.0.0.1:8443"),
        }
    }
}

/// Without a caBundle: `serve` keeps that, and applying these again leaves it alone.
pub(crate) fn configurations(endpoint: &Endpoint) -> [Value; 2] {
    let mut mutate = webhook(endpoint, "mutate", "enforce");
    mutate["rules"] = json!([rule("", &["pods", "pods/ephemeralcontainers"], &["UPDATE"])]);
    // Another webhook may add a container after us.
    mutate["reinvocationPolicy"] = json!("IfNeeded");
    mutate["matchConditions"] = json!([
        condition("spec-changes", "object.spec != oldObject.spec"),
        condition("not-a-release", &not_a_release()),
    ]);

    let mut sign = webhook(endpoint, "mutate", "enforce");
    sign["name"] = json!(format!("submitter.mutate.{}", names::GROUP));
    sign["rules"] = json!(WORKLOADS.map(|(group, resources)| rule(group, resources, &["CREATE", "UPDATE"])));
    let submitter = |of| format!("{of}.metadata.?annotations[?'{}']", names::annotation::SUBMITTER);
    sign["matchConditions"] = json!([
        condition(
            "submitter-changes",
            &format!("oldObject == null || {} != {}", submitter("object"), submitter("oldObject"))
        ),
        condition(
            "not-a-controller",
            // Only the webhook can tell an operator's service account from a tenant's.
            "!has(object.metadata.ownerReferences) || !request.userInfo.username.startsWith('system:') \
             || request.userInfo.username.startsWith('system:serviceaccount:') \
             && !request.userInfo.username.startsWith('system:serviceaccount:kube-system:')"
        ),
    ]);

    let mut hold = webhook(endpoint, "mutate", "enforce");
    hold["name"] = json!(format!("fleet.mutate.{}", names::GROUP));
    hold["rules"] =
        json!([rule("batch", &["jobs"], &["CREATE", "UPDATE"]), rule("apps", &["deployments"], &["CREATE", "UPDATE"])]);
    hold["objectSelector"] = json!({"matchLabels": {label::FLEET: "true"}});
    let placement = |of| format!("{of}.metadata.?annotations[?'{}']", names::annotation::PLACEMENT);
    let is_loose = format!(
        "request.resource.resource == 'jobs' ? !has(object.spec.managedBy) : oldObject == null \
         || object.spec.template != oldObject.spec.template \
         || !object.spec.template.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{STAND_IN}')"
    );
    let is_moved = format!("oldObject != null && {} != {}", placement("object"), placement("oldObject"));
    let is_restored = format!("oldObject == null && {}.hasValue()", placement("object"));
    hold["matchConditions"] =
        json!([condition("loose-or-moved", &format!("({is_loose}) || {is_moved} || {is_restored}"))]);

    let validate = ["enforce", "audit"].map(|mode| {
        let mut validate = webhook(endpoint, "validate", mode);
        let mut rules = vec![
            rule("", &["persistentvolumeclaims", "services"], &["CREATE", "UPDATE"]),
            rule("", &["pods", "pods/ephemeralcontainers", "pods/resize"], &["UPDATE"]),
        ];
        rules.extend(WORKLOADS.map(|(group, resources)| rule(group, resources, &["CREATE", "UPDATE"])));
        validate["rules"] = rules.into();
        validate["matchConditions"] = json!([
            condition("pods-change", &pods_change()),
            condition("not-a-release", &not_a_release()),
            condition(
                "not-an-internal-service",
                "request.resource.resource != 'services' || has(object.spec.externalIPs) \
                 || object.spec.?type.orValue('') in ['NodePort', 'LoadBalancer']",
            ),
            condition(
                "not-the-volume-controller",
                "oldObject == null || request.resource.resource != 'persistentvolumeclaims' \
                 || !authorizer.group('').resource('persistentvolumes').check('update').allowed()",
            ),
        ]);
        [for_new_pods(&validate), validate]
    });
    // It only ever warns.
    let mut autoscalers = webhook(endpoint, "validate", "enforce");
    autoscalers["name"] = json!(format!("autoscalers.validate.{}", names::GROUP));
    autoscalers["rules"] = json!([rule("autoscaling", &["horizontalpodautoscalers"], &["CREATE", "UPDATE"])]);
    (autoscalers["failurePolicy"], autoscalers["timeoutSeconds"]) = (json!("Ignore"), json!(2));
    [
        configuration("Mutating", [for_new_pods(&mutate), mutate, sign, hold]),
        configuration("Validating", validate.concat().into_iter().chain([autoscalers])),
    ]
}

/// Its twin without conditions, each set of which would cost the API server a conversion of the pod.
fn for_new_pods(webhook: &Value) -> Value {
    let mut twin = webhook.clone();
    twin["name"] = json!(format!("pods.{}", webhook["name"].as_str().unwrap_or_default()));
    twin["rules"] = json!([rule("", &["pods"], &["CREATE"])]);
    twin.as_object_mut().and_then(|fields| fields.remove("matchConditions"));
    twin
}

/// Who may lift the gate is the admission policy's to decide, which it does while we are down too.
fn not_a_release() -> String {
    let gated = |pod| format!("{pod}.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{GATE}')");
    format!("oldObject == null || !{} || {}", gated("oldObject"), gated("object"))
}

/// Scaling down, suspending and finishing change no template, so they work while the webhook is down.
fn pods_change() -> String {
    let labels = [label::CLASS, label::GANG_SIZE, label::FLEET, "istio.io/dataplane-mode"].map(|key| ("labels", key));
    // A mesh's CNI plugin reads these only when the pod starts, which may be long after it is made.
    let ports = ["traffic.sidecar.istio.io/excludeInboundPorts", "traffic.sidecar.istio.io/includeInboundPorts"];
    let needs = Need::ANNOTATIONS.map(|(key, _)| key).into_iter().chain([CLUSTER_SELECTOR, FAILOVER, SPREAD]);
    let annotations =
        ports.into_iter().chain(["config.linkerd.io/skip-inbound-ports"]).chain(needs).map(|key| ("annotations", key));
    let parts = |of: &str| {
        let metadata = labels.into_iter().chain(annotations.clone());
        let mut parts: Vec<_> =
            metadata.map(|(map, key)| format!("{of}.metadata.?{map}[?'{key}'].orValue('')")).collect();
        parts.push(format!("{of}.spec.?template.or({of}.spec.?jobTemplate).orValue({of}.spec)"));
        parts
    };
    let changes = parts("object").into_iter().zip(parts("oldObject")).map(|(new, old)| format!(" || {new} != {old}"));
    let grows = "object.spec.?parallelism.orValue(0) > oldObject.spec.?parallelism.orValue(0)";
    format!("oldObject == null || {grows}{}", changes.collect::<String>())
}

fn configuration(kind: &str, webhooks: impl IntoIterator<Item = Value>) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": format!("{kind}WebhookConfiguration"),
        "metadata": {
            "name": names::WEBHOOK_CONFIGURATION,
            // AKS would otherwise take over each namespace selector, and the next server-side apply would conflict.
            "annotations": {"admissions.enforcer/disabled": "true"},
        },
        "webhooks": webhooks.into_iter().collect::<Value>(),
    })
}

fn webhook(endpoint: &Endpoint, path: &str, mode: &str) -> Value {
    let client_config = match endpoint {
        Endpoint::Url(url) => json!({"url": format!("{url}/{path}")}),
        Endpoint::InCluster => json!({"service": {
            "namespace": names::SYSTEM_NAMESPACE, "name": "sublet-webhook", "path": format!("/{path}"),
        }}),
    };
    json!({
        "name": format!("{mode}.{path}.{}", names::GROUP),
        "clientConfig": client_config,
        "admissionReviewVersions": ["v1"],
        // Audit warnings are counted in the Tenant's status.
        "sideEffects": "NoneOnDryRun",
        "failurePolicy": if mode == "enforce" { "Fail" } else { "Ignore" },
        "timeoutSeconds": if mode == "enforce" { 10 } else { 2 },
        "namespaceSelector": {
            "matchLabels": {label::MODE: mode},
            "matchExpressions": [
                {"key": label::TENANT, "operator": "Exists"},
                {"key": label::BYPASS, "operator": "DoesNotExist"},
                // Even a label set by hand cannot make these depend on us.
                {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", names::SYSTEM_NAMESPACE]},
            ],
        },
    })
}

fn rule(group: &str, resources: &[&str], operations: &[&str]) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["*"], "resources": resources, "operations": operations})
}

fn condition(name: &str, expression: &str) -> Value {
    json!({"name": name, "expression": expression})
}
