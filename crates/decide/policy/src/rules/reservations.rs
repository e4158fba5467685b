//! What a reservation will do to new work. These are warnings.

use sublet_api::Booking;

use super::prelude::*;

pub(super) const CHECK: Check = Check(&[], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    let (calendar, tenant) = (&pod.context.lookups.calendar, pod.context.tenant);
    // Its owner's submitter has been told.
    if !pod.uses_gpus || !pod.context.lookups.owners.is_empty() {
        return;
    }
    let bearing = || calendar.open_reservations().filter(|booking| could_use(pod, &booking.pool));
    let is_followed = |it: &Booking| {
        bearing().any(|next| (&next.pool, next.start) == (&it.pool, it.end) && next.own_gpus >= it.own_gpus)
    };
    if let Some(Booking { name, end, .. }) =
        bearing().filter(|it| it.own_gpus > 0 && !is_followed(it)).min_by_key(|it| it.end)
        && !pod.may_borrow()
    {
        found.warn(format!(
            "Reservation {name} ends at {end:.0}. Work beyond tenant {tenant}'s own guarantee then becomes borrowed and \
             can be evicted, even if it is real-time or may not borrow. Its rollouts then wait for the guarantee."
        ));
    }
    let ends_before = |booking: &Booking| {
        time_limit(pod).is_some_and(|seconds| seconds < booking.start.duration_since(calendar.now).as_secs())
    };
    if let Some(Booking { name, pool, own_gpus, start, end, .. }) =
        bearing().filter(|it| it.own_gpus < 0 && !ends_before(it)).min_by_key(|it| it.start)
    {
        let fate =
            if pod.may_borrow() { "starts as borrowed" } else { "starts as borrowed, or waits if it may not borrow" };
        let way_out = if calendar.now < *start { "; a time limit that ends before then avoids that" } else { "" };
        found.warn(format!(
            "Reservation {name} takes {} GPUs of tenant {tenant}'s guarantee in pool {pool} from {start:.0} to {end:.0}. \
             Work beyond the rest that might run into it {fate}{way_out}.",
            own_gpus.unsigned_abs()
        ));
    }
}

fn could_use(pod: &Pod, pool: &str) -> bool {
    pod.choice().map_or(pod.names_pool(pool), |choice| choice.guarantees(pod).contains_key(pool))
}

/// In seconds, with the grace period.
fn time_limit(pod: &Pod) -> Option<i64> {
    const DEFAULT_GRACE_SECONDS: i64 = 30;
    let of_tenant = pod.class().and_then(|class| pod.rules().max_run_seconds.get(class)).map(i64::from);
    let limit = pod.spec()["activeDeadlineSeconds"].as_i64().into_iter().chain(of_tenant).min()?;
    Some(limit.saturating_add(pod.spec()["terminationGracePeriodSeconds"].as_i64().unwrap_or(DEFAULT_GRACE_SECONDS)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    fn case() -> Case {
        Case::new(json!({"gpus": {"guaranteed": 8}})).mixed_cluster()
    }

    #[test]
    fn work_that_may_not_borrow_is_told_that_it_will_once_the_reservation_ends() {
        let told =
            |case: Case, pod| case.warnings(&job(1, pod)).contains("Reservation r ends at 1970-01-01T01:00:00Z.");
        let careful = || asking("training", 1, json!({"borrow": "false"}));
        assert!(told(case().reserved("default", 4, -1..1), careful()));
        assert!(told(case().reserved("default", 4, -1..1), gpu_pod(Some("real-time"))));
        assert!(!told(case().reserved("default", 4, -1..1), gpu_pod(Some("training"))));
        assert!(!told(case().reserved("other", 4, -1..1), careful()));
        assert!(!told(case().reserved("default", 4, -1..1).reserved("default", 4, 1..2), careful()));
        assert!(told(case().reserved("default", 4, -1..1).reserved("default", 2, 1..2), careful()));
    }

    #[test]
    fn a_lender_is_told_unless_its_work_ends_in_time() {
        let warnings = |seconds: Option<u32>| {
            let pod = with(gpu_pod(Some("training")), "/spec/activeDeadlineSeconds", seconds);
            case().reserved("default", -4, 1..2).warnings(&pod)
        };
        assert!(warnings(None).contains("takes 4 GPUs of tenant alpha's guarantee in pool default from 1970-01-01T01"));
        assert!(warnings(Some(3590)).contains("starts as borrowed; a time limit that ends before then avoids that."));
        assert!(!warnings(Some(3000)).contains("Reservation"));
    }

    #[test]
    fn a_parents_own_work_is_told_only_of_what_changes_its_own_guarantee() {
        let warnings = |gpus, own_gpus| {
            let mut case = case().reserved("default", gpus, 1..2);
            case.lookups.calendar.reservations[0].own_gpus = own_gpus;
            case.warnings(&gpu_pod(Some("real-time")))
        };
        assert!(!warnings(4, 0).contains("Reservation") && !warnings(-4, 0).contains("Reservation"));
        assert!(warnings(0, -4).contains("Reservation r takes 4 GPUs"));
    }

    #[test]
    fn work_for_the_fleet_has_nothing_of_the_hubs_reservations() {
        let case = Case::new(json!({"clusters": [{"name": "east"}]})).member("east", "NVIDIA-H100", 8, json!({}));
        let (case, work) = (case.reserved("default", -4, 1..2), job(1, gpu_pod(Some("training"))));
        assert!(case.warnings(&work).contains("Reservation r"));
        assert!(!case.warnings(&with(work, "/metadata/labels/sublet.dev~1fleet", "true")).contains("Reservation"));
    }
}
