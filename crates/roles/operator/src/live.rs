//! A live object, reduced to the part that is ours so that it can be compared with a rendered one.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use serde_json::Value;
use sublet_api::names::{FIELD_MANAGER, annotation, label};
use sublet_api::{Kind, Tenant};
use sublet_tenancy::{Id, Object, Record};

use crate::handover::Progress;
use crate::recount;

pub(crate) type Fingerprint = u64;

/// How much of each object to keep. A fingerprint is enough to see drift; a diff needs all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    Fingerprint,
    Whole,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Live {
    pub(crate) tenant: Option<String>,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) is_terminating: bool,
    /// For a StatefulSet.
    pub(crate) has_a_ready_pod: bool,
    /// For a namespace.
    pub(crate) record: Option<Arc<Record>>,
    /// For a propagated copy: the namespace of its source.
    pub(crate) copied_from: Option<String>,
    /// Always kept for a namespace, since releasing one depends on what it has.
    pub(crate) whole: Option<Arc<Whole>>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Whole {
    pub(crate) ours: Object,
    /// Those of other writers too.
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
}

impl Live {
    pub(crate) fn new(kind: Kind, object: DynamicObject, detail: Detail) -> Self {
        let ours = our_part(kind, &object);
        let owner = object.owner_references().iter().find(|owner| owner.kind == Tenant::kind(&()));
        let keep = detail == Detail::Whole || kind == Kind::NAMESPACE;
        Self {
            tenant: object.labels().get(label::TENANT).cloned(),
            fingerprint: fingerprint(&ours, owner.map(|owner| owner.uid.as_str())),
            is_terminating: object.metadata.deletion_timestamp.is_some(),
            has_a_ready_pod: object.data["status"]["readyReplicas"].as_u64() > Some(0),
            record: (kind == Kind::NAMESPACE).then(|| {
                let done = Progress::of(object.annotations()).done;
                Arc::new(Record::new(object.labels(), object.annotations(), done))
            }),
            copied_from: object
                .annotations()
                .get(annotation::COPIED_FROM)
                .and_then(|it| Some(it.split_once('/')?.0.into())),
            whole: keep.then(|| {
                Arc::new(Whole { ours, labels: object.labels().clone(), annotations: object.annotations().clone() })
            }),
        }
    }
}

/// `owner` is the UID of the Tenant whose deletion takes the object along.
pub(crate) fn fingerprint(object: &Object, owner: Option<&str>) -> Fingerprint {
    let mut hasher = DefaultHasher::new();
    let Object { id, labels, annotations, body } = object;
    (id, labels, annotations, (!id.is_filled_in()).then_some(body), owner).hash(&mut hasher);
    hasher.finish()
}

/// The whole body, since anything added to a wall may open it, but only the labels and annotations
/// that we set: other tools may add their own.
pub(crate) fn our_part(kind: Kind, object: &DynamicObject) -> Object {
    let entries = object.managed_fields().iter().filter(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER));
    let owned: Vec<&Value> = entries.filter_map(|entry| Some(&entry.fields_v1.as_ref()?.0["f:metadata"])).collect();
    let ours = |field: &str, map: &BTreeMap<String, String>| {
        let mut map = map.clone();
        map.retain(|key, _| owned.iter().any(|fields| fields[field].get(format!("f:{key}")).is_some()));
        map
    };
    let mut body = object.data.as_object().filter(|_| kind != Kind::NAMESPACE).cloned().unwrap_or_default();
    body.retain(|field, value| field != "status" && !value.is_null());
    if let Some(hard) = body.get_mut("spec").and_then(|spec| spec.get_mut("hard")?.as_object_mut()) {
        hard.remove(recount::KEY);
    }
    Object {
        id: Id { kind, namespace: object.namespace().unwrap_or_default(), name: object.name_any() },
        labels: ours("f:labels", object.labels()),
        annotations: ours("f:annotations", object.annotations()),
        body,
    }
}
