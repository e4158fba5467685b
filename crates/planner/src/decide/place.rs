//! Finds seats for all the pods of a work, or for none.

use std::collections::BTreeMap;

use sublet_gpu::Gpus;

use super::Pass;
use super::units::{Fate, Progress, Work};
use crate::state::{Cluster, Seat, Shortfall, Standing, Wish};
use crate::{Pin, Wait};

/// How many more nodes the scheduler gets to choose from, for a constraint that only it can judge.
const SPARES: usize = 3;
/// The ledger could not hold several hostnames for each pod of a larger gang.
const LARGEST_WITH_SPARES: usize = 512;

/// Where a work may go.
#[derive(Clone)]
pub(super) struct Scope {
    pub(super) pools: Vec<usize>,
    /// In order. `None` for all of those pools.
    pub(super) rooms: Option<Vec<usize>>,
}

impl Scope {
    pub(super) fn has(&self, cluster: &Cluster, room: usize) -> bool {
        self.pools.contains(&cluster.rooms.all[room].pool)
            && self.rooms.as_ref().is_none_or(|r| r.binary_search(&room).is_ok())
    }
}

impl Pass<'_> {
    /// Starts a work if there is room for it now. Otherwise it notes why not.
    pub(super) fn start(&mut self, work: usize, pools: &[usize], standing: Standing) -> bool {
        if let Err(wait) = self.seat_work(work, pools, standing) {
            // Being beyond the guarantee is no obstacle to a borrower.
            if !(self.works[work].may_borrow && matches!(wait, Wait::Guarantee { .. })) {
                self.works[work].note(wait);
            }
            return false;
        }
        self.add_spares(work, standing);
        let is_replacement =
            matches!(standing, Standing::Within { credit, .. } | Standing::Firm { credit } if credit > Gpus::ZERO);
        self.started.push((work, is_replacement));
        self.works[work].progress = Progress::Started;
        let run = self.add_run(self.works[work].pods.clone(), Fate::Frozen);
        self.runs[run].since = Some(self.now);
        // Its gang could not be evicted whole now.
        if let Some(run) = self.works[work].run {
            self.runs[run].fate = Fate::Frozen;
        }
        true
    }

    pub(super) fn could_start(&mut self, work: usize, pools: &[usize], standing: Standing) -> bool {
        let could = self.seat_work(work, pools, standing).is_ok();
        self.cluster.unseat_all(&self.works[work].pods);
        could
    }

    pub(super) fn seat_work(&mut self, index: usize, pools: &[usize], standing: Standing) -> Result<(), Wait> {
        let whole = Scope { pools: pools.to_vec(), rooms: None };
        let Some((label, is_required)) = self.topology(index).map(|(label, required)| (label.to_owned(), required))
        else {
            return self.seat_in_scope(index, &whole, standing);
        };
        // This names the reason best, and spares the search where no domain can help.
        self.seat_in_scope(index, &whole, standing)?;
        let anywhere = self.cluster.unseat_all(&self.works[index].pods);
        let least =
            |pod| pools.iter().filter_map(|&pool| self.cluster.rooms.least_value(self.cluster.shape(pod), pool)).min();
        let need = anywhere.iter().filter_map(|(pod, _)| least(*pod)).sum();
        let mut domains = self.domains(index, pools);
        domains.retain(|(idle, _)| *idle >= need);
        domains.sort_by_key(|(idle, _)| *idle);
        if !domains.iter().any(|(_, domain)| self.seat_in_scope(index, domain, standing).is_ok()) {
            if is_required {
                return Err(Wait::Topology(label));
            }
            self.cluster.seat_all(anywhere);
        }
        Ok(())
    }

    /// A node label, and whether one value of it is required.
    pub(super) fn topology(&self, work: usize) -> Option<(&str, bool)> {
        let work = Some(&self.works[work]).filter(|work| work.uses_gpus)?;
        let wishes = work.pods.iter().filter_map(|&pod| self.cluster.pods[pod].demand.topology.as_ref());
        wishes.max_by_key(|(_, required)| *required).map(|(label, required)| (label.as_str(), *required))
    }

    /// The nodes with each value of a work's topology label, and their idle GPUs. A gang that has begun stays where it is.
    pub(super) fn domains(&self, work: usize, pools: &[usize]) -> Vec<(Gpus, Scope)> {
        let Some((label, _)) = self.topology(work) else { return Vec::new() };
        let rooms = &self.cluster.rooms;
        let value_of = |room: usize| rooms.all[room].node.labels.get(label);
        let begun = self.works[work].peers.iter().find_map(|&peer| value_of(self.cluster.seats[peer].as_ref()?.room?));
        let mut domains: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for &room in pools.iter().flat_map(|&pool| &rooms.pools[pool].rooms) {
            let value = value_of(room).filter(|value| begun.is_none_or(|begun| begun == *value));
            value.into_iter().for_each(|value| domains.entry(value).or_default().push(room));
        }
        let scope = |mut members: Vec<usize>| {
            members.sort();
            (
                members.iter().map(|&room| rooms.all[room].idle).sum(),
                Scope { pools: pools.to_vec(), rooms: Some(members) },
            )
        };
        domains.into_values().map(scope).collect()
    }

    fn seat_in_scope(&mut self, index: usize, scope: &Scope, standing: Standing) -> Result<(), Wait> {
        let Self { cluster, works, open, memo, .. } = self;
        let work = &works[index];
        let avoided = open.setback(cluster.pods[work.pods[0]]).map_or(&[][..], |setback| &setback.avoid);
        for (place, &pod) in work.pods.iter().enumerate() {
            let (wish, shape) = (cluster.wish(pod, work.leaf, standing), cluster.shape_ids[pod]);
            let is_full = |pool| memo.no_room.contains(&(shape, pool));
            let mut full = Vec::new();
            match find_seat(cluster, work, &wish, scope, avoided, (is_full, &mut full)) {
                Ok(seat) => cluster.seat(pod, seat),
                Err(wait) => {
                    let is_for_all = place == 0 && scope.rooms.is_none();
                    memo.no_room.extend(full.into_iter().filter(|_| is_for_all).map(|pool| (shape, pool)));
                    cluster.unseat_all(&work.pods);
                    return Err(wait);
                }
            }
        }
        Ok(())
    }

    fn add_spares(&mut self, index: usize, standing: Standing) {
        let (work, has_topology) = (&self.works[index], self.topology(index).is_some());
        let cluster = &mut self.cluster;
        for &pod in
            work.pods.iter().filter(|_| work.uses_gpus && !has_topology && work.pods.len() <= LARGEST_WITH_SPARES)
        {
            let its_storage = cluster.snapshot.surroundings.storage_of(cluster.pods[pod]);
            if !(cluster.pods[pod].demand.is_opaque || its_storage.is_ok_and(|storage| storage.is_opaque)) {
                continue;
            }
            let Some(mut seat) = cluster.unseat(pod) else { continue };
            if let Some(first) = seat.room.filter(|&room| cluster.rooms.hostname(room).is_some()) {
                let (wish, rooms) = (cluster.wish(pod, work.leaf, standing), &cluster.rooms);
                let avoided = self.open.setback(cluster.pods[pod]).map_or(&[][..], |setback| &setback.avoid);
                let zone = |room: usize| rooms.all[room].node.labels.get("topology.kubernetes.io/zone");
                let mut others: Vec<_> = (rooms.pools[seat.pool].rooms.iter().copied())
                    .filter(|&room| {
                        room != first && rooms.all[room].kind == rooms.all[first].kind && rooms.hostname(room).is_some()
                    })
                    .filter(|&room| rooms.suits(cluster.shape(pod), room) && cluster.admits(&wish, room).is_ok())
                    .collect();
                // A volume may be possible in only some zones, so the choice should span as many as it can.
                while seat.spares.len() < SPARES && !others.is_empty() {
                    let rank = |&at: &usize| {
                        let (room, is_covered) =
                            (&rooms.all[others[at]], seat.rooms().any(|r| zone(r) == zone(others[at])));
                        (avoided.contains(&room.node.name), is_covered, room.idle)
                    };
                    let best = (0..others.len()).min_by_key(rank).unwrap_or(0);
                    seat.spares.push(others.remove(best));
                }
            }
            cluster.seat(pod, seat);
        }
    }

    pub(super) fn pin(&self, pod: usize) -> Option<Pin> {
        let (seat, rooms, demand) =
            (self.cluster.seats[pod].as_ref()?, &self.cluster.rooms, &self.cluster.pods[pod].demand);
        let (room, pool) = (seat.room?, &rooms.pools[seat.pool]);
        let by_name = demand.selector_is_owned && demand.constraints.terms.is_none();
        Some(match rooms.hostname(room) {
            _ if pool.is_elastic => Pin::Pool(pool.name.into()),
            _ if !seat.spares.is_empty() => {
                Pin::AnyOf(seat.rooms().filter_map(|room| rooms.hostname(room).map(String::from)).collect())
            }
            Some(hostname) if !by_name => Pin::Hostname(hostname.into()),
            _ => Pin::Name(rooms.all[room].node.name.clone()),
        })
    }
}

