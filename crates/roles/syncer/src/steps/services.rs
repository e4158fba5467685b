//! A Service has one ClusterIP on both sides, and the host picks it. Admission normally gets that before the
//! original is stored. Where it could not, the original is given the address afterwards.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use sublet_api::Kind;
use sublet_runtime::{Next, RawApi, refusal_code};
use sublet_workload::text;

use crate::Syncer;
use crate::step::Step;
use crate::translate::{self, keys};

/// How long a copy that admission made may wait for its original.
const UNCLAIMED: Duration = Duration::from_secs(60);

pub(super) async fn step(step: &Step) -> kube::Result<Next> {
    let [original, copy] =
        [&step.pair.original, &step.pair.copy].map(|cached| cached.as_ref().map(|cached| cached.json()));
    let Some(stored) = original else {
        let made = copy.and_then(|copy| text(&copy["metadata"]["creationTimestamp"]).parse::<Timestamp>().ok());
        let is_new = made.is_some_and(|made| Timestamp::now().duration_since(made).unsigned_abs() < UNCLAIMED);
        let is_unclaimed = step.pair.copy.as_ref().is_some_and(|copy| copy.original.is_empty());
        return if is_new && is_unclaimed { Ok(Next::After(UNCLAIMED)) } else { step.delete_copy(None).await };
    };
    let original = unparked(&stored);
    let mut wanted = translate::service(&original, &step.target());
    let stamp = translate::digest(&wanted);
    let Some(copy) = copy else {
        // Pods may know the old address, so that is tried first.
        let mut same = wanted.clone();
        same["spec"]["clusterIP"] = original["spec"]["clusterIP"].clone();
        step.sign(&mut same);
        match step.copy_api().create(&same).await {
            Err(error) if refusal_code(&error) != Some(409) => step.put_copy(wanted, &stamp).await?,
            made => drop(made?),
        }
        return Ok(Next::Done);
    };

    let [its, hosts] = [&original, &copy].map(|service| text(&service["spec"]["clusterIP"]));
    if (its == "None") != (hosts == "None") {
        return step.delete_copy(None).await;
    }
    if its.is_empty() != hosts.is_empty() || its == hosts && stored == original {
        wanted["spec"]["clusterIP"] = json!((its == hosts).then_some(hosts));
        step.put_copy(wanted, &stamp).await?;
    } else {
        readdress(&step.original_api(), step.original_name(), &stored, &copy["spec"]).await?;
        return Ok(Next::Done);
    }
    if original["status"] != copy["status"] && original["spec"]["type"] == copy["spec"]["type"] {
        let mut original = original;
        original["status"] = copy["status"].clone();
        step.replace_original_status(&original).await?;
    }
    Ok(Next::Done)
}

pub(crate) async fn address_api_service(syncer: &Syncer) -> kube::Result<()> {
    let services = syncer.guest_api(Kind::SERVICE, "default");
    let wanted = json!({"clusterIP": syncer.address});
    let service = services.get("kubernetes").await?;
    if service["spec"]["clusterIP"] != wanted["clusterIP"] {
        readdress(&services, "kubernetes", &service, &wanted).await?;
    }
    Ok(())
}

/// A ClusterIP can change only by way of the type ExternalName. Meanwhile the spec is parked in an annotation, where
/// a crash cannot lose it.
async fn readdress(services: &RawApi, name: &str, stored: &Value, hosts: &Value) -> kube::Result<()> {
    let mut service = unparked(stored);
    let mut parked = service.clone();
    parked["metadata"]["annotations"][keys::PARKED] = json!(service["spec"].to_string());
    parked["spec"] = json!({"type": "ExternalName", "externalName": "pending.invalid"});
    let parked = services.replace(name, &parked).await?;

    service["metadata"]["resourceVersion"] = parked["metadata"]["resourceVersion"].clone();
    for (field, value) in translate::allocated(hosts) {
        service["spec"][field] = value;
    }
    services.replace(name, &service).await.map(drop)
}

fn unparked(stored: &Value) -> Value {
    let mut service = stored.clone();
    let annotations = service.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
    let parked = annotations.and_then(|all| all.remove(keys::PARKED));
    // The guest's admin can write anything there.
    let spec = parked.and_then(|spec| serde_json::from_str::<Value>(text(&spec)).ok()).filter(Value::is_object);
    if let Some(spec) = spec.filter(|_| stored["spec"]["type"] == "ExternalName") {
        service["spec"] = spec;
    }
    service
}
