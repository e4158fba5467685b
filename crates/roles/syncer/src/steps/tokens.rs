//! A pod's service account tokens come from the guest, and lie in a Secret that goes when its copy does.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use kube::api::DeleteParams;
use serde_json::{Map, Value, json};
use sublet_api::Kind;
use sublet_api::virtual_cluster::ORIGINAL;
use sublet_runtime::Next;
use sublet_workload::text;

use crate::cached::CachedObject;
use crate::step::{Step, tokens_name};
use crate::translate::{self, keys};

/// The Secret is stamped with the time of its renewal. That is at half of the shortest life, since a kubelet takes
/// a minute or two to pass a change on.
pub(super) async fn keep(step: &Step, original: &Value, copy: &Value) -> kube::Result<Next> {
    let (asked, now) = (translate::token_requests(original), Timestamp::now());
    let Some(life) = asked
        .iter()
        .filter_map(|request| request["spec"]["expirationSeconds"].as_i64())
        .min()
        .filter(|_| step.syncer.address.is_some())
    else {
        return Ok(Next::Done);
    };
    let until = |at: Timestamp| Next::After(Duration::try_from(at.duration_since(now)).unwrap_or_default());
    let (existing, owner) = (step.pair.tokens.as_ref(), &copy["metadata"]["uid"]);
    // Those from before a restore may have been signed with keys that are gone.
    let is_good =
        |secret: &&Arc<CachedObject>| *owner == *secret.original && step.syncer.trusts_tokens_of(&secret.made_from.0);
    let renewal = existing.filter(is_good).and_then(|secret| secret.stamp.parse().ok());
    if let Some(at) = renewal.filter(|at| *at > now) {
        return Ok(until(at));
    }

    let accounts = step.syncer.guest_api(Kind::SERVICE_ACCOUNT, &step.pair.namespace);
    let account = translate::account(&original["spec"]);
    let issued =
        try_join_all(asked.iter().map(|request| accounts.create_subresource("token", account, request))).await?;
    let tokens =
        issued.iter().enumerate().map(|(i, answer)| (translate::token_key(i), answer["status"]["token"].clone()));
    let renewal = now + SignedDuration::from_secs(life.clamp(600, 48 * 3600) / 2);
    let name = translate::tokens_in(&copy["spec"])
        .unwrap_or_else(|| translate::tokens_name(text(&original["metadata"]["uid"])));
    let mut secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": name,
            "labels": {ORIGINAL: owner},
            "annotations": {keys::STAMP: format!("{renewal:.0}")},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": step.pair.name, "uid": owner}],
        },
        "stringData": Map::from_iter(tokens),
    });
    step.sign(&mut secret);
    let secrets = step.syncer.host_api(Kind::SECRET, &step.pair.namespace_cache.name);
    let written =
        if existing.is_some() { secrets.replace(&name, &secret).await } else { secrets.create(&secret).await };
    match written {
        // An earlier step made it, and the watch is about to show that.
        Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => Ok(Next::After(Duration::from_secs(5))),
        written => written.map(|_| until(renewal)),
    }
}

/// For a pod that has ended, whose Secret would go on counting against the tenant's quota.
pub(super) async fn discard(step: &Step) -> kube::Result<Next> {
    if let Some((original, _)) = step.pair.original.as_ref().zip(step.pair.tokens.as_ref()) {
        let name = tokens_name(original, step.pair.copy.as_deref());
        step.syncer
            .host_api(Kind::SECRET, &step.pair.namespace_cache.name)
            .delete(&name, &DeleteParams::default())
            .await?;
    }
    Ok(Next::Done)
}