/// What stands between a pod and a pool's budgets, wherever in the pool it would go.
pub(super) fn check_budgets(cluster: &Cluster, work: &Work, wish: &Wish, pool: usize) -> Option<Result<(), Shortfall>> {
    let shape = cluster.shape(wish.pod);
    match (work.uses_gpus, shape.is_placed()) {
        (true, true) => {
            Some(cluster.affords(wish, pool, cluster.rooms.least_value(shape, pool)? + cluster.claimed(wish.pod)))
        }
        // The GPUs of a claim count in the default pool.
        (true, false) => Some(cluster.affords(wish, 0, cluster.claimed(wish.pod))),
        (false, _) => {
            Some(cluster.accounts.check_limits(wish.leaf, 0, cluster.seat_in(wish.pod, None).gpus, shape.compute))
        }
    }
}

/// The best free seat for one pod. `is_full` spares the look at a pool, and `full` gets those found so.
pub(super) fn find_seat(
    cluster: &mut Cluster,
    work: &Work,
    wish: &Wish,
    scope: &Scope,
    avoided: &[String],
    (is_full, full): (impl Fn(usize) -> bool, &mut Vec<usize>),
) -> Result<Seat, Wait> {
    if !(work.uses_gpus && cluster.shape(wish.pod).is_placed()) {
        check_budgets(cluster, work, wish, 0).transpose().map_err(|shortfall| shortfall.wait)?;
        return Ok(cluster.seat_in(wish.pod, None));
    }
    cluster.rooms.sort_buckets();
    let (shape, mut why) = (cluster.shape(wish.pod), Wait::NoNode);
    for &pool in &scope.pools {
        let mut here = None;
        match check_budgets(cluster, work, wish, pool) {
            None => continue,
            Some(Err(shortfall)) => here = Some(shortfall.wait),
            Some(Ok(())) if is_full(pool) => {}
            Some(Ok(())) => {
                let is_second_best = |room: usize| {
                    avoided.contains(&cluster.rooms.all[room].node.name)
                        || cluster.takes_headroom(wish.pod, room)
                        || cluster.risks_a_used_card(wish.pod, room)
                };
                let mut has_second_best = false;
                for is_picky in [true, false] {
                    let accept = |room| match cluster.admits(wish, room) {
                        Ok(()) if is_picky && is_second_best(room) => {
                            has_second_best = true;
                            false
                        }
                        outcome => outcome.map_err(|wait| here.get_or_insert(wait).code()).is_ok(),
                    };
                    match cluster.rooms.best(shape, pool, scope.rooms.as_deref(), accept) {
                        Some(room) => return Ok(cluster.seat_in(wish.pod, Some(room))),
                        None if !has_second_best => break,
                        None => {}
                    }
                }
                full.extend(here.is_none().then_some(pool));
            }
        }
        why = why.or_closer(here.unwrap_or(Wait::NoRoom));
    }
    Err(why)
}
