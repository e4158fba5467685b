//! Accepts or refuses reservations, and writes the status of those and of maintenance windows, off the path of releases.

pub(crate) mod acceptance;
pub(crate) mod cordons;
pub(crate) mod notices;
pub(crate) mod statuses;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sublet_api::{Booking, GpuReservationStatus, TenantStatus};
use sublet_api::{GpuReservation, GpuReservationSpec, Kind, MaintenanceWindow, MaintenanceWindowStatus};
use sublet_cluster::Reservation;
use sublet_cluster::{Snapshot, Time};
use sublet_runtime::{Cache, RawApi, Watches, explain, for_each_listed, refusal_code};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use self::acceptance::spec_in_force;
use self::statuses::Statuses;
use crate::caches::{CachedTenant, Latest};
use crate::events::announce;
use crate::{metrics, now};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// A round is followed by a pause of so many times its cost.
const PAUSE_FACTOR: u32 = 10;
const RETRY: Duration = Duration::from_secs(1);
/// A window's lists of nodes change with each pod. They are written this often at most, shortly before its start and
/// long before.
const LIST_PAUSE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
const SHORTLY_SECONDS: u32 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Refused,
    Scheduled,
    Active,
    Ended,
}

impl Phase {
    fn at(period: &Range<Time>, now: Time) -> Self {
        if now < period.start {
            Self::Scheduled
        } else if now < period.end {
            Self::Active
        } else {
            Self::Ended
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Refused => "Refused",
            Self::Scheduled => "Scheduled",
            Self::Active => "Active",
            Self::Ended => "Ended",
        }
    }
}

struct Writer {
    client: Client,
    reservations: Cache<GpuReservation>,
    windows: Cache<MaintenanceWindow>,
    tenants: Arc<Cache<CachedTenant>>,
    /// Until then, a window's lists of nodes are not written again.
    paused: BTreeMap<String, Instant>,
    /// What the last round has spent on working out the statuses.
    cost: Duration,
}

/// Never returns while the queue runs.
pub(crate) async fn run(client: Client, tenants: Arc<Cache<CachedTenant>>, mut latest: Latest) {
    let watches = Watches::default();
    let (reservations, windows) = (watches.custom(&client, Some), watches.custom(&client, Some));
    tokio::join!(reservations.synced(), windows.synced());
    let mut writer = Writer { client, reservations, windows, tenants, paused: BTreeMap::new(), cost: Duration::ZERO };
    while let Ok(Some(snapshot)) = latest.wait_for(Option::is_some).await.map(|snapshot| snapshot.clone()) {
        let (started, began) = (Instant::now(), now());
        let is_settled = watches.are_fresh() && writer.round(&snapshot.cluster).await;
        let calendar = &snapshot.cluster.calendar;
        let periods = calendar.reservations.iter().map(|it| &it.period);
        let dates = periods.chain(calendar.windows.iter().map(|it| &it.period)).flat_map(|it| [it.start, it.end]);
        let next_date = dates.filter(|date| began < *date).min().unwrap_or(Time(i64::MAX));
        let until_then = Duration::from_millis(next_date.since(began)).saturating_sub(started.elapsed());
        drop(snapshot);
        let pause = (writer.cost * PAUSE_FACTOR).max(SHORTEST_PAUSE);
        sleep(pause).await;
        tokio::select! {
            () = watches.changed() => {}
            _ = latest.changed() => {}
            () = sleep(if is_settled { until_then.saturating_sub(pause).min(LIST_PAUSE[1]) } else { RETRY }) => {}
        }
    }
}

impl Writer {
    /// Says whether nothing is left to write.
    async fn round(&mut self, snapshot: &Snapshot) -> bool {
        let reservations = Vec::from_iter(self.reservations.read().values().cloned());
        let windows = Vec::from_iter(self.windows.read().values().cloned());
        self.cost = Duration::ZERO;
        if reservations.is_empty() && windows.is_empty() {
            metrics::show_calendar(&Statuses { reservations: Vec::new(), windows: Vec::new() });
            return true;
        }
        let mut statuses = self.work_out(snapshot, reservations, windows);
        // A watch may not show our last promise yet, and a list does.
        if statuses.reservations.iter().any(|(object, next)| spec_in_force(object) != next.in_force.as_ref()) {
            match tokio::try_join!(list(&self.client), list(&self.client)) {
                Ok((reservations, windows)) => statuses = self.work_out(snapshot, reservations, windows),
                Err(error) => {
                    tracing::warn!(error = explain(&error), "cannot list the reservations and the windows");
                    return false;
                }
            }
        }
        metrics::show_calendar(&statuses);
        let has_written_reservations = self.write_reservations(snapshot, &statuses).await;
        self.write_windows(&statuses).await && has_written_reservations
    }

