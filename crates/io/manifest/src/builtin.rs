//! Reads Kubernetes' own kinds strictly, as an API server of 1.34 does, and the pods inside other projects' kinds.

use std::collections::BTreeMap;

use k8s_openapi::Resource;
use k8s_openapi::api::{apps, autoscaling, batch, core, networking, policy, rbac, resource};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use schemars::generate::{SchemaGenerator, SchemaSettings};
use serde_json::{Value, json};
use sublet_api::Invalid;

use crate::schema::{Checker, suggest};

/// With the kinds that have a schema here, these are all that the `KNOWN_GROUPS` have.
const RARE_KINDS: [(&str, &str); 10] = [
    ("networking.k8s.io/v1", "IPAddress"),
    ("networking.k8s.io/v1", "IngressClass"),
    ("networking.k8s.io/v1", "ServiceCIDR"),
    ("policy/v1", "Eviction"),
    ("apps/v1", "ControllerRevision"),
    ("v1", "Binding"),
    ("v1", "ComponentStatus"),
    ("v1", "Endpoints"),
    ("v1", "Event"),
    ("v1", "Node"),
];

const KNOWN_GROUPS: [&str; 6] = ["", "apps", "batch", "networking.k8s.io", "policy", "rbac.authorization.k8s.io"];
const QUANTITY: &str = r"^\s*[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?\s*$";

const MAKE_PODS: [&str; 7] = ["CronJob", "DaemonSet", "Deployment", "Job", "Pod", "ReplicaSet", "StatefulSet"];

/// Other projects' kinds that make pods, by group. Their schemas are their own, but for the pods.
const WORKLOADS: [(&str, &[&str]); 8] = [
    ("argoproj.io", &["Rollout"]),
    ("batch.volcano.sh", &["Job"]),
    ("jobset.x-k8s.io", &["JobSet"]),
    ("kubeflow.org", &["JAXJob", "MPIJob", "Notebook", "PaddleJob", "PyTorchJob", "TFJob", "XGBoostJob"]),
    ("leaderworkerset.x-k8s.io", &["LeaderWorkerSet"]),
    ("ray.io", &["RayCluster", "RayJob", "RayService"]),
    ("serving.kserve.io", &["InferenceService", "LLMInferenceService"]),
    ("trainer.kubeflow.org", &["TrainJob"]),
];

pub struct StrictReader {
    /// By kind: its API version and its schema, which is null for a rare kind.
    kinds: BTreeMap<&'static str, (&'static str, Value)>,
    pod: Value,
    checker: Checker,
}

impl Default for StrictReader {
    fn default() -> Self {
        fn kind<K: Resource + JsonSchema>(all: &mut SchemaGenerator) -> (&'static str, (&'static str, Value)) {
            (K::KIND, (K::API_VERSION, all.subschema_for::<K>().into()))
        }
        let all = &mut SchemaSettings::draft07().into_generator();
        let mut kinds = BTreeMap::from([
            kind::<apps::v1::DaemonSet>(all),
            kind::<apps::v1::Deployment>(all),
            kind::<apps::v1::ReplicaSet>(all),
            kind::<apps::v1::StatefulSet>(all),
            kind::<autoscaling::v2::HorizontalPodAutoscaler>(all),
            kind::<batch::v1::CronJob>(all),
            kind::<batch::v1::Job>(all),
            kind::<core::v1::ConfigMap>(all),
            kind::<core::v1::LimitRange>(all),
            kind::<core::v1::Namespace>(all),
            kind::<core::v1::PersistentVolume>(all),
            kind::<core::v1::PersistentVolumeClaim>(all),
            kind::<core::v1::Pod>(all),
            kind::<core::v1::PodTemplate>(all),
            kind::<core::v1::ReplicationController>(all),
            kind::<core::v1::ResourceQuota>(all),
            kind::<core::v1::Secret>(all),
            kind::<core::v1::Service>(all),
            kind::<core::v1::ServiceAccount>(all),
            kind::<networking::v1::Ingress>(all),
            kind::<networking::v1::NetworkPolicy>(all),
            kind::<policy::v1::PodDisruptionBudget>(all),
            kind::<rbac::v1::ClusterRole>(all),
            kind::<rbac::v1::ClusterRoleBinding>(all),
            kind::<rbac::v1::Role>(all),
            kind::<rbac::v1::RoleBinding>(all),
            kind::<resource::v1::ResourceClaim>(all),
            kind::<resource::v1::ResourceClaimTemplate>(all),
        ]);
        kinds.extend(RARE_KINDS.map(|(version, kind)| (kind, (version, Value::Null))));
        let pod = all.subschema_for::<core::v1::PodSpec>().into();
        let mut definitions = all.take_definitions(false);
        definitions.insert(Quantity::schema_name().into(), json!({"type": "number or string", "pattern": QUANTITY}));
        definitions.insert(IntOrString::schema_name().into(), json!({"type": "integer or string"}));
        for (name, schema) in &mut definitions {
            // Many a field that the schema requires has a default.
            if name.ends_with(".PodSpec") {
                schema["required"] = json!(["containers"]);
                schema["properties"]["containers"]["minItems"] = json!(1);
            } else if name.ends_with("JobSpec") || !schema["properties"]["template"].is_null() {
                schema["required"] = json!([if name.ends_with(".CronJobSpec") { "jobTemplate" } else { "template" }]);
            } else if name.ends_with("TemplateSpec") || MAKE_PODS.iter().any(|kind| name.ends_with(&format!(".{kind}")))
            {
                schema["required"] = json!(["spec"]);
            } else {
                schema["required"] = json!([]);
            }
        }
        Self { kinds, pod, checker: Checker::with_definitions(definitions) }
    }
}

