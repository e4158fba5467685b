//! Which spec of each reservation is to be in force. The queue and `plan` both ask this.

use std::sync::Arc;

use kube::ResourceExt;
use sublet_api::{ConditionReason, GpuReservation, GpuReservationSpec, Invalid, Lender, Validate};
use sublet_cluster::views::accept_reservation;
use sublet_cluster::{Reservation, Snapshot, Time};

use super::Phase;

#[derive(Debug, PartialEq)]
pub(crate) struct Verdict {
    pub(crate) in_force: Option<GpuReservationSpec>,
    /// Why the spec that is written is not the one in force.
    pub(crate) refusal: Option<(ConditionReason, String)>,
}

pub(crate) fn spec_in_force(reservation: &GpuReservation) -> Option<&GpuReservationSpec> {
    reservation.status.as_ref()?.in_force.as_ref()
}

pub(crate) fn in_force(reservation: &GpuReservation) -> Option<Reservation> {
    Reservation::new(&reservation.name_any(), spec_in_force(reservation)?)
}

/// The oldest is first. Those of one `kubectl apply` are made within a second, and only their versions tell their order.
pub(crate) fn age_order(reservation: &GpuReservation) -> impl Ord + use<> {
    let version = reservation.resource_version().and_then(|version| version.parse::<u128>().ok());
    (reservation.creation_timestamp(), version)
}

/// Enters the outcome in the snapshot's calendar, so that the next one is judged beside it.
pub(crate) fn judge(snapshot: &mut Snapshot, reservation: &GpuReservation, now: Time) -> Verdict {
    let (name, former) = (reservation.name_any(), spec_in_force(reservation));
    let verdict = match accept(snapshot, reservation, now) {
        Ok(in_force) => Verdict { in_force, refusal: None },
        Err(refusal) => Verdict { in_force: former.cloned(), refusal: Some(refusal) },
    };
    if verdict.in_force.as_ref() != former {
        let all = &mut Arc::make_mut(&mut snapshot.calendar).reservations;
        all.retain(|other| other.name != name);
        all.extend(verdict.in_force.as_ref().and_then(|spec| Reservation::new(&name, spec)));
        all.sort_by(|a, b| a.name.cmp(&b.name));
    }
    verdict
}

fn accept(
    snapshot: &Snapshot,
    reservation: &GpuReservation,
    now: Time,
) -> Result<Option<GpuReservationSpec>, (ConditionReason, String)> {
    let (spec, former, faults) = (&reservation.spec, spec_in_force(reservation), reservation.validate());
    if !faults.is_empty() {
        return Err((ConditionReason::InvalidSpec, describe_faults(&faults)));
    }
    let has_ended = reservation.status.as_ref().is_some_and(|status| status.phase == Phase::Ended.name());
    if spec.period().is_some_and(|period| Time::from(period.end) <= now) && (former.is_some() || has_ended) {
        return Ok(former.and_then(|former| ended_by(former, now)));
    }
    if let Some(former) = former.filter(|former| asks_no_more(spec, former)) {
        return Ok(Some(GpuReservationSpec { pool: former.pool.clone(), ..spec.clone() }));
    }
    // A message with the present time in it would be written anew in each round.
    let steady = |message: String| message.replace(&format!("at {now},"), "at present,");
    accept_reservation(snapshot, &reservation.name_any(), spec, now)
        .map(Some)
        .map_err(|conflict| (ConditionReason::Conflict, steady(conflict.to_string())))
}

pub(crate) fn describe_faults(faults: &[Invalid]) -> String {
    Vec::from_iter(faults.iter().map(Invalid::to_string)).join("; ")
}

/// The part that has passed stays, since it is billed.
fn ended_by(spec: &GpuReservationSpec, now: Time) -> Option<GpuReservationSpec> {
    let period = spec.period().filter(|period| Time::from(period.start) < now)?;
    let end = if Time::from(period.end) <= now { spec.end.clone() } else { now.to_string() };
    Some(GpuReservationSpec { end, ..spec.clone() })
}

