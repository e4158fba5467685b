//! What each reservation and each window should say of itself.

use std::cell::LazyCell;
use std::sync::Arc;

use kube::ResourceExt;
use sublet_api::{
    ConditionReason, GpuReservation, GpuReservationStatus, MaintenanceWindow, MaintenanceWindowStatus, TenantStatus,
    Validate,
};
use sublet_cluster::state::ClusterState;
use sublet_cluster::views::{Drain, Shortfall, drain, reservation_shortfall};
use sublet_cluster::{Calendar, Reservation, Snapshot, Time, Window};
use sublet_runtime::condition;

use super::Phase;
use super::acceptance::{Verdict, age_order, describe_faults, in_force, judge};

const READY: &str = TenantStatus::READY;

pub(crate) fn valid_window(window: &MaintenanceWindow) -> Option<Window> {
    Window::new(&window.name_any(), &window.spec)
}

/// Each object comes with the status that it should have.
pub(crate) struct Statuses {
    /// The oldest is first. Each verdict rests on those before it.
    pub(crate) reservations: Vec<(GpuReservation, GpuReservationStatus)>,
    pub(crate) windows: Vec<(MaintenanceWindow, MaintenanceWindowStatus)>,
}

impl Statuses {
    /// These objects take the place of the snapshot's calendar, which may be older.
    pub(super) fn new(
        snapshot: &Snapshot,
        mut reservations: Vec<GpuReservation>,
        windows: Vec<MaintenanceWindow>,
        now: Time,
    ) -> Self {
        let calendar = Calendar {
            reservations: reservations.iter().filter_map(in_force).collect(),
            windows: windows.iter().filter_map(valid_window).collect(),
        };
        let mut snapshot = Snapshot { calendar: Arc::new(calendar), ..snapshot.clone() };
        reservations.sort_by_key(age_order);
        let verdicts = Vec::from_iter(reservations.iter().map(|it| judge(&mut snapshot, it, now)));

        // A calendar of things past needs none.
        let state = LazyCell::new(|| ClusterState::new(&Arc::new(snapshot), now));
        let reservations = reservations.into_iter().zip(verdicts).map(|(object, verdict)| {
            let status = of_reservation(&object, verdict, now, |it| reservation_shortfall(&state, it));
            (object, status)
        });
        let windows = windows.into_iter().map(|object| {
            let status = of_window(&object, now, |it| drain(&state, it));
            (object, status)
        });
        Self { reservations: reservations.collect(), windows: windows.collect() }
    }
}

fn of_reservation(
    object: &GpuReservation,
    Verdict { in_force, refusal }: Verdict,
    now: Time,
    shortfall: impl Fn(&Reservation) -> Option<Shortfall>,
) -> GpuReservationStatus {
    let before = object.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let say = |what, reason, message| condition(before, object.metadata.generation, what, reason, message);
    let reservation = in_force.as_ref().and_then(|spec| Reservation::new(&object.name_any(), spec));
    let phase = match &reservation {
        Some(reservation) => Phase::at(&reservation.period, now),
        None if refusal.is_some() => Phase::Refused,
        None => Phase::Ended,
    };
    let reservation = reservation.filter(|_| phase != Phase::Ended);
    let ready = match (refusal, &reservation) {
        (Some((reason, message)), Some(_)) => {
            say((READY, false), reason.code(), format!("{message}; the last accepted spec stays in force"))
        }
        (Some((reason, message)), None) => say((READY, false), reason.code(), message),
        (None, Some(Reservation { pool, .. })) => {
            say((READY, true), ConditionReason::InForce.code(), format!("it is accepted, in pool {pool}"))
        }
        (None, None) => say((READY, true), ConditionReason::InForce.code(), "it has ended".into()),
    };
    let short = reservation.map(|reservation| match shortfall(&reservation) {
        Some(found) => say((GpuReservationStatus::SHORT, true), found.code(), found.to_string()),
        None => say((GpuReservationStatus::SHORT, false), ConditionReason::Kept.code(), "it is kept in full".into()),
    });
    GpuReservationStatus {
        conditions: [ready].into_iter().chain(short).collect(),
        phase: phase.name().into(),
        in_force,
    }
}

fn of_window(object: &MaintenanceWindow, now: Time, drain: impl Fn(&Window) -> Drain) -> MaintenanceWindowStatus {
    let before = object.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let say = |what, reason: ConditionReason, message| {
        condition(before, object.metadata.generation, what, reason.code(), message)
    };
    let Some(window) = valid_window(object) else {
        let invalid = say((READY, false), ConditionReason::InvalidSpec, describe_faults(&object.validate()));
        return MaintenanceWindowStatus { conditions: vec![invalid], ..Default::default() };
    };
    let phase = Phase::at(&window.period, now);
    let mut status = MaintenanceWindowStatus { phase: phase.name().into(), ..Default::default() };
    if phase == Phase::Ended {
        status.nodes = object.status.as_ref().map_or(0, |status| status.nodes);
        status.conditions = vec![say((READY, true), ConditionReason::InForce, "it has ended".into())];
        return status;
    }
    let Drain { empty, mut busy } = drain(&window);
    let nodes = empty.len() + busy.len();
    if nodes == 0 {
        let message = "its nodeSelector selects no node; correct it".into();
        status.conditions = vec![say((READY, false), ConditionReason::NoNode, message)];
        return status;
    }
    let drained = match busy.first() {
        None => say((MaintenanceWindowStatus::DRAINED, true), ConditionReason::Empty, "its nodes are empty".into()),
        Some(first) => {
            let message = format!("{} of {nodes} nodes are busy; on {}, {}", busy.len(), first.name, first.message);
            say((MaintenanceWindowStatus::DRAINED, false), ConditionReason::Busy, message)
        }
    };
    busy.truncate(MaintenanceWindowStatus::MAX_BUSY_NODES);
    status.conditions = vec![say((READY, true), ConditionReason::InForce, "it is in force".into()), drained];
    (status.nodes, status.empty_nodes, status.busy_nodes) = (nodes.try_into().unwrap_or(u32::MAX), empty, busy);
    status
}
