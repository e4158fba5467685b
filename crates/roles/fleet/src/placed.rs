//! The hub's unfinished work that has a member, as a command sees it.

use std::fmt;

use kube::Client;
use kube::api::ListParams;
use serde_json::{Value, json};
use sublet_api::fleet::{self, Departure, Placement};
use sublet_api::names::{annotation, label};
use sublet_api::{JobProgress, Kind};
use sublet_runtime::{Raw, RawApi, dynamic_api, for_each_listed, refusal_code};
use sublet_workload::{FleetRequest, pointer, text};

const TRIES: usize = 5;

pub(crate) struct Placed {
    pub(crate) kind: Kind,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) placement: Placement,
    pub(crate) may_fail_over: bool,
    /// The annotation as it was read.
    written: Value,
}

impl Placed {
    /// But for those that have left.
    pub(crate) fn clusters(&self) -> impl Iterator<Item = &String> {
        self.placement.clusters.iter().filter(|cluster| !self.placement.left.contains_key(*cluster))
    }

    pub(crate) fn is_in(&self, cluster: &str) -> bool {
        self.clusters().any(|name| name == cluster)
    }
}

impl fmt::Display for Placed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.name, self.namespace, self.name)
    }
}

pub(crate) async fn all(hub: &Client) -> kube::Result<Vec<Placed>> {
    let mut found = Vec::new();
    for kind in [Kind::JOB, Kind::DEPLOYMENT, Kind::POD] {
        let which = match kind {
            Kind::POD => ListParams::default().fields(&format!(
                "spec.schedulerName={},status.phase!=Succeeded,status.phase!=Failed",
                fleet::SCHEDULER
            )),
            _ => ListParams::default().labels(&format!("{}=true", label::FLEET)),
        };
        let note = |object| {
            let mut object = Raw::json(object);
            (object["apiVersion"], object["kind"]) = (json!(kind.api_version), json!(kind.name));
            let Some(placement) = Placement::of(&object).filter(|_| JobProgress::of(&object).outcome.is_none()) else {
                return;
            };
            let metadata = &object["metadata"];
            found.push(Placed {
                kind,
                namespace: text(&metadata["namespace"]).into(),
                name: text(&metadata["name"]).into(),
                placement,
                may_fail_over: FleetRequest::of(&object).is_some_and(|fleet_request| fleet_request.may_fail_over),
                written: metadata["annotations"][annotation::PLACEMENT].clone(),
            });
        };
        for_each_listed(&dynamic_api(hub, &kind.resource(), ""), which, note).await?;
    }
    Ok(found)
}

/// Records on all work in a member that it has left. `amend` adds what was last seen of the work there.
pub(crate) async fn mark_left(
    hub: &Client,
    cluster: &str,
    how: Departure,
    amend: impl Fn(&mut Placed),
) -> kube::Result<()> {
    let at = pointer("/metadata/annotations", annotation::PLACEMENT);
    let mut outcome = Ok(());
    for _ in 0..TRIES {
        outcome = Ok(());
        for mut work in all(hub).await?.into_iter().filter(|work| work.is_in(cluster)) {
            amend(&mut work);
            work.placement.left.insert(cluster.into(), how);
            let operations = json!([
                {"op": "test", "path": at, "value": work.written},
                {"op": "add", "path": at, "value": json!(work.placement).to_string()},
            ]);
            // Admission lets a record change only through the status.
            match RawApi::new(hub, work.kind, &work.namespace).status().json_patch(&work.name, &operations).await {
                Err(error) if refusal_code(&error) != Some(404) => outcome = Err(error),
                _ => {}
            }
        }
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
