//! What is kept of work on the hub, and of its copies in the members.

use std::sync::Arc;

use jiff::Timestamp;
use kube::Client;
use kube::api::DynamicObject;
use kube::runtime::watcher::Config;
use serde_json::{Value, json};
use sublet_api::fleet::{self, Placement};
use sublet_api::names::{annotation, label};
use sublet_api::{Kind, Notice};
use sublet_gpu::Catalogue;
use sublet_runtime::{Cache, Watches, dynamic_api};
use sublet_syncer::data_used_by;
use sublet_workload::{FleetRequest, Gang, Membership, Route, Template, items, stand_in, text};

use super::status;

/// A label on each copy and on its pods: the UID of the original.
pub(crate) const ORIGINAL: &str = "fleet.sublet.dev/original";

/// These kinds follow a Deployment into its member.
pub(super) const COMPANIONS: [Kind; 2] = [Kind::SERVICE, Kind::DISRUPTION_BUDGET];

/// As text, which takes a tenth of the room of a tree.
pub(super) struct Stored {
    pub(super) uid: String,
    pub(super) version: u64,
    text: Box<str>,
}

impl Stored {
    pub(super) fn new(object: &Value) -> Self {
        Self { uid: text(&object["metadata"]["uid"]).into(), version: version(object), text: object.to_string().into() }
    }

    pub(super) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}

impl PartialEq for Stored {
    fn eq(&self, other: &Self) -> bool {
        self.version == other.version
    }
}

pub(super) fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap_or(0)
}

pub(super) fn whole(kind: Kind, DynamicObject { mut metadata, mut data, .. }: DynamicObject) -> Value {
    metadata.managed_fields = None;
    (data["apiVersion"], data["kind"], data["metadata"]) = (json!(kind.api_version), json!(kind.name), json!(metadata));
    data
}

#[derive(PartialEq)]
pub(super) struct Workload {
    pub(super) stored: Stored,
    pub(super) generation: u64,
    pub(super) fleet_request: FleetRequest,
    pub(super) placement: Option<Placement>,
    /// One that came along from another object, as from a backup.
    pub(super) saved: Option<Placement>,
    /// For a Deployment: the label of its present stand-ins. `None` if admission has not seen its template.
    pub(super) stand_in: Option<String>,
    /// Its service account, unless it names pull secrets of its own.
    pub(super) pulls_as: Option<String>,
    /// How many pods it has at a time, and how many of them start together.
    pub(super) pods: u64,
    pub(super) together: u64,
    /// Of one pod, with a whole card for each that it names.
    pub(super) gpus: f64,
    pub(super) uses: Vec<(Kind, String)>,
    /// For a pod of a gang.
    pub(super) gang: Option<String>,
    pub(super) is_over: bool,
    /// It waits for nothing.
    pub(super) has_started: bool,
}

impl Workload {
    pub(super) fn watch(hub: &Client, watches: &Watches, kind: Kind) -> Cache<Arc<Self>> {
        let which = match kind {
            Kind::POD => Config::default().fields(&format!("spec.schedulerName={}", fleet::SCHEDULER)),
            _ => Config::default().labels(&format!("{}=true", label::FLEET)),
        };
        watches.cache(dynamic_api(hub, &kind.resource(), ""), which, move |it| {
            Self::read(kind, &whole(kind, it)).map(Arc::new)
        })
    }

    /// `None` for what is being deleted, and for what was made while admission was off, and runs here.
    pub(super) fn read(kind: Kind, object: &Value) -> Option<Self> {
        let (spec, fleet_request, placement) = (&object["spec"], FleetRequest::of(object)?, Placement::of(object));
        let membership: Option<Membership> =
            serde_json::from_str(text(&object["metadata"]["annotations"][annotation::MEMBER_OF])).ok();
        let is_gated = stand_in::is_gated(&spec["template"]["spec"]);
        let (is_held, pods, is_over) = match kind {
            Kind::JOB => {
                let pods =
                    spec["parallelism"].as_u64().unwrap_or(1).min(spec["completions"].as_u64().unwrap_or(u64::MAX));
                (spec["managedBy"] == fleet::MANAGER, pods, status::has_any(object, &status::ENDS))
            }
            Kind::DEPLOYMENT => {
                // Its status outlasts a `kubectl replace` that admission did not see.
                let was_held = items(&object["status"]["conditions"]).iter().any(|it| it["type"] == fleet::DISPATCHED);
                (is_gated || was_held || placement.is_some(), spec["replicas"].as_u64().unwrap_or(1), false)
            }
            _ => (
                fleet_request.route == Route::Pods,
                1,
                matches!(text(&object["status"]["phase"]), "Succeeded" | "Failed"),
            ),
        };
        let template = Template::all_in(object).into_iter().next()?;
        let gang_size = membership.as_ref().map(|it| it.size).or(Gang::all_in(object).first().map(Gang::size));
        (is_held && object["metadata"]["deletionTimestamp"].is_null()).then(|| Self {
            stored: Stored::new(object),
            generation: object["metadata"]["generation"].as_u64().unwrap_or(0),
            fleet_request,
            has_started: placement.as_ref().is_some_and(|it| it.started) || spec["nodeName"].is_string(),
            saved: Placement::saved(object).filter(|_| placement.is_none()),
            placement,
            stand_in: spec["template"]["metadata"]["labels"][fleet::STAND_IN]
                .as_str()
                .filter(|label| is_gated && *label == stand_in::marks(object).0)
                .map(String::from),
            pulls_as: (kind != Kind::POD && items(&template.spec["imagePullSecrets"]).is_empty())
                .then(|| template.spec["serviceAccountName"].as_str().unwrap_or("default").into()),
            pods,
            together: gang_size.unwrap_or(1),
            gpus: Catalogue::default().value_by_name(&template.request()).as_f64(),
            uses: data_used_by(template.spec),
            gang: membership.map(|it| it.gang),
            is_over,
        })
    }