    fn work_out(
        &mut self,
        snapshot: &Snapshot,
        reservations: Vec<GpuReservation>,
        windows: Vec<MaintenanceWindow>,
    ) -> Statuses {
        let started = Instant::now();
        let mut statuses = block_in_place(|| Statuses::new(snapshot, reservations, windows, now()));
        for (object, next) in &mut statuses.reservations {
            if next.phase != Phase::Ended.name() && !self.is_known_to_admission(snapshot, object, next) {
                next.conditions.retain(|it| it.type_ != TenantStatus::READY || it.status != "True");
            }
        }
        self.cost += started.elapsed();
        statuses
    }

    /// Admission reads reservations from the Tenant's status. Work that waits for `Ready` must not be refused there.
    fn is_known_to_admission(&self, snapshot: &Snapshot, object: &GpuReservation, next: &GpuReservationStatus) -> bool {
        let Some(new) = next.in_force.as_ref().and_then(|spec| Reservation::new(&object.name_any(), spec)) else {
            return true;
        };
        let gpus = new.changes(snapshot).get(new.tenant.as_str()).copied().unwrap_or(0);
        let is_it = |it: &Booking| it.name == new.name && it.gpus == gpus && Time::from(it.end) == new.period.end;
        let tenants = self.tenants.read();
        gpus == 0
            || tenants
                .get(&(String::new(), new.tenant.clone()))
                .is_none_or(|it| it.usage.reservations.iter().any(is_it))
    }

    async fn write_reservations(&self, snapshot: &Snapshot, statuses: &Statuses) -> bool {
        let mut is_settled = true;
        for (object, next) in statuses.reservations.iter().filter(|(it, next)| it.status.as_ref() != Some(next)) {
            let is_written = self.write(Kind::GPU_RESERVATION, &object.metadata, json!(next)).await;
            is_settled &= is_written;
            if spec_in_force(object) == next.in_force.as_ref() {
                continue;
            }
            // The later verdicts rest on this one.
            if !is_written {
                break;
            }
            tracing::info!(reservation = object.name_any(), phase = next.phase, "put its spec in force");
            if let Some(spec) = next.in_force.as_ref().filter(|_| next.phase != Phase::Ended.name()) {
                self.tell_lenders(snapshot, object, spec).await;
            }
        }
        is_settled
    }

    async fn tell_lenders(&self, snapshot: &Snapshot, object: &GpuReservation, spec: &GpuReservationSpec) {
        let GpuReservationSpec { start, end, pool, .. } = spec;
        let (uid, generation) = (object.uid().unwrap_or_default(), object.metadata.generation.unwrap_or_default());
        for lender in &spec.from {
            let Some(tenant) = snapshot.tenants.get(&lender.tenant) else { continue };
            let message = format!(
                "From {start} until {end}, reservation {} takes {} GPUs of tenant {}'s guarantee in pool {}. \
                 Work that might run into that time starts as borrowed, unless the rest covers it. \
                 Declare a time limit that ends before then.",
                object.name_any(),
                lender.gpus,
                lender.tenant,
                pool.as_deref().unwrap_or_default(),
            );
            announce(&self.client, tenant, &format!("{uid}.{generation}"), "GuaranteeLowered", &message).await;
        }
    }

    async fn write_windows(&mut self, statuses: &Statuses) -> bool {
        let headline = |status: &MaintenanceWindowStatus| {
            let conditions = status.conditions.iter().map(|it| (it.reason.clone(), it.observed_generation));
            (status.phase.clone(), Vec::from_iter(conditions))
        };
        let mut is_settled = true;
        self.paused.retain(|_, until| Instant::now() < *until);
        for (object, next) in statuses.windows.iter().filter(|(it, next)| it.status.as_ref() != Some(next)) {
            let is_news = object.status.as_ref().map(headline) != Some(headline(next));
            if !is_news && self.paused.contains_key(&object.name_any()) {
                is_settled = false;
            } else if self.write(Kind::MAINTENANCE_WINDOW, &object.metadata, json!(next)).await {
                let is_far = object.spec.period().is_some_and(|it| now().after(SHORTLY_SECONDS) < it.start.into());
                self.paused.insert(object.name_any(), Instant::now() + LIST_PAUSE[usize::from(is_far)]);
            } else {
                is_settled = false;
            }
        }
        is_settled
    }

    /// It writes at the version that was judged, and says whether that has succeeded.
    async fn write(&self, kind: Kind, metadata: &ObjectMeta, status: Value) -> bool {
        let name = metadata.name.as_deref().unwrap_or_default();
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let outcome = RawApi::new(&self.client, kind, "").status().json_patch(name, &operations).await;
        if let Err(error) = &outcome
            && !matches!(refusal_code(error), Some(404 | 409))
        {
            tracing::warn!(kind = kind.name, name, error = explain(error), "cannot write its status");
        }
        outcome.is_ok()
    }
}

pub(crate) async fn list<K>(client: &Client) -> kube::Result<Vec<K>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned,
{
    let mut all = Vec::new();
    for_each_listed(&Api::all(client.clone()), ListParams::default(), |object| all.push(object)).await?;
    Ok(all)
}
