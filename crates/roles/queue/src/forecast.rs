//! What the queue would do to running work after an admin's change. Only reads.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::{Client, ResourceExt};
use sublet_api::{GpuReservation, MaintenanceWindow, Pools, SettingsSpec, TenantSpec};
use sublet_cluster::state::ClusterState;
use sublet_cluster::views::{Shortage, reservation_shortfall};
use sublet_cluster::{Calendar, Snapshot, Time};
use sublet_planner::{Harm, Ledger, displacement, harm, shortages};
use sublet_runtime::{Watches, explained};
use tokio::time::timeout;

use crate::caches::Caches;
use crate::calendar::acceptance::{age_order, in_force, judge};
use crate::calendar::list;
use crate::calendar::statuses::valid_window;
use crate::now;

/// Each of these takes the place of any of its kind and name. They are applied in their order.
#[derive(Clone, Debug, Default)]
pub struct CalendarChange {
    pub reservations: Vec<GpuReservation>,
    pub windows: Vec<MaintenanceWindow>,
    /// All others are deleted.
    pub prunes: bool,
}

pub struct Forecast {
    pub harms: Vec<Harm>,
    /// Each tenant here could not count on all of its guarantee.
    pub shortages: Vec<(String, Shortage)>,
    /// The same from a later time on, by a new reservation or window.
    pub later_shortages: Vec<(String, Time, Shortage)>,
    /// Each of the proposed reservations that would be refused has its name and the reason.
    pub refusals: Vec<(String, String)>,
    /// Likewise for each reservation that would be in force, and not be kept in full.
    pub short_reservations: Vec<(String, String)>,
    /// These of the proposed windows select no node.
    pub empty_windows: Vec<String>,
}

/// `tenants` has each spec that would be in force, and `deleted` the Tenants that would go.
pub async fn forecast(
    client: &Client,
    tenants: impl IntoIterator<Item = (&str, &TenantSpec)>,
    deleted: impl IntoIterator<Item = &str>,
    pools: &Pools,
    settings: &SettingsSpec,
    calendar: &CalendarChange,
) -> Result<Forecast> {
    let read = async {
        let mut caches = Caches::open(client, &Watches::default(), tokio::sync::mpsc::channel(1).0).await;
        caches.catch_up().await;
        caches
    };
    let caches = timeout(Duration::from_secs(60), read).await.ok();
    let mut caches = caches.context("cannot read all that the queue reads; plan needs an admin's rights to list")?;
    let ledger = Ledger::default();
    let before = caches.snapshot(&ledger).cluster;
    let mut after =
        Snapshot { pools: Arc::new(pools.clone()), settings: Arc::new(settings.clone()), ..Snapshot::clone(&before) };
    for (name, spec) in tenants {
        let is_bypassed = caches.tenants.read().get(&(String::new(), name.into())).is_some_and(|it| it.is_bypassed);
        if !is_bypassed {
            after.tenants.insert(name.into(), Arc::new(spec.clone()));
        }
    }
    for name in deleted {
        after.tenants.remove(name);
    }
    let (stored, now) = (list(client).await.map_err(explained).context("cannot list the reservations")?, now());
    let refusals = change_calendar(&mut after, stored, calendar, now);
    let after = Arc::new(after);

    let (mut harms, shortages) = (harm(&before, &after, &ledger, now), shortages(&after, &ledger, now));
    let mut later = displacement(&after, &before.calendar, now);
    // What starts at once is found by both.
    let known = BTreeSet::from_iter(harms.iter().map(|harm| (&harm.namespace, &harm.pod)));
    later.harms.retain(|harm| !known.contains(&(&harm.namespace, &harm.pod)));
    later.shortages.retain(|(tenant, _, shortage)| !shortages.contains(&(tenant.clone(), shortage.clone())));
    harms.extend(later.harms);
    let (state, reservations) = (ClusterState::new(&after, now), after.calendar.reservations.iter());
    let short = reservations.filter_map(|it| Some((it.name.clone(), reservation_shortfall(&state, it)?.to_string())));
    let mut windows = Vec::from_iter(calendar.windows.iter().filter_map(valid_window));
    windows.retain(|window| !after.nodes.iter().any(|node| window.selector.selects(&node.labels)));
    Ok(Forecast {
        harms,
        shortages,
        later_shortages: later.shortages,
        refusals,
        short_reservations: short.collect(),
        empty_windows: windows.into_iter().map(|window| window.name).collect(),
    })
}

/// Judges the proposed reservations as the queue would, and returns the refusals.
fn change_calendar(
    snapshot: &mut Snapshot,
    mut stored: Vec<GpuReservation>,
    change: &CalendarChange,
    now: Time,
) -> Vec<(String, String)> {
    let mut windows = snapshot.calendar.windows.clone();
    windows.retain(|old| !change.prunes && change.windows.iter().all(|new| new.name_any() != old.name));
    windows.extend(change.windows.iter().filter_map(valid_window));
    stored.retain(|old| !change.prunes || change.reservations.iter().any(|new| new.name_any() == old.name_any()));
    let reservations = stored.iter().filter_map(in_force).collect();
    snapshot.calendar = Arc::new(Calendar { reservations, windows });

    let mut proposed = change.reservations.clone();
    for new in &mut proposed {
        let old = stored.iter().find(|old| old.name_any() == new.name_any());
        new.status = old.and_then(|old| old.status.clone());
        new.metadata.creation_timestamp = old.and_then(ResourceExt::creation_timestamp);
        new.metadata.resource_version = old.and_then(ResourceExt::resource_version);
    }
    proposed.sort_by_key(|it| (it.creation_timestamp().is_none(), age_order(it)));
    // One that shrinks makes room for an older one, which the queue then judges again.
    for reservation in &mut proposed {
        let verdict = judge(snapshot, reservation, now);
        reservation.status.get_or_insert_default().in_force = verdict.in_force;
    }
    proposed.iter().filter_map(|it| Some((it.name_any(), judge(snapshot, it, now).refusal?.1))).collect()
}
