//! Brings the requests for nodes in line with the last plan, and stores the shapes that were learnt. All requests lie in
//! a namespace of their own, so whatever no plan wants there is left over, also after a crash.

mod caches;
mod changes;
mod objects;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::Client;
use kube::api::{DeleteParams, ListParams};
use serde_json::json;
use sublet_api::Kind;
use sublet_api::autoscaling::Autoscaling;
use sublet_api::names::{PLACEHOLDER_NAMESPACE, SYSTEM_NAMESPACE};
use sublet_planner::NodeRequest;
use sublet_runtime::{RawApi, explain, refusal_code};
use tokio::sync::watch;
use tokio::time::sleep;

pub(crate) use self::caches::AutoscalingCaches;
use self::caches::{Observed, RequestCaches};
use self::changes::{Change, Placeholder, Provisioning};
use crate::{in_time, now};

const CONCURRENCY: usize = 8;
/// An autoscaler sees no placeholder that is wanted only for a moment, as between two watches' news of a node.
const PAUSE: Duration = Duration::from_millis(200);
/// ProvisioningRequests are read this often. Their CRD may come and go, so they are not watched.
const POLL: Duration = Duration::from_secs(2);

/// What the last plan calls for.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Wanted {
    pub(crate) requests: Vec<NodeRequest>,
    pub(crate) nodes_to_clear: BTreeSet<String>,
    pub(crate) shapes: Arc<Autoscaling>,
    /// These were seen before the plan was made, so a node that one is bound to is known to the plan as a rule.
    pub(crate) placeholders: Vec<Placeholder>,
}

/// Never returns while the queue runs. It does nothing before the first plan.
pub(crate) async fn run(client: Client, observed: Arc<Observed>, mut latest: watch::Receiver<Option<Wanted>>) {
    let (api, mut has_requests) = (|kind| RawApi::new(&client, kind, PLACEHOLDER_NAMESPACE), true);
    let others = RequestCaches::open(&client).await;
    let (mut provisioning, mut given_up) = (None::<Vec<Provisioning>>, BTreeSet::new());
    loop {
        let Some(wanted) = latest.borrow_and_update().clone() else {
            latest.changed().await.ok();
            continue;
        };
        let mut is_settled = store(&client, &observed, &wanted.shapes).await && wanted.requests.is_empty();
        let listed = if has_requests || !wanted.requests.is_empty() {
            in_time(api(Kind::PROVISIONING_REQUEST).list(&ListParams::default())).await
        } else {
            Ok(Vec::new())
        };
        match &listed {
            Ok(all) => provisioning = Some(all.iter().map(Provisioning::read).collect()),
            // Placeholders work wherever ProvisioningRequests cannot be had.
            Err(error) if matches!(refusal_code(error), Some(403 | 404)) => provisioning = None,
            // Those that were last seen may still book nodes.
            Err(_) => {}
        }
        has_requests = listed.map_or_else(|error| refusal_code(&error) != Some(404), |all| !all.is_empty());

        let (mut answers, now) = (others.answers(), now());
        for request in provisioning.iter().flatten() {
            if request.is_given_up(now) {
                given_up.insert(request.name.clone());
            } else if let Some(answer) = &request.answer {
                answers.insert(request.name.clone(), answer.clone());
            }
        }
        given_up.retain(|name| wanted.requests.iter().any(|request| request.name == *name));
        let changes = changes::due(&wanted, &others.templates(), provisioning.as_deref(), &given_up, now);
        is_settled &= changes.is_empty() && !has_requests;
        has_requests |= !wanted.requests.is_empty();
        let write = |change: Change| async {
            let outcome = match &change {
                Change::Create(kind, object) => in_time(api(*kind).create(object)).await.map(drop),
                Change::Delete(kind, name) => in_time(api(*kind).delete(name, &DeleteParams::default())).await,
            };
            (change, outcome)
        };
        let mut outcomes = stream::iter(changes).map(write).buffered(CONCURRENCY);
        let mut refusals = BTreeMap::new();
        while let Some((change, outcome)) = outcomes.next().await {
            if let Err(error) = outcome
                && !matches!((&change, refusal_code(&error)), (_, Some(409)) | (Change::Delete(..), Some(404)))
            {
                refusals.insert(change.request().to_owned(), explain(&error));
            }
        }
        let has_failed = !refusals.is_empty();
        for (request, error) in refusals {
            tracing::warn!(request, error, "cannot ask for nodes, or withdraw that");
            answers.insert(request, format!("the API server refused the request: {error}"));
        }
        answers.retain(|name, _| wanted.requests.iter().any(|request| request.name == *name));
        observed.set_answers(answers);

        sleep(if has_failed { POLL } else { PAUSE }).await;
        tokio::select! {
            _ = latest.changed() => {}
            () = others.changed() => {}
            () = sleep(POLL), if !is_settled => {}
        }
    }
}

/// Says whether the ConfigMap is up to date.
async fn store(client: &Client, observed: &Observed, shapes: &Autoscaling) -> bool {
    let stored = observed.stored_shapes();
    if stored.as_deref().map_or(*shapes == Autoscaling::default(), |stored| stored == shapes) {
        return true;
    }
    let (api, name) = (RawApi::new(client, Kind::CONFIG_MAP, SYSTEM_NAMESPACE), Autoscaling::CONFIG_MAP);
    let data = json!({Autoscaling::KEY: json!(shapes).to_string()});
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    let written = match stored {
        Some(_) => in_time(api.replace(name, &object)).await,
        None => in_time(api.create(&object)).await,
    };
    if let Err(error) = written
        && !matches!(refusal_code(&error), Some(404 | 409))
    {
        tracing::warn!(error = explain(&error), "cannot store the shapes of autoscaled nodes");
    }
    false
}