/// What was promised stays promised, whatever has come since, and so does any part of it.
fn asks_no_more(spec: &GpuReservationSpec, former: &GpuReservationSpec) -> bool {
    let periods = spec.period().zip(former.period());
    let unpromised = |it: &GpuReservationSpec| it.from.iter().fold(it.gpus, |left, it| left.saturating_sub(it.gpus));
    let gave_as_much = |new: &Lender| former.from.iter().any(|old| old.tenant == new.tenant && new.gpus <= old.gpus);
    periods.is_some_and(|(new, old)| old.start <= new.start && new.end <= old.end)
        && spec.tenant == former.tenant
        && spec.from.iter().all(gave_as_much)
        && unpromised(spec) <= unpromised(former)
        && (spec.pool.is_none() || spec.pool == former.pool)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sublet_api::GpuReservationStatus;
    use sublet_cluster::Node;

    use super::*;

    const NOW: Time = Time(1_800_000_000_000);

    fn cluster(gpus: u32) -> Snapshot {
        let node = json!({"metadata": {"name": "n"}, "status": {"allocatable": {"nvidia.com/gpu": gpus}}});
        let nodes = vec![Arc::new(Node::from_object(&node, &Default::default()))];
        Snapshot { tenants: [("a".into(), Arc::default())].into(), nodes, ..Snapshot::default() }
    }

    /// The times are in seconds from now.
    fn asking(name: &str, gpus: u32, [start, end]: [i64; 2]) -> GpuReservation {
        let [start, end] = [start, end].map(|seconds| Time(NOW.0 + seconds * 1000).to_string());
        GpuReservation::new(name, GpuReservationSpec { tenant: "a".into(), gpus, start, end, ..Default::default() })
    }

    fn after(former: &Verdict, reservation: GpuReservation) -> GpuReservation {
        let status = GpuReservationStatus { in_force: former.in_force.clone(), ..Default::default() };
        GpuReservation { status: Some(status), ..reservation }
    }

    #[test]
    fn the_second_is_judged_beside_the_first_in_words_that_do_not_change_with_the_time() {
        let mut cluster = cluster(8);
        assert_eq!(judge(&mut cluster, &asking("first", 6, [-60, 600]), NOW).refusal, None);
        let [refused, again] = [NOW, NOW.after(7)].map(|now| judge(&mut cluster, &asking("next", 4, [-60, 600]), now));
        assert_eq!((&refused, &refused.in_force), (&again, &None));
        let message = refused.refusal.unwrap().1;
        assert!(message.starts_with("at present,") && message.contains("reservation first"), "{message}");
    }

    #[test]
    fn what_was_accepted_may_stay_or_shrink_in_a_smaller_pool_and_a_refused_change_leaves_it() {
        let mut large = cluster(8);
        let accepted = judge(&mut large, &asking("r", 8, [60, 600]), NOW);
        let mut small = Snapshot { calendar: large.calendar, ..cluster(2) };
        assert_eq!(judge(&mut small, &after(&accepted, asking("r", 8, [60, 600])), NOW), accepted);
        let longer = judge(&mut small, &after(&accepted, asking("r", 8, [60, 900])), NOW);
        assert_eq!((&longer.in_force, longer.refusal.unwrap().0), (&accepted.in_force, ConditionReason::Conflict));
        assert_eq!(judge(&mut small, &after(&accepted, asking("r", 4, [60, 300])), NOW).refusal, None);
        assert_eq!(small.calendar.reservations[0].gpus, 4);
    }

    #[test]
    fn an_end_in_the_past_ends_it_now() {
        let mut cluster = cluster(8);
        let accepted = judge(&mut cluster, &asking("r", 8, [-600, 600]), NOW);
        let ended = judge(&mut cluster, &after(&accepted, asking("r", 8, [-600, -300])), NOW);
        assert_eq!((&ended.refusal, &cluster.calendar.reservations[0].period), (&None, &(NOW.before(600)..NOW)));
        assert_eq!(judge(&mut cluster, &after(&ended, asking("r", 8, [-600, -300])), NOW.after(9)), ended);
        assert!(judge(&mut cluster, &asking("never", 1, [-600, -300]), NOW).refusal.is_some());
    }

    #[test]
    fn a_smaller_loan_asks_no_more_unless_it_takes_more_that_is_unpromised() {
        let spec = |gpus: u32, given: u32| -> GpuReservationSpec {
            let (from, start, end) = (json!([{"tenant": "b", "gpus": given}]), NOW.after(10), NOW.after(20));
            let [start, end] = [start, end].map(|time| time.to_string());
            serde_json::from_value(json!({"tenant": "a", "gpus": gpus, "from": from, "start": start, "end": end}))
                .unwrap()
        };
        let changes = [spec(4, 4), spec(6, 4), spec(7, 4), spec(8, 7)];
        assert_eq!(changes.map(|new| asks_no_more(&new, &spec(8, 6))), [true, true, false, false]);
    }
}
