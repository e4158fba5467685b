//! The gate, and a gang.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use sublet_api::names::label;
use sublet_workload::Template;

use super::member::Member;
use super::refusals::refused;
use super::stage::Stage;
use super::{Verdict, fail, pass};

const NOT_GATED: &str = "a member of a gang does not wait in the queue";

pub(super) async fn all(stage: &Stage) -> [(&'static str, Verdict); 2] {
    let own = &stage.free;
    let (gate, gang) = match own.start(member_of_gang(own, "first")).await {
        Ok(first) if is_gated(&first) => (gate(own).await, gang(own).await),
        Ok(_) => (fail(NOT_GATED), fail(NOT_GATED)),
        Err(reason) => (Err(reason.clone()), Err(reason)),
    };
    [("queue-gate", gate), ("queue-gang", gang)]
}

fn is_gated(pod: &Value) -> bool {
    Template::of_pod(pod).has_the_queues_gate()
}

/// Of two, with no GPU, and for no node: only its release matters.
fn member_of_gang(own: &Member, name: &str) -> Value {
    let mut pod = own.pod(name, "");
    pod["metadata"]["labels"] = json!({label::GANG: "probe", label::GANG_SIZE: "2"});
    pod["spec"]["nodeSelector"]["kubernetes.io/os"] = json!("none");
    pod
}

async fn gate(own: &Member) -> Verdict {
    let lift = Patch::Merge(json!({"spec": {"schedulingGates": null}}));
    let answer = own.api::<Pod>(&own.name).patch("first", &PatchParams::default().dry_run(), &lift).await;
    refused("lift the queue's gate", &["sublet-changed-pods"], answer)
}

async fn gang(own: &Member) -> Verdict {
    let waits = async |pod: &Value| (!is_gated(pod) || pod["status"]["message"].is_string()).then(|| is_gated(pod));
    if !own.watch("first", waits).await? {
        return fail("one pod of a gang of two was released alone");
    }
    own.start(member_of_gang(own, "second")).await?;
    for name in ["first", "second"] {
        own.watch(name, async |pod| (!is_gated(pod)).then_some(())).await?;
    }
    pass("one pod of a gang of two waited, and was released with the other")
}
