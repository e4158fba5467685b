//! Whether a reservation can be accepted, and whether an accepted one will be kept.

use std::collections::BTreeMap;

use sublet_api::{Booking, GpuReservationSpec};
use sublet_gpu::Gpus;

use crate::calendar::{Calendar, Reservation, Window};
use crate::ids::{AccountId, PoolId};
use crate::objects::Node;
use crate::snapshot::Snapshot;
use crate::state::{Accounts, Blocks, ClusterState};
use crate::time::Time;

/// Each start that is still to come costs every pass a copy of the blocks.
const MAX_RESERVATIONS: usize = 100;

/// Why a reservation is refused.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Conflict {
    #[error("its times cannot be read; write them with their zone")]
    Times,
    #[error("it is over already; give it a later end")]
    Over,
    #[error("there is no Tenant {0} in force; create it, or correct the name")]
    NoTenant(String),
    #[error("there is no pool {pool} that is open to tenant {tenant}; name another")]
    Pool { pool: String, tenant: String },
    #[error("{MAX_RESERVATIONS} reservations are in force or to come, which is the most; delete one")]
    TooMany,
    #[error(
        "at {at}, tenant {tenant} has only {has} GPUs of its own guarantee in pool {pool} to give{others}; take fewer from it"
    )]
    Lender { at: Time, tenant: String, pool: String, has: Gpus, others: String },
    #[error("at {at}, tenant {tenant} would be guaranteed {gpus} GPUs{others}, above its limit of {limit}; raise that")]
    Limit { at: Time, tenant: String, gpus: Gpus, limit: u32, others: String },
    #[error(
        "at {at}, pool {pool} has {has} GPUs{windows}, and {promised} are promised to {holders}, so {missing} are missing; \
         ask for fewer, choose another time, or name in from who gives them"
    )]
    PoolFull { at: Time, pool: String, has: Gpus, windows: String, promised: Gpus, holders: String, missing: Gpus },
}

/// Returns the spec with its pool. An earlier spec of the same name is left out of account.
pub fn accept_reservation(
    snapshot: &Snapshot,
    name: &str,
    spec: &GpuReservationSpec,
    now: Time,
) -> Result<GpuReservationSpec, Conflict> {
    let asked = Reservation::new(name, spec).ok_or(Conflict::Times)?;
    let mut others = Calendar::clone(&snapshot.calendar);
    others.reservations.retain(|other| other.name != name && now < other.period.end);
    if asked.period.end <= now {
        return Err(Conflict::Over);
    }
    if others.reservations.len() >= MAX_RESERVATIONS {
        return Err(Conflict::TooMany);
    }
    let mut tenants = asked.from.iter().map(|(lender, _)| lender).chain([&asked.tenant]);
    if let Some(missing) = tenants.find(|tenant| !snapshot.tenants.contains_key(*tenant)) {
        return Err(Conflict::NoTenant(missing.clone()));
    }

    let lineage = snapshot.lineage(&asked.tenant);
    let mut pools: Vec<_> = (0..).map(PoolId::from).zip(snapshot.pools.names()).collect();
    pools.retain(|(_, pool)| {
        spec.pool.as_ref().is_none_or(|named| named == pool) && snapshot.pools.is_open_to(pool, &lineage)
    });
    // A change stays in the pool that it has. And of several conflicts, one in a pool with nodes says most.
    let former = snapshot.calendar.reservations.iter().find(|other| other.name == name);
    let has_nodes = |pool: &str| snapshot.nodes.iter().any(|it| is_in(snapshot, it, pool));
    pools.sort_by_key(|(_, pool)| (former.is_none_or(|former| former.pool != *pool), !has_nodes(pool)));
    let mut first_conflict = None;
    for (id, pool) in pools {
        let reservation = Reservation { pool: pool.into(), ..asked.clone() };
        let mut times = others.tight_times(asked.period.start.max(now)..asked.period.end).into_iter();
        match times.try_for_each(|at| Moment { snapshot, others: &others, pool: id, now, at }.check(&reservation)) {
            Ok(()) => return Ok(GpuReservationSpec { pool: Some(pool.into()), ..spec.clone() }),
            Err(conflict) => _ = first_conflict.get_or_insert(conflict),
        }
    }
    Err(first_conflict.unwrap_or(Conflict::Pool { pool: asked.pool.clone(), tenant: asked.tenant.clone() }))
}

fn is_in(snapshot: &Snapshot, node: &Node, pool: &str) -> bool {
    !node.inventory.is_empty() && snapshot.pools.of_node(&node.labels) == pool
}

