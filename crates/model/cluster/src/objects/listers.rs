//! The other objects that bear on a pod's start or its eviction.

use std::sync::Arc;

use serde_json::Value;
use sublet_api::WaitReason;
use sublet_gpu::dra::{ClaimSpec, DeviceClass};
use sublet_workload::{Maker, Membership, Owner, text};

use super::disruption_budget::DisruptionBudget;
use super::gpu_report::GpuReport;
use super::job::Job;
use super::namespace::Namespace;
use super::node::Node;
use super::pod::Pod;
use super::resource_claim::ResourceClaim;
use super::volume::{StorageClass, Volume, VolumeClaim};

#[derive(Debug, PartialEq)]
pub struct Named<T> {
    /// This is empty for a kind that has no namespace.
    pub namespace: String,
    pub name: String,
    pub value: T,
}

impl<T> Named<T> {
    pub fn new(namespace: &str, name: &str, value: T) -> Arc<Self> {
        Arc::new(Self { namespace: namespace.into(), name: name.into(), value })
    }

    /// Gives `value` the name of the raw object that it was read from.
    pub fn after(object: &Value, value: T) -> Arc<Self> {
        Self::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]), value)
    }

    fn key(&self) -> (&str, &str) {
        (&self.namespace, &self.name)
    }
}

/// All objects of one kind. Making one copies no object, and a cache has them in order already.
pub struct Lister<T>(Vec<Arc<Named<T>>>);

impl<T> Lister<T> {
    /// The objects have to be in the order of their namespaces and names.
    pub fn from_sorted(objects: Vec<Arc<Named<T>>>) -> Self {
        Self(objects)
    }

    pub(crate) fn position(&self, namespace: &str, name: &str) -> Option<usize> {
        self.0.binary_search_by(|object| object.key().cmp(&(namespace, name))).ok()
    }

    fn find(&self, namespace: &str, name: &str) -> Option<&Arc<Named<T>>> {
        Some(&self.0[self.position(namespace, name)?])
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        self.find(namespace, name).map(|object| &object.value)
    }

    pub(crate) fn shared(&self, namespace: &str, name: &str) -> Option<Arc<Named<T>>> {
        self.find(namespace, name).cloned()
    }

