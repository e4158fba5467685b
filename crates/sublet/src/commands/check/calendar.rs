//! Judges GpuReservations and MaintenanceWindows as the queue would, in a cluster that runs nothing.

use std::sync::Arc;

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde_json::Value;
use sublet_api::{GpuReservation, GpuReservationSpec, MaintenanceWindow, names};
use sublet_cluster::views::{Conflict, accept_reservation, bookings};
use sublet_cluster::{Node, Reservation, Snapshot, Window};
use sublet_gpu::NodeHardware;
use sublet_manifest::{Config, ConfigReader, Document, Located};
use sublet_policy::{ClusterInfo, Judgement, TenantCalendar, Verdict, Violation};
use sublet_tenancy::Tree;
use sublet_workload::text;

use super::{Entry, malformed};

/// Any other kind of Sublet's API group that resembles these is taken for a slip, and is read as one of them.
pub(super) fn is_dated(document: &Document) -> bool {
    let (version, kind) = (text(&document.object["apiVersion"]), text(&document.object["kind"]));
    let is_near = |ours: &str| similar::get_close_matches(kind, &[ours], 1, 0.8).len() == 1;
    (version.starts_with(names::GROUP) || !version.contains('/'))
        && (is_near(&GpuReservation::kind(&())) || is_near(&MaintenanceWindow::kind(&())))
}

/// The cluster with all that has been accepted so far.
pub(super) struct Schedule {
    snapshot: Snapshot,
    now: Timestamp,
}

impl Schedule {
    pub(super) fn new(tree: &Tree, info: &ClusterInfo, nodes: &[(&Value, NodeHardware)], now: Timestamp) -> Self {
        let node = |(object, hardware): &(&Value, NodeHardware)| {
            Arc::new(Node {
                inventory: hardware.inventory.clone(),
                ..Node::from_object(object, &info.settings.catalogue)
            })
        };
        let snapshot = Snapshot {
            settings: Arc::new(info.settings.clone()),
            pools: Arc::new(info.pools.clone()),
            tenants: tree.iter().filter_map(|(name, it)| Some((name.into(), Arc::new(it.in_force.clone()?)))).collect(),
            nodes: nodes.iter().map(node).collect(),
            ..Snapshot::default()
        };
        Self { snapshot, now }
    }

    pub(super) fn of_tenant(&self, tenant: &str) -> TenantCalendar {
        let reservations = bookings(&self.snapshot, self.now.into()).remove(tenant).unwrap_or_default();
        TenantCalendar { now: self.now, reservations, budgets: Vec::new() }
    }

    /// The manifests are applied over the config. Each of them gets an entry, and of the config only what is refused.
    pub(super) fn judge<'a>(&mut self, config: &'a Config, manifests: &'a [Document]) -> Vec<Entry<'a>> {
        let (mut reader, mut proposed) = (ConfigReader::default(), Config::default());
        let read = Vec::from_iter(manifests.iter().map(|document| reader.add(document, &mut proposed)));
        let kept = config.windows.iter().filter(|(name, _)| !proposed.windows.contains_key(*name));
        let windows = kept.chain(&proposed.windows).filter_map(|(name, it)| Window::new(name, &it.value.spec));
        Arc::make_mut(&mut self.snapshot.calendar).windows.extend(windows);

        let mut entries = Vec::new();
        let mut kept = config.reservations_in_order();
        kept.retain(|it| !proposed.reservations.contains_key(&it.value.name_any()));
        for Located { value, document, .. } in kept {
            // A folder keeps its old reservations.
            if let Some(conflict) = self.reserve(value).err().filter(|conflict| *conflict != Conflict::Over) {
                entries.push(Entry { document, judgement: judgement(refusal(&conflict)) });
            }
        }
        for (document, outcome) in manifests.iter().zip(read) {
            let name = text(&document.object["metadata"]["name"]);
            let judgement = match (outcome, proposed.reservations.get(name)) {
                (Err(wrong), _) => malformed(wrong),
                (_, Some(it)) if document.object["kind"] == *GpuReservation::kind(&()) => {
                    judgement(self.reserve(&it.value).map_or_else(|it| refusal(&it), |()| self.on_a_reservation()))
                }
                _ => judgement(self.on_a_window(name)),
            };
            entries.push(Entry { document, judgement });
        }
        entries
    }

    fn reserve(&mut self, reservation: &GpuReservation) -> Result<(), Conflict> {
        let (name, spec) = (&reservation.name_any(), &reservation.spec);
        let accepted = if self.snapshot.nodes.is_empty() {
            self.accept_without_nodes(name, spec)?
        } else {
            accept_reservation(&self.snapshot, name, spec, self.now.into())?
        };
        Arc::make_mut(&mut self.snapshot.calendar).reservations.extend(Reservation::new(name, &accepted));
        Ok(())
    }

    /// Every pool then looks full, which would hide the conflicts in other pools and at later times. So each is asked alone.
    fn accept_without_nodes(&self, name: &str, spec: &GpuReservationSpec) -> Result<GpuReservationSpec, Conflict> {
        let asked = Reservation::new(name, spec).ok_or(Conflict::Times)?;
        let times = self.snapshot.calendar.tight_times(asked.period);
        let in_pool = |pool: &str| {
            let spec = GpuReservationSpec { pool: Some(pool.into()), ..spec.clone() };
            for at in &times {
                let from_then = GpuReservationSpec { start: at.to_string(), ..spec.clone() };
                match accept_reservation(&self.snapshot, name, &from_then, self.now.into()) {
                    Ok(_) | Err(Conflict::PoolFull { .. }) => {}
                    Err(conflict) => return Err(conflict),
                }
            }
            Ok(spec)
        };
        let mut outcome = in_pool(&asked.pool);
        for pool in self.snapshot.pools.names().filter(|_| spec.pool.is_none()) {
            if outcome.is_err() {
                outcome = in_pool(pool).or(outcome);
            }
        }
        outcome
    }

    fn on_a_reservation(&self) -> Verdict {
        let mut verdict = Verdict::default();
        if self.snapshot.nodes.is_empty() {
            verdict.warnings.push("only --nodes can tell whether its pool has room for it".into());
        }
        verdict
    }

    fn on_a_window(&self, name: &str) -> Verdict {
        let (nodes, mut verdict) = (&self.snapshot.nodes, Verdict::default());
        for window in self.snapshot.calendar.windows.iter().filter(|window| window.name == name) {
            if window.period.end <= self.now.into() {
                verdict.warnings.push("it is over already".into());
            }
            if !nodes.is_empty() && !nodes.iter().any(|node| window.selector.selects(&node.labels)) {
                verdict.warnings.push("it selects none of these nodes".into());
            }
        }
        verdict
    }
}

fn refusal(conflict: &Conflict) -> Verdict {
    let words = conflict.to_string();
    let (message, fix) = words.rsplit_once("; ").unwrap_or((&words, "change the reservation"));
    let violation = Violation { code: "conflict", message: message.into(), fix: fix.into(), field: "/spec".into() };
    Verdict { violations: vec![violation], ..Verdict::default() }
}

fn judgement(verdict: Verdict) -> Judgement {
    Judgement { template: Some("/spec".into()), accelerators: Default::default(), verdict }
}