/// One pool at one time, without the reservation that is judged.
struct Moment<'a> {
    snapshot: &'a Snapshot,
    others: &'a Calendar,
    pool: PoolId,
    now: Time,
    at: Time,
}

impl Moment<'_> {
    fn check(&self, new: &Reservation) -> Result<(), Conflict> {
        let Self { snapshot, pool, now, at, .. } = *self;
        let others: Vec<_> = self.others.reservations_at(at).collect();
        let beside = |tenant: &str| {
            let its = others.iter().filter(|other| other.changes(snapshot).contains_key(tenant));
            named(", with reservation ", its.map(|other| other.name.as_str()))
        };

        // What a tenant has only by a reservation is not its to give, since that may be deleted.
        let standing = Accounts::with_reservations(snapshot, now, []);
        for (tenant, gpus) in &new.from {
            let own = standing.of_tenant(tenant).map(|id| standing.balance(standing.of_own_pods(id), pool).guaranteed);
            let loans = others.iter().filter(|other| other.pool == new.pool).flat_map(|other| &other.from);
            let given = loans.filter(|(lender, _)| lender == tenant).map(|(_, gpus)| Gpus::cards(*gpus)).sum();
            let has = own.unwrap_or_default().saturating_sub(given);
            if has < Gpus::cards(*gpus) {
                let takers =
                    others.iter().filter(|it| it.pool == new.pool && it.from.iter().any(|from| from.0 == *tenant));
                let others = named(", with reservation ", takers.map(|other| other.name.as_str()));
                return Err(Conflict::Lender { at, tenant: tenant.clone(), pool: new.pool.clone(), has, others });
            }
        }

        let with_it = Accounts::with_reservations(snapshot, now, others.iter().copied().chain([new]));
        for (id, spec) in with_it.of_tenant(&new.tenant).into_iter().flat_map(|id| with_it.specs(id)) {
            let in_all = with_it[id].pools.values().map(|balance| balance.guaranteed).sum();
            let in_pool = spec.gpus.pools.get(&new.pool).and_then(|budget| budget.limit);
            for (limit, gpus) in [(spec.gpus.limit, in_all), (in_pool, with_it.balance(id, pool).guaranteed)] {
                if let Some(limit) = limit.filter(|limit| gpus > Gpus::cards(*limit)) {
                    let tenant = with_it[id].tenant.clone();
                    return Err(Conflict::Limit { at, others: beside(&tenant), tenant, gpus, limit });
                }
            }
        }

        // A parent has no balance in a pool that is open only to its child, so the leaves are added up.
        let total = |all: &Accounts| -> Gpus {
            let leaves = all.iter().filter(|(_, account)| account.children.is_empty());
            leaves.map(|(id, _)| all.balance(id, pool).guaranteed).sum()
        };
        let Some(has) = self.capacity(&new.pool).filter(|has| *has < total(&with_it)) else { return Ok(()) };
        let holds = |id: AccountId| id != AccountId::ROOT && standing.balance(id, pool).guaranteed > Gpus::ZERO;
        let tenants = standing.iter().filter(|(id, account)| holds(*id) && !account.parent().is_some_and(holds));
        let reservations = others.iter().filter(|other| other.pool == new.pool).map(|other| other.name.as_str());
        let holders = [
            named("reservation ", reservations),
            named("the guarantee of tenant ", tenants.map(|(_, account)| account.tenant.as_str())),
        ];
        let holders: Vec<_> = holders.into_iter().filter(|words| !words.is_empty()).collect();
        Err(Conflict::PoolFull {
            at,
            pool: new.pool.clone(),
            has,
            windows: named(" during maintenance window ", windows_in(snapshot, &new.pool, at)),
            promised: total(&Accounts::with_reservations(snapshot, now, others.iter().copied())),
            holders: if holders.is_empty() { "nobody".into() } else { holders.join(" and ") },
            missing: total(&with_it).saturating_sub(has),
        })
    }

    /// Returns `None` for a pool that can grow without an end.
    fn capacity(&self, pool: &str) -> Option<Gpus> {
        let Self { snapshot, now, at, .. } = *self;
        let nodes =
            snapshot.nodes.iter().filter(|it| is_in(snapshot, it, pool) && self.others.is_usable_at(it, now, at));
        let present: Gpus = nodes.map(|node| node.inventory.total()).sum();
        let Some(growth) = snapshot.pools.growth(pool) else { return Some(present) };
        let shapes = snapshot.pools.shapes(pool, &snapshot.settings.catalogue);
        Some(present.max(shapes.iter().map(|node| node.inventory.total()).max()?.times(growth.max_nodes?.into())))
    }
}