impl StrictReader {
    /// The first field that the API server would not take as it is written.
    pub fn check(&mut self, object: &Value) -> Result<(), Invalid> {
        let invalid = |field: &str, message: String| Err(Invalid { field: field.into(), message });
        let (Some(version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
            let field = if object["apiVersion"].is_string() { "kind" } else { "apiVersion" };
            return invalid(field, "it is missing or misspelt; every object needs it".into());
        };
        let group = version.split_once('/').map_or("", |(group, _)| group);
        let of_group = WORKLOADS.iter().filter(|(name, _)| *name == group).flat_map(|(_, kinds)| *kinds);
        if let Some(known) = of_group.copied().find(|known| known.eq_ignore_ascii_case(kind)) {
            if known != kind {
                return invalid("kind", format!("there is no kind {kind}; did you mean {known}?"));
            }
            return self.check_pods(&object["spec"], "spec");
        }
        let mut ours = ["GpuPool", "Settings", "Tenant"].into_iter().filter(|_| group == "sublet.dev");
        if let Some(known) = ours.find(|known| known.eq_ignore_ascii_case(kind) && *known != kind) {
            return invalid("kind", format!("there is no kind {kind}; did you mean {known}?"));
        }
        if group.contains('.') && !group.ends_with(".k8s.io") {
            return Ok(());
        }
        let is_in_group = |version: &str| version.split_once('/').map_or("", |(group, _)| group) == group;
        match self.kinds.iter().find(|(known, _)| known.eq_ignore_ascii_case(kind)) {
            Some((known, (served, _))) if group.contains('.') && !is_in_group(served) && !MAKE_PODS.contains(known) => {
                Ok(())
            }
            Some((known, _)) if *known != kind => {
                invalid("kind", format!("there is no kind {kind}; did you mean {known}?"))
            }
            Some((_, (served, schema))) if *served == version => {
                let mut object = object.clone();
                // An export's status is not the file's to state.
                object.as_object_mut().map(|fields| fields.remove("status"));
                self.checker.check(&mut object, schema, "")
            }
            // These groups serve older versions too.
            Some((_, (served, _)))
                if is_in_group(served) && (version == "autoscaling/v1" || group == "resource.k8s.io") =>
            {
                Ok(())
            }
            Some((_, (served, _))) => invalid("apiVersion", format!("found {version}, expected {served}")),
            None if KNOWN_GROUPS.contains(&group) => {
                invalid("kind", format!("{version} has no kind {kind}; {}", suggest(kind, self.kinds.keys().copied())))
            }
            None => Ok(()),
        }
    }

    fn check_pods(&mut self, value: &Value, field: &str) -> Result<(), Invalid> {
        // A JobSet's templates are those of Jobs, with a pod's inside.
        if field.ends_with("emplate.spec") && value.get("template").is_none() {
            return self.checker.check(&mut value.clone(), &self.pod, field);
        }
        if field.ends_with(".containers") {
            let containers = self.checker.resolve(&self.pod)["properties"]["containers"].clone();
            return self.checker.check(&mut value.clone(), &containers, field);
        }
        for (key, inner) in value.as_object().into_iter().flatten() {
            self.check_pods(inner, &format!("{field}.{key}"))?;
        }
        for (i, item) in value.as_array().into_iter().flatten().enumerate() {
            self.check_pods(item, &format!("{field}[{i}]"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slip(text: &str) -> Option<String> {
        let object = crate::parse("f", text).unwrap().remove(0).object;
        StrictReader::default().check(&object).err().map(|wrong| wrong.to_string())
    }

    const JOB: &str = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: a, creationTimestamp: null, labels: {a: }}\n\
        status: {fromTheFuture: 1}\nspec: {template: {spec: {containers: [{name: a, \
        readinessProbe: {httpGet: {port: 80}}, resources: {limits: {cpu: 0.5, nvidia.com/gpu: 1}}}]}}}";

    #[test]
    fn each_slip_is_named_with_its_place() {
        assert_eq!(slip(JOB), None);
        assert_eq!(slip(&JOB.replace("readinessProbe", "args: [null], readinessProbe")), None);
        assert!(slip("apiVersion: networking.k8s.io/v1\nkind: Ingres").unwrap().ends_with("did you mean Ingress?"));
        assert!(slip("apiVersion: sublet.dev/v1alpha1\nkind: tenant").unwrap().ends_with("did you mean Tenant?"));
        let list = crate::parse("f", "kind: List\nitem: [{kind: Pod}]").err().unwrap();
        assert!(list.to_string().contains("item: unknown field; did you mean items?"), "{list}");
        let container = "spec.template.spec.containers[0]";
        for (right, wrong, said) in [
            ("resources", "resource", format!("{container}.resource: unknown field; did you mean resources?")),
            ("limits", "limit", format!("{container}.resources.limit: unknown field; did you mean limits?")),
            (
                "gpu: 1",
                "gpu: [1]",
                format!("{container}.resources.limits.nvidia.com/gpu: found a list, expected a number"),
            ),
            ("kind: Job", "kind: job", "kind: there is no kind job; did you mean Job?".into()),
            ("kind: Job", "kind: Jbo", "kind: batch/v1 has no kind Jbo; did you mean Job?".into()),
            ("kind: Job", "Kind: Job", "kind: it is missing or misspelt".into()),
            ("batch/v1", "batch.k8s.io/v1", "apiVersion: found batch.k8s.io/v1, expected batch/v1".into()),
            (
                "cpu: 0.5",
                "memory: 1GB",
                format!("{container}.resources.limits.memory: found \"1GB\", expected a number"),
            ),
            ("batch/v1", "v1", "apiVersion: found v1, expected batch/v1".into()),
            (
                "spec: {template",
                "spec: {parallelism: '2', template",
                "spec.parallelism: found \"2\", expected a whole".into(),
            ),
            (
                "spec: {template",
                "spec: {completions: 9999999999, template",
                "spec.completions: found 9999999999".into(),
            ),
        ] {
            let found = slip(&JOB.replace(right, wrong)).unwrap_or_default();
            assert!(found.starts_with(&said), "{wrong}: {found}");
        }
    }

    #[test]
    fn a_kind_that_makes_pods_has_to_have_containers() {
        for (spec, said) in [
            ("spec: {containers: x}", "spec.containers: found \"x\", expected a list"),
            ("spec: {containers: []}", "spec.containers: found 0 items, expected at least 1"),
            ("spec: {}", "spec.containers: it is missing; add it"),
            ("", "spec: it is missing; add it"),
        ] {
            assert_eq!(slip(&format!("apiVersion: v1\nkind: Pod\n{spec}")).unwrap(), said);
        }
    }

    #[test]
    fn other_projects_kinds_are_held_only_to_their_pods() {
        let job = "apiVersion: kubeflow.org/v1\nkind: PyTorchJob\n\
            spec: {anything: 1, pytorchReplicaSpecs: {Worker: {template: {spec: {containers: [{name: a, image: b}]}}}}}";
        assert_eq!(slip(job), None);
        assert!(slip(&job.replace("image", "imag")).unwrap().ends_with("imag: unknown field; did you mean image?"));
        assert!(slip(&job.replace("PyTorch", "Pytorch")).unwrap().ends_with("did you mean PyTorchJob?"));
        assert_eq!(slip("apiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nspec: {tasks: []}"), None);
    }
}