    /// Each key has a namespace and a name.
    pub fn remove(&mut self, keys: &[(String, String)]) {
        for (namespace, name) in keys {
            if let Some(position) = self.position(namespace, name) {
                self.0.remove(position);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Named<T>> {
        self.0.iter().map(Arc::as_ref)
    }

    fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = (usize, &T)> {
        let first = self.0.partition_point(|object| *object.namespace < *namespace);
        let objects = self.0[first..].iter().take_while(move |object| object.namespace == namespace);
        (first..).zip(objects.map(|object| &object.value))
    }
}

impl<T> FromIterator<Arc<Named<T>>> for Lister<T> {
    fn from_iter<I: IntoIterator<Item = Arc<Named<T>>>>(objects: I) -> Self {
        let mut objects = Vec::from_iter(objects);
        objects.sort_by(|a, b| a.key().cmp(&b.key()));
        Self(objects)
    }
}

impl<T> Default for Lister<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Clone for Lister<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[derive(Clone, Default)]
pub struct Listers {
    pub jobs: Lister<Job>,
    /// These are the other owners of the workloads for which a place is kept. Each is named after its UID.
    pub makers: Lister<Maker>,
    pub disruption_budgets: Lister<DisruptionBudget>,
    pub volume_claims: Lister<VolumeClaim>,
    pub volumes: Lister<Volume>,
    /// These storage classes bind a claim only once its pod has a node.
    pub late_binding_classes: Lister<StorageClass>,
    pub resource_claims: Lister<ResourceClaim>,
    pub claim_templates: Lister<Arc<ClaimSpec>>,
    pub device_classes: Lister<DeviceClass>,
    /// Each is named after its node.
    pub gpu_reports: Lister<GpuReport>,
    /// These are the namespaces with a tenant's label.
    pub namespaces: Lister<Namespace>,
}

/// Where a pod's volumes let it go.
#[derive(Default)]
pub struct VolumeAffinity {
    volumes: Vec<Volume>,
    /// A volume is still to be made, and only the scheduler knows where that works.
    pub is_opaque: bool,
}

impl VolumeAffinity {
    pub(crate) fn selections(&self) -> impl Iterator<Item = &sublet_workload::NodeSelection> {
        self.volumes.iter().flat_map(|volume| volume.selections.iter())
    }

    pub(crate) fn allows(&self, node: &Node) -> bool {
        self.volumes.iter().all(|volume| volume.can_be_used_on(node))
    }
}

impl Listers {
    pub fn job_of(&self, pod: &Pod) -> Option<&Job> {
        let owner = pod.owner.as_ref().filter(|owner| owner.kind == "Job")?;
        self.jobs.get(&pod.namespace, &owner.name).filter(|job| job.uid == owner.uid)
    }

    /// Returns `None` while that owner has not been read yet.
    pub fn maker(&self, namespace: &str, owner: &Owner) -> Option<Maker> {
        if !owner.is_a_job() {
            return self.makers.get(namespace, &owner.uid).cloned();
        }
        let job = self.jobs.get(namespace, &owner.name).filter(|job| job.uid == owner.uid && job.makes_pods);
        Some(job.map_or(Maker::Idle, |job| Maker::Replicas(job.wanted)))
    }

    /// How many pods of a role in a JobSet's gang will not come again. Their Jobs know that when the pods are gone.
    pub fn finished(&self, namespace: &str, membership: &Membership, role: &str) -> u64 {
        let Some(set) = membership.owner_uid().filter(|_| membership.gang.starts_with("JobSet/")) else { return 0 };
        let is_its = |job: &&Job| job.part_of.as_ref().is_some_and(|(uid, its_role)| uid == set && its_role == role);
        self.jobs.in_namespace(namespace).map(|(_, job)| job).filter(is_its).map(|job| job.finished).sum()
    }

    pub(crate) fn volume_affinity(&self, pod: &Pod) -> Result<VolumeAffinity, WaitReason> {
        let mut affinity = VolumeAffinity::default();
        for name in &pod.volume_claims {
            match self.volume_claims.get(&pod.namespace, name) {
                Some(VolumeClaim::Bound(volume)) if let Some(volume) = self.volumes.get("", volume) => {
                    affinity.volumes.push(volume.clone());
                }
                Some(VolumeClaim::Pending { class }) if self.binds_late(class) => {
                    affinity.is_opaque = true;
                }
                _ => return Err(WaitReason::Volume(name.clone())),
            }
        }
        Ok(affinity)
    }

    /// The disruption budgets that count a pod. Each comes with a number that tells it from all others.
    pub fn disruption_budgets_of<'s>(&'s self, pod: &'s Pod) -> impl Iterator<Item = (usize, &'s DisruptionBudget)> {
        self.disruption_budgets.in_namespace(&pod.namespace).filter(|(_, budget)| budget.selects(&pod.labels))
    }

    pub fn has_disruption_budgets(&self) -> bool {
        self.disruption_budgets.iter().next().is_some()
    }

    /// Whether a disruption budget would refuse a pod's eviction now.
    pub fn is_held_by_a_budget(&self, pod: &Pod) -> bool {
        self.disruption_budgets_of(pod).any(|(_, budget)| budget.allowed == 0)
    }

    /// The volumes of a class that no claim is bound to.
    pub fn available_volumes(&self, class: &str) -> impl Iterator<Item = &Volume> {
        self.volumes.iter().map(|volume| &volume.value).filter(move |volume| volume.is_available_in(class))
    }

    /// Whether a claim of this class can get a volume once its pod has a node.
    fn binds_late(&self, class: &str) -> bool {
        match self.late_binding_classes.get("", class) {
            Some(StorageClass::Provisions) => true,
            Some(StorageClass::Static) => self.available_volumes(class).next().is_some(),
            None => false,
        }
    }
}