fn windows_in<'a>(snapshot: &'a Snapshot, pool: &'a str, at: Time) -> impl Iterator<Item = &'a str> {
    let active = snapshot.calendar.windows.iter().filter(move |window| window.period.contains(&at));
    let has_a_node = move |window: &&Window| {
        snapshot.nodes.iter().any(|node| is_in(snapshot, node, pool) && window.selector.selects(&node.labels))
    };
    active.filter(has_a_node).map(|window| window.name.as_str())
}

/// The first few names after some words, or nothing if there is no name.
fn named<'a>(words: &str, names: impl Iterator<Item = &'a str>) -> String {
    const MAX_NAMES: usize = 8;
    let names = Vec::from_iter(names);
    match names.len() {
        0 => String::new(),
        1..=MAX_NAMES => format!("{words}{}", names.join(", ")),
        count => format!("{words}{} and {} more", names[..MAX_NAMES].join(", "), count - MAX_NAMES),
    }
}

/// Why an accepted reservation is not kept in full, now or later.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Shortfall {
    #[error("its tenant is deleted, or its pool is no longer open to that")]
    Void,
    #[error("at {at}, pool {pool} has {missing} GPUs fewer than are promised{windows}")]
    PoolTooSmall { at: Time, pool: String, missing: u64, windows: String },
    #[error("at {at}, work that was already guaranteed, or cannot be evicted, may still hold blocks of {cards} GPUs")]
    Occupied { at: Time, cards: u64 },
}

impl Shortfall {
    /// This is the reason of the reservation's condition.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Void => "Void",
            Self::PoolTooSmall { .. } => "PoolTooSmall",
            Self::Occupied { .. } => "BlockTaken",
        }
    }
}

/// Each time in it is one of the calendar's, so that it stays the same while nothing changes.
pub fn reservation_shortfall(state: &ClusterState, reservation: &Reservation) -> Option<Shortfall> {
    let (snapshot, period) = (&state.snapshot, &reservation.period);
    if period.end <= state.now {
        return None;
    }
    if reservation.own_changes(snapshot).is_empty() {
        return Some(Shortfall::Void);
    }
    let pool = state.nodes.pool_named(&reservation.pool)?;
    let account = state.accounts.of_own_pods(state.accounts.of_tenant(&reservation.tenant)?);
    let judge = |at: Time, blocks: &Blocks| {
        if blocks.missing_cards(pool) > 0 {
            let windows = named(", during maintenance window ", windows_in(snapshot, &reservation.pool, at));
            let (pool, missing) = (reservation.pool.clone(), blocks.missing_cards(pool));
            return Some(Shortfall::PoolTooSmall { at, pool, missing, windows });
        }
        blocks.missing_for_reservation(account, pool).map(|cards| Shortfall::Occupied { at, cards })
    };
    let begun = snapshot.calendar.tight_times(period.clone()).into_iter().rfind(|time| *time <= state.now);
    let mut later = state.outlooks.iter().filter(|outlook| period.contains(&outlook.at));
    if let Some(at) = begun {
        let mut present = judge(at, &state.blocks_without(|pod| state.is_stopping(pod)));
        // Its own work may have split a block that others hold a part of, which only waiting work misses.
        if present.is_none() && state.waits_within_guarantee(account, pool) {
            let is_its_own = |pod| state.account_of(pod) == Some(account) && state.summary(pod).is_reserved;
            present = judge(at, &state.blocks_without(|pod| state.is_stopping(pod) || is_its_own(pod)));
        }
        if present.is_some() {
            return present;
        }
    }
    later.find_map(|it| judge(it.at, &it.blocks))
}

/// What the reservations that are not over do to a tenant.
pub fn bookings(snapshot: &Snapshot, now: Time) -> BTreeMap<&str, Vec<Booking>> {
    let mut bookings = BTreeMap::<_, Vec<_>>::new();
    for reservation in snapshot.calendar.reservations.iter().filter(|it| now < it.period.end) {
        let own_changes = reservation.own_changes(snapshot);
        for (tenant, gpus) in reservation.changes(snapshot) {
            let own_gpus = own_changes.iter().filter(|(other, _)| *other == tenant).map(|(_, gpus)| gpus).sum();
            if gpus != 0 || own_gpus != 0 {
                let Reservation { name, pool, period, .. } = reservation.clone();
                let (start, end) = (period.start.into(), period.end.into());
                bookings.entry(tenant).or_default().push(Booking { name, pool, gpus, own_gpus, start, end });
            }
        }
    }
    bookings
}