    /// The UID that its copies are labelled with.
    pub(super) fn identity(&self) -> &str {
        self.placement.as_ref().map_or(&self.stored.uid, Placement::identity)
    }
}

/// One of a Deployment's pods on the hub.
#[derive(PartialEq)]
pub(super) struct StandIn {
    pub(super) stored: Stored,
    pub(super) name: String,
    pub(super) label: String,
    /// `None` until it has been told.
    pub(super) is_ready: Option<bool>,
}

impl StandIn {
    pub(super) fn watch(hub: &Client, watches: &Watches) -> Cache<Arc<Self>> {
        watches.cache(dynamic_api(hub, &Kind::POD.resource(), ""), Config::default().labels(fleet::STAND_IN), |pod| {
            let pod = whole(Kind::POD, pod);
            let ready = items(&pod["status"]["conditions"]).iter().find(|it| it["type"] == "Ready");
            let this = Self {
                stored: Stored::new(&pod),
                name: text(&pod["metadata"]["name"]).into(),
                label: text(&pod["metadata"]["labels"][fleet::STAND_IN]).into(),
                is_ready: ready.map(|ready| ready["status"] == "True"),
            };
            (stand_in::is_one(&pod) && pod["metadata"]["deletionTimestamp"].is_null()).then(|| Arc::new(this))
        })
    }
}

#[derive(PartialEq)]
pub(super) struct Copy {
    pub(super) stored: Stored,
    pub(super) original: String,
    pub(super) stamp: String,
    pub(super) is_being_deleted: bool,
    pub(super) created: Timestamp,
}

impl Copy {
    pub(super) fn read(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let (original, stamp) = (text(&metadata["labels"][ORIGINAL]), text(&metadata["annotations"][fleet::STAMP]));
        let is_being_deleted = metadata["deletionTimestamp"].is_string();
        let created = text(&metadata["creationTimestamp"]).parse().unwrap_or_default();
        Self { stored: Stored::new(object), original: original.into(), stamp: stamp.into(), is_being_deleted, created }
    }
}

/// What the pods of a copy show.
#[derive(Clone, Default, Hash, PartialEq)]
pub(super) struct Signs {
    pub(super) has_a_node: bool,
    pub(super) runs: bool,
    /// The queue's reason for one that waits.
    pub(super) waits_for: Option<String>,
}

impl Signs {
    pub(super) fn add(&mut self, other: &Self) {
        (self.has_a_node, self.runs) = (self.has_a_node || other.has_a_node, self.runs || other.runs);
        self.waits_for = self.waits_for.take().or_else(|| other.waits_for.clone());
    }
}

#[derive(PartialEq)]
pub(super) struct PodOfCopy {
    /// The UID of its workload's original.
    pub(super) original: String,
    pub(super) signs: Signs,
    pub(super) uses: Vec<(Kind, String)>,
}

impl PodOfCopy {
    fn read(pod: DynamicObject) -> Option<Self> {
        let (original, spec, status) = (pod.metadata.labels?.remove(ORIGINAL)?, &pod.data["spec"], &pod.data["status"]);
        let has_a_node = spec["nodeName"].is_string();
        let notice = Notice::read(text(&status["message"])).filter(|_| !has_a_node);
        let waits_for = notice.map(|notice| format!("{} [{}]", notice.message, notice.code));
        let has_ended = matches!(text(&status["phase"]), "Succeeded" | "Failed");
        let uses = if has_ended { Vec::new() } else { data_used_by(spec) };
        Some(Self { original, signs: Signs { has_a_node, runs: status["phase"] == "Running", waits_for }, uses })
    }
}

/// In one namespace of one member.
pub(crate) struct Copies {
    pub(super) workloads: [(Kind, Cache<Arc<Copy>>); 2],
    pub(super) companions: [(Kind, Cache<Arc<Copy>>); 2],
    pub(super) pods: Cache<PodOfCopy>,
}

impl Copies {
    pub(crate) fn watch(member: &Client, watches: &Watches, namespace: &str) -> Self {
        let (api, ours) =
            (|kind: Kind| dynamic_api(member, &kind.resource(), namespace), || Config::default().labels(ORIGINAL));
        let workloads =
            |kind| (kind, watches.cache(api(kind), ours(), move |it| Some(Arc::new(Copy::read(&whole(kind, it))))));
        Self {
            workloads: [Kind::JOB, Kind::DEPLOYMENT].map(workloads),
            companions: COMPANIONS.map(workloads),
            pods: watches.cache(api(Kind::POD), ours(), PodOfCopy::read),
        }
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.pods.is_fresh() && self.workloads.iter().chain(&self.companions).all(|(_, all)| all.is_fresh())
    }
}
