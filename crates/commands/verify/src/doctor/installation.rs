//! Sublet's own parts.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::Value;
use sublet_api::names::GATE;
use sublet_runtime::webhook_refusal;
use sublet_workload::items;
use x509_parser::pem::Pem;

use super::{Snapshot, Verdict, error, or_well, warning};

const OWN: &str = env!("CARGO_PKG_VERSION");
const TESTED_MINOR: u32 = 34;
/// Admission policies and scheduling gates are stable from this one on.
const OLDEST_MINOR: u32 = 30;
const RUN_SERVE: &str = "start sublet serve, or read its log";

pub(super) fn versions(snapshot: &Snapshot) -> Verdict {
    let kubernetes = snapshot.kubernetes.as_ref()?;
    let of_kubernetes = match kubernetes.split('.').nth(1).and_then(|minor| minor.parse().ok()) {
        Some(TESTED_MINOR) => None,
        Some(..OLDEST_MINOR) => Some(error(
            format!("Kubernetes {kubernetes} lacks what Sublet stands on"),
            format!("upgrade it to 1.{TESTED_MINOR}"),
        )),
        _ => Some(warning(
            format!("Sublet is tested on Kubernetes 1.{TESTED_MINOR}, and this is {kubernetes}"),
            "have a Job's GPUs reclaimed once, and see that it counts no failure",
        )),
    };
    let of_sublet = match snapshot.installed.as_ref()?.as_deref() {
        Some(OWN) => None,
        Some(other) => Some(warning(
            format!("Sublet {other} is installed, and this is {OWN}"),
            "run sublet install with the version that serves",
        )),
        None => Some(error("Sublet is not installed", "run sublet install")),
    };
    or_well(of_kubernetes.into_iter().chain(of_sublet), format!("Kubernetes {kubernetes}, Sublet {OWN}"))
}

pub(super) fn leader(snapshot: &Snapshot) -> Verdict {
    snapshot.require_installation()?;
    let problem = (!snapshot.leaders.as_ref()?.are_running)
        .then(|| error("no replica leads, so no waiting pod is released", RUN_SERVE));
    or_well(problem, "a replica runs the operator and the queue")
}

pub(super) fn progress(snapshot: &Snapshot) -> Verdict {
    snapshot.require_installation()?;
    let (leaders, missing) = (snapshot.leaders.as_ref()?, snapshot.missing_parts.as_ref()?);
    let of_leaders =
        leaders.problems.iter().map(|(role, it)| error(format!("the {role}: {} [{}]", it.cause, it.code), &it.fix));
    let problems: Vec<_> =
        of_leaders.chain(missing.iter().map(|it| error(format!("{} [{}]", it.cause, it.code), &it.fix))).collect();
    if problems.is_empty() && !leaders.are_running {
        return Err("no replica leads".into());
    }
    or_well(problems, "nothing keeps work from starting")
}

pub(super) fn webhook(snapshot: &Snapshot) -> Verdict {
    snapshot.require_installation()?;
    if snapshot.webhooks.as_ref()?.len() < 2 {
        return Ok(vec![error(
            "a webhook configuration is missing, so tenants' pods go unchecked",
            "run sublet install",
        )]);
    }
    let is_ours = |refusal: &str| refusal.contains(".sublet.dev\"");
    let problem = match snapshot.dry_run.as_ref()? {
        Err(refusal) if webhook_refusal(refusal).is_some() => None,
        Err(refusal) if is_ours(refusal) => {
            let fix = format!("{RUN_SERVE}; if it runs, open the way from the API server to its port");
            Some(error(format!("tenants cannot create pods: {refusal}"), fix))
        }
        Ok(pod) if items(&pod["spec"]["schedulingGates"]).iter().any(|gate| gate["name"] == GATE) => None,
        Ok(_) => return Err("a GPU pod passed unchanged, as it does where the wall gpus is not enforced".into()),
        Err(refusal) => return Err(format!("a dry run of a pod did not get that far: {refusal}")),
    };
    or_well(problem, "the API server reaches it")
}

pub(super) fn certificates(snapshot: &Snapshot) -> Verdict {
    snapshot.require_installation()?;
    let webhooks = snapshot.webhooks.as_ref()?.iter().flat_map(|configuration| items(&configuration["webhooks"]));
    let weakest = webhooks.map(|webhook| longest_validity(&webhook["clientConfig"]["caBundle"])).min();
    let Some((end, start)) = weakest.ok_or("there is no webhook configuration")? else {
        return Ok(vec![error(
            "a webhook has no caBundle that can be read",
            format!("{RUN_SERVE}; keep GitOps tools from setting caBundle"),
        )]);
    };
    let (day, left) =
        (format!("{}", Timestamp::from_second(end).unwrap_or_default().strftime("%F")), end - snapshot.now.as_second());
    let problem = match left {
        ..=0 => Some(error(format!("the webhook's authority expired on {day}"), RUN_SERVE)),
        // It is renewed with a third of its life left.
        _ if left * 4 < end - start => {
            Some(warning(format!("the webhook's authority expires on {day}, and has not been renewed"), RUN_SERVE))
        }
        _ => None,
    };
    or_well(problem, format!("the webhook's authority is good until {day}"))
}

/// The end and the start, in Unix seconds.
fn longest_validity(bundle: &Value) -> Option<(i64, i64)> {
    let ByteString(bundle) = ByteString::deserialize(bundle).ok()?;
    let validity =
        |pem: Pem| pem.parse_x509().ok().map(|c| (c.validity.not_after.timestamp(), c.validity.not_before.timestamp()));
    Pem::iter_from_buffer(&bundle).map_while(Result::ok).filter_map(validity).max()
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::json;
    use sublet_runtime::certs::Identity;

    use super::*;
    use crate::doctor::Status;

    #[test]
    fn a_kubernetes_that_is_too_old_is_an_error_and_an_untested_one_a_warning() {
        for (version, status) in
            [("v1.34.1-eks-4f2d", Status::Ok), ("v1.36.0+k3s1", Status::Warning), ("v1.29.9", Status::Error)]
        {
            let found = versions(&Snapshot { kubernetes: Ok(version.into()), ..Snapshot::empty() }).unwrap();
            assert!(found[0].status == status && found[0].detail.contains(version), "{found:?}");
        }
    }

    #[test]
    fn the_authority_that_lasts_longest_counts() {
        let found = |days_left: &[i64]| {
            let pem = |days: &i64| {
                let end = Snapshot::empty().now + SignedDuration::from_hours(24 * days);
                Identity::authority("test", &(end - SignedDuration::from_hours(24 * 365)..end)).unwrap().certificate
            };
            let bundle = ByteString(days_left.iter().map(pem).collect::<String>().into());
            let webhooks = Ok(vec![json!({"webhooks": [{"clientConfig": {"caBundle": bundle}}]})]);
            certificates(&Snapshot { webhooks, ..Snapshot::empty() }).unwrap().remove(0).detail
        };
        assert_eq!(found(&[10, 300]), "the webhook's authority is good until 2027-11-11");
        assert_eq!(found(&[10]), "the webhook's authority expires on 2027-01-25, and has not been renewed");
        assert_eq!(found(&[-1]), "the webhook's authority expired on 2027-01-14");
        assert_eq!(found(&[]), "a webhook has no caBundle that can be read");
    }
}
