//! The other objects that bear on a pod's start or its eviction.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;
use sublet_workload::{items, text};

use super::neighbours::selector;
use crate::{Namespace, Pod, Report, Wait};

/// By namespace, which is empty for a kind without one, and name.
type All<T> = BTreeMap<(String, String), T>;

#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub jobs: &'a All<Job>,
    pub disruption_budgets: &'a All<DisruptionBudget>,
    pub claims: &'a All<Claim>,
    pub volumes: &'a All<Volume>,
    /// The storage classes that make a volume only once its pod has a node.
    pub late_classes: &'a All<()>,
    /// What the agent on each node says.
    pub reports: &'a All<Arc<Report>>,
    /// Those that have a tenant's label.
    pub namespaces: &'a All<Arc<Namespace>>,
}

impl Surroundings<'static> {
    pub const NONE: Self = Self {
        jobs: &All::new(),
        disruption_budgets: &All::new(),
        claims: &All::new(),
        volumes: &All::new(),
        late_classes: &All::new(),
        reports: &All::new(),
        namespaces: &All::new(),
    };
}

/// Where a pod's volumes let it go.
#[derive(Default)]
pub(crate) struct Storage<'a> {
    /// In each list, one term has to match.
    pub(crate) terms: Vec<&'a [NodeSelectorTerm]>,
    /// A volume is still to be made, and only the scheduler knows where that works.
    pub(crate) is_opaque: bool,
}

impl<'a> Surroundings<'a> {
    pub(crate) fn job_of(&self, pod: &Pod) -> Option<&'a Job> {
        let owner = pod.owner.as_ref().filter(|owner| owner.kind == "Job")?;
        self.jobs.get(&(pod.namespace.clone(), owner.name.clone())).filter(|job| job.uid == owner.uid)
    }

    pub(crate) fn storage_of(&self, pod: &Pod) -> Result<Storage<'a>, Wait> {
        let mut storage = Storage::default();
        for name in &pod.volume_claims {
            match self.claims.get(&(pod.namespace.clone(), name.clone())) {
                Some(Claim::Bound(volume)) if let Some(volume) = self.volumes.get(&(String::new(), volume.clone())) => {
                    storage.terms.extend(volume.0.iter().map(Vec::as_slice));
                }
                Some(Claim::Pending { class }) if self.late_classes.contains_key(&(String::new(), class.clone())) => {
                    storage.is_opaque = true;
                }
                _ => return Err(Wait::Volume(name.clone())),
            }
        }
        Ok(storage)
    }

    /// Whether a disruption budget would refuse its eviction now.
    pub(crate) fn guard(&self, pod: &Pod) -> bool {
        if self.disruption_budgets.is_empty() {
            return false;
        }
        let from_here = self.disruption_budgets.range((pod.namespace.clone(), String::new())..);
        from_here.take_while(|((namespace, _), _)| *namespace == pod.namespace).any(|(_, b)| b.0.matches(&pod.labels))
    }
}

/// A Job that has not completed. It knows best how many of its pods are still to come.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub(crate) uid: String,
    pub(crate) parallelism: u64,
    /// How many pods it wants now.
    pub(crate) wanted: u64,
    /// It is neither suspended nor ending, and no other controller manages it.
    pub(crate) makes_pods: bool,
}

impl Job {
    pub fn from_object(job: &Value) -> Option<Self> {
        let (spec, status) = (&job["spec"], &job["status"]);
        let (parallelism, succeeded) = (spec["parallelism"].as_u64()?, status["succeeded"].as_u64().unwrap_or(0));
        let given_up = text(&status["failedIndexes"]).split(',').filter_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)? + 1)
        });
        let left = match spec["completions"].as_u64() {
            Some(completions) => completions.saturating_sub(succeeded).saturating_sub(given_up.sum()),
            // The first success tells such a Job to start no more.
            None if succeeded > 0 => 0,
            None => parallelism,
        };
        let uid = text(&job["metadata"]["uid"]).into();
        let stops = |condition: &Value| {
            ["Failed", "FailureTarget", "SuccessCriteriaMet"].contains(&text(&condition["type"]))
                && condition["status"] == "True"
        };
        let makes_pods = spec["suspend"] != true
            && ["", "kubernetes.io/job-controller"].contains(&text(&spec["managedBy"]))
            && !items(&status["conditions"]).iter().any(stops);
        status["completionTime"].is_null().then_some(Self {
            uid,
            parallelism,
            wanted: parallelism.min(left),
            makes_pods,
        })
    }
}

/// One that allows no disruption now.
#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget(Selector);

impl DisruptionBudget {
    pub fn from_object(budget: &Value) -> Option<Self> {
        selector(&budget["spec"]["selector"])
            .filter(|_| budget["status"]["disruptionsAllowed"].as_u64() < Some(1))
            .map(Self)
    }
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq)]
pub enum Claim {
    Bound(String),
    Pending { class: String },
}

impl Claim {
    pub fn from_object(claim: &Value) -> Option<Self> {
        let spec = &claim["spec"];
        match text(&claim["status"]["phase"]) {
            _ if !claim["metadata"]["deletionTimestamp"].is_null() => None,
            "Bound" => Some(Self::Bound(text(&spec["volumeName"]).into())),
            "Lost" => None,
            _ => Some(Self::Pending { class: text(&spec["storageClassName"]).into() }),
        }
    }
}

/// Where a PersistentVolume can be used. In each list, one term has to match.
#[derive(Clone, Debug, PartialEq)]
pub struct Volume(Vec<Vec<NodeSelectorTerm>>);

impl Volume {
    pub fn from_object(volume: &Value) -> Self {
        let affinity = NodeSelector::deserialize(&volume["spec"]["nodeAffinity"]["required"]).ok();
        // The scheduler also reads these labels. They bind only a node that has them, and can list several values.
        let zones = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"].into_iter().filter_map(|key| {
            let values = volume["metadata"]["labels"][key].as_str()?.split("__").map(String::from).collect();
            let term = |operator: &str, values| NodeSelectorTerm {
                match_expressions: Some(vec![NodeSelectorRequirement {
                    key: key.into(),
                    operator: operator.into(),
                    values,
                }]),
                match_fields: None,
            };
            Some(vec![term("In", Some(values)), term("DoesNotExist", None)])
        });
        Self(affinity.map(|required| required.node_selector_terms).into_iter().chain(zones).collect())
    }
}
