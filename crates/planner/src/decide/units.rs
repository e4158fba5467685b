//! Groups pods into what starts together, a `Work`, and what is evicted together, a `Run`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use sublet_api::WorkloadClass;
use sublet_gpu::Gpus;
use sublet_workload::Membership;

use super::Pass;
use super::holds::Barrier;
use crate::{Cause, State, Time, Wait};

/// A pod that is still there this long after its grace period is not counted on to leave.
pub(super) const STUCK_SECONDS: u32 = 60;

/// One waiting pod, or the waiting part of a gang's minimum.
pub(super) struct Work {
    pub(super) leaf: usize,
    /// The largest first.
    pub(super) pods: Vec<usize>,
    /// The members of its gang's minimum that have been released.
    pub(super) peers: Vec<usize>,
    pub(super) run: Option<usize>,
    /// Its peers run, and cannot do without it.
    pub(super) completes_a_gang: bool,
    /// The work that has to start first.
    pub(super) after: Option<usize>,
    /// The lowest of its pods with GPUs.
    pub(super) class: Option<WorkloadClass>,
    pub(super) may_borrow: bool,
    pub(super) uses_gpus: bool,
    pub(super) is_of_a_service: bool,
    pub(super) since: Time,
    /// Its shape and its number of pods, if those alone decide what becomes of it.
    pub(super) twin: Option<(usize, usize)>,
    pub(super) wait: Option<Wait>,
    pub(super) progress: Progress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    InLine,
    /// Nothing more is tried for it in this pass.
    Stopped,
    Started,
}

impl Work {
    pub(super) fn note(&mut self, wait: Wait) {
        self.wait = Some(match self.wait.take() {
            Some(earlier) => earlier.or_closer(wait),
            None => wait,
        });
    }

    pub(super) fn stop(&mut self, wait: Wait) {
        (self.wait, self.progress) = (Some(wait), Progress::Stopped);
    }
}

/// One tenant's work, in the order of its turns.
#[derive(Default)]
pub(super) struct Line {
    pub(super) works: Vec<usize>,
    /// Those that are open to it, in the order in which they are tried.
    pub(super) pools: Vec<usize>,
    /// The place of the next to have a turn in this round.
    pub(super) next: usize,
    /// The twins that have failed in this round, each with the first of them.
    pub(super) failed: BTreeMap<(usize, usize), usize>,
    pub(super) barriers: Vec<Barrier>,
    pub(super) holds_room: bool,
    /// Some of its work found no place within the guarantee, and may borrow.
    pub(super) has_borrower: bool,
}

/// One released pod, or a gang's minimum.
pub(super) struct Run {
    pub(super) leaf: Option<usize>,
    pub(super) pods: Vec<usize>,
    /// The gang's elastic workers, which go when this goes.
    pub(super) tail: Vec<usize>,
    /// For an elastic worker, the run of its gang's minimum, if that has one.
    pub(super) core: Option<usize>,
    pub(super) is_elastic: bool,
    /// The highest of its pods with GPUs.
    pub(super) class: Option<WorkloadClass>,
    pub(super) gpus: Gpus,
    /// When the queue released it. `None` if it did not, and then it is never evicted.
    pub(super) since: Option<Time>,
    pub(super) fate: Fate,
    /// The nearest account whose guarantee covers it. A borrower from everyone has none.
    pub(super) shelter: Option<usize>,
    /// Its Tenant is deleted.
    pub(super) is_orphaned: bool,
    /// Its class does not protect it, since that was long ago, or since it went around the queue.
    pub(super) is_forfeit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Running,
    /// Nothing can be decided about it in this pass.
    Frozen,
    /// By this eviction.
    Doomed(usize),
    Leaving,
}

impl Run {
    pub(super) fn pods_to_go(&self) -> impl Iterator<Item = usize> {
        self.pods.iter().chain(&self.tail).copied()
    }
}

impl<'a> Pass<'a> {
    pub(super) fn group(&mut self) {
        (self.runs, self.works, self.runs_of, self.lines, self.memo) = Default::default();
        let mut gangs: BTreeMap<(&str, &str), Vec<usize>> = BTreeMap::new();
        let mut doomed: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (index, pod) in self.cluster.pods.iter().enumerate() {
            let leaf = self.cluster.leaves[index];
            let membership =
                pod.membership.as_ref().filter(|_| leaf.is_some_and(|l| self.cluster.accounts.enforces_gpus(l)));
            membership.into_iter().for_each(|m| gangs.entry((&pod.namespace, &m.gang)).or_default().push(index));
            match (&self.cluster.seats[index], self.open.doomed.get(&index)) {
                (Some(seat), _) if pod.ends.is_some() && seat.gpus == Gpus::ZERO && seat.room.is_none() => {}
                (Some(_), _) if let Some(end) = pod.ends => {
                    let lingers = pod.grace_seconds > self.grace_period_cap(index).max(1)
                        || self.is_due(end.after(STUCK_SECONDS));
                    let fate = if lingers { Fate::Frozen } else { Fate::Leaving };
                    self.add_run(vec![index], fate);
                }
                (_, Some(&eviction)) => doomed.entry(eviction).or_default().push(index),
                _ if membership.is_some() => {}
                (Some(seat), _) if seat.gpus > Gpus::ZERO => _ = self.add_run(vec![index], Fate::Running),
                // Without a tenant there is no budget, and the pod stays where it is.
                (None, _) if pod.waits() && leaf.is_some() => _ = self.add_work(vec![index], Vec::new(), None),
                _ => {}
            }
        }
        doomed.into_iter().for_each(|(eviction, pods)| _ = self.add_run(pods, Fate::Doomed(eviction)));
        gangs.into_values().for_each(|members| self.add_gang(members));
        self.form_lines();
    }

    fn add_gang(&mut self, members: Vec<usize>) {
        let pods = self.cluster.pods;
        let mut stages: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
        members.into_iter().for_each(|pod| stages.entry(self.membership(pod).stage).or_default().push(pod));
        let (first_work, mut core, mut elastic) = (self.works.len(), Vec::new(), Vec::new());
        // A later stage would only fail while an earlier one waits or is on its way out.
        let (mut earlier, mut earlier_is_leaving) = (None, false);
        for mut stage in stages.into_values() {
            let is_leaving = |pod: &mut usize| pods[*pod].ends.is_some() || self.open.doomed.contains_key(pod);
            let has_leavers = stage.extract_if(.., is_leaving).count() > 0;
            let (minimum, extra, missing) = self.split_stage(stage);
            let (peers, waiting): (Vec<_>, Vec<_>) =
                minimum.into_iter().partition(|&pod| self.cluster.seats[pod].is_some());
            let is_leaving = has_leavers && peers.is_empty();
            if let Some(&pod) = waiting.first() {
                let gang = self.membership(pod).title();
                let work = self.add_work(waiting, peers.clone(), earlier);
                self.works[work].completes_a_gang = !peers.is_empty();
                match missing {
                    Some(size) => self.works[work].stop(Wait::GangIncomplete { gang, size }),
                    None if earlier_is_leaving => self.works[work].stop(Wait::GangFirst(gang)),
                    None => {}
                }
                earlier = Some(work);
            }
            for pod in extra {
                match self.cluster.seats[pod] {
                    Some(_) => elastic.push(pod),
                    None => _ = self.add_work(vec![pod], peers.clone(), earlier),
                }
            }
            earlier_is_leaving |= is_leaving;
            core.extend(peers);
        }

        // Real-time members stay whatever happens to the others, or one of them would shield a borrower.
        let is_real_time = |pod: &usize| self.cluster.shape(*pod).demand.class == Some(WorkloadClass::RealTime);
        let is_mixed = core.iter().any(|pod| !is_real_time(pod) && self.cluster.shape(*pod).uses_gpus());
        let apart: Vec<_> = core.extract_if(.., |pod| is_mixed && is_real_time(pod)).collect();
        let tail = elastic.iter().copied().filter(|pod| !is_real_time(pod)).collect();
        if !apart.is_empty() {
            self.add_run(apart, Fate::Running);
        }
        let run = (!core.is_empty()).then(|| self.add_run(core, Fate::Running));
        if let Some(run) = run {
            self.runs[run].tail = tail;
        }
        for pod in elastic {
            let worker = self.add_run(vec![pod], Fate::Running);
            (self.runs[worker].core, self.runs[worker].is_elastic) = (run, true);
        }
        self.works[first_work..].iter_mut().for_each(|work| work.run = run);
    }

    /// The living members that make up the minimum, the others, and the minimum's size if some are missing.
    fn split_stage(&self, mut stage: Vec<usize>) -> (Vec<usize>, Vec<usize>, Option<u64>) {
        let pods = self.cluster.pods;
        let done: Vec<_> = stage.extract_if(.., |pod| matches!(pods[*pod].state, State::Succeeded(_))).collect();
        stage.sort_by_key(|&pod| {
            let released = pods[pod].released.or(self.open.in_flight.get(&pod).copied());
            (self.cluster.seats[pod].is_none(), released, pods[pod].created, pods[pod].name.len(), &pods[pod].name)
        });
        // If the owner was resized, its newest pod knows.
        let Some(newest) = stage.iter().copied().max_by_key(|&pod| pods[pod].created) else {
            return Default::default();
        };
        let (membership, size) = (self.membership(newest), self.membership(newest).size);
        let job = self.cluster.snapshot.surroundings.job_of(pods[newest]).filter(|job| {
            let is_its_own = membership.gang.starts_with("Job/") || membership.is_stated() && job.parallelism >= size;
            is_its_own && stage.iter().all(|&pod| pods[pod].owner == pods[newest].owner)
        });
        // A name in a label may be used again, so a pod that ended before these came was of another gang.
        let first_made = stage.iter().map(|&pod| pods[pod].created).min().unwrap_or_default();
        let counts = |pod: &usize| {
            job.is_none()
                && !matches!(pods[*pod].state, State::Succeeded(at) if membership.is_stated() && at <= first_made)
        };

        let (mut filled, mut total) = (BTreeMap::<&str, u64>::new(), 0);
        let mut takes_a_place = |pod: &usize| {
            let Membership { role, role_size, size: its_size, .. } = self.membership(*pod);
            let places = if role_size == its_size { size } else { *role_size };
            let filled = filled.entry(role).or_default();
            let takes = *filled < places && total < size;
            (*filled, total) = (*filled + u64::from(takes), total + u64::from(takes));
            takes
        };
        let places_done = done.iter().filter(|pod| counts(pod) && takes_a_place(pod)).count();
        let (minimum, extra): (Vec<_>, Vec<_>) = stage.into_iter().partition(takes_a_place);
        let needed = job.map_or(size, |job| size.min(job.wanted));
        let missing = (((places_done + minimum.len()) as u64) < needed).then_some(needed);
        (minimum, extra, missing)
    }

    fn membership(&self, pod: usize) -> &'a Membership {
        self.cluster.pods[pod].membership.as_ref().expect("only members are put into gangs")
    }

    pub(super) fn add_run(&mut self, pods: Vec<usize>, fate: Fate) -> usize {
        let (cluster, leaf) = (&self.cluster, self.cluster.leaves[pods[0]]);
        let with_gpus = || pods.iter().copied().filter(|&pod| cluster.shape(pod).uses_gpus());
        let released = |pod: usize| cluster.pods[pod].released.or_else(|| self.open.in_flight.get(&pod).copied());
        // `None` is the least, so one pod that predates us protects its gang.
        let since = with_gpus().map(released).min().unwrap_or_else(|| released(pods[0]));
        let is_frozen = fate == Fate::Running && pods.iter().any(|pod| self.open.frozen.contains(pod));
        leaf.into_iter().for_each(|leaf| self.runs_of.entry(leaf).or_default().push(self.runs.len()));
        let protected_until = leaf.and_then(|leaf| cluster.accounts.all[leaf].protected_until());
        self.runs.push(Run {
            is_orphaned: protected_until.is_some(),
            is_forfeit: protected_until.is_some_and(|until| until <= self.now)
                || pods.iter().all(|&pod| cluster.pods[pod].is_unqueued),
            leaf,
            tail: Vec::new(),
            core: None,
            is_elastic: false,
            class: with_gpus().filter_map(|pod| cluster.shape(pod).demand.class).min(),
            gpus: pods.iter().filter_map(|&pod| cluster.seats[pod].as_ref()).map(|seat| seat.gpus).sum(),
            since: since.filter(|_| leaf.is_some_and(|leaf| cluster.accounts.enforces_gpus(leaf))),
            fate: if is_frozen { Fate::Frozen } else { fate },
            shelter: None,
            pods,
        });
        self.runs.len() - 1
    }

    fn add_work(&mut self, mut pods: Vec<usize>, peers: Vec<usize>, after: Option<usize>) -> usize {
        let cluster = &self.cluster;
        pods.sort_by_key(|&pod| Reverse((cluster.shape(pod).value_by_name(), cluster.shape(pod).compute)));
        let (first, leaf) = (cluster.pods[pods[0]], cluster.leaves[pods[0]].unwrap_or_default());
        let with_gpus =
            || pods.iter().map(|&pod| cluster.shape(pod)).filter(|shape| shape.uses_gpus()).map(|s| s.demand);
        let setback = self.open.setback(first).filter(|setback| setback.cause != Cause::ReplacementOverdue);
        let is_plain = |&pod: &usize| {
            let own = cluster.pods[pod];
            cluster.shape_ids[pod] == cluster.shape_ids[pods[0]]
                && own.volume_claims.is_empty()
                && own.demand.claims.is_empty()
                && own.demand.neighbours.rules.is_empty()
        };
        let is_twin = pods.iter().all(is_plain)
            && (peers.is_empty() || first.demand.topology.is_none())
            && after.is_none()
            && setback.is_none()
            && !cluster.repellers.contains_key(&Some(leaf));
        let obstacle = |&pod: &usize| match &cluster.pods[pod].state {
            State::Blocked(gate) => Some(Wait::OtherGate(gate.clone())),
            _ if cluster.shape(pod).is_placed() => cluster.snapshot.surroundings.storage_of(cluster.pods[pod]).err(),
            _ => None,
        };
        let mut work = Work {
            leaf,
            run: None,
            completes_a_gang: false,
            after,
            class: with_gpus().filter_map(|demand| demand.class).max(),
            may_borrow: with_gpus().all(|demand| demand.may_borrow),
            uses_gpus: with_gpus().next().is_some() && cluster.accounts.enforces_gpus(leaf),
            since: pods.iter().map(|&pod| cluster.pods[pod].created).min().unwrap_or_default(),
            is_of_a_service: first.service().is_some(),
            twin: is_twin.then(|| (cluster.shape_ids[pods[0]], pods.len())),
            wait: None,
            progress: Progress::InLine,
            peers,
            pods: Vec::new(),
        };
        pods.iter().find_map(obstacle).into_iter().for_each(|wait| work.stop(wait));
        if !self.open.ledger.budget().holds_a_gang_of(pods.len()) {
            work.stop(Wait::LedgerFull);
        }
        if let Some((until, cause)) = setback.map(|setback| (setback.until, setback.cause))
            && !self.is_due(until)
        {
            work.stop(Wait::Backoff(cause.code()));
        }
        self.works.push(Work { pods, ..work });
        self.works.len() - 1
    }

    fn form_lines(&mut self) {
        let Self { cluster, works, lines, .. } = self;
        works.iter().zip(0..).for_each(|(work, index)| lines.entry(work.leaf).or_default().works.push(index));
        let pools = cluster.rooms.pools_in_order();
        for (&leaf, line) in lines {
            line.works.sort_by_cached_key(|&index| {
                // What follows other work stands right behind that, and a gang that has lost a member is first.
                let first = std::iter::successors(Some(index), |&work| works[work].after).last().unwrap_or(index);
                let turn = works[first].pods.iter().map(|&pod| cluster.pods[pod].turn()).min();
                (!works[first].completes_a_gang, turn, index)
            });
            let lineage = cluster.accounts.lineage(leaf);
            let is_open = |pool: &usize| cluster.snapshot.pools.is_open_to(cluster.rooms.pools[*pool].name, &lineage);
            line.pools = pools.iter().copied().filter(is_open).collect();
            let held = cluster.accounts.specs(leaf).find(|(_, spec)| spec.hold).map(|(account, _)| account);
            if let Some(account) = held.filter(|_| cluster.accounts.enforces_gpus(leaf)) {
                let wait = Wait::OnHold(cluster.accounts.all[account].tenant.into());
                line.works.iter().for_each(|&work| works[work].stop(wait.clone()));
            }
            if cluster.accounts.all[leaf].deleted_at.is_some() {
                line.works.iter().for_each(|&work| works[work].stop(Wait::NoTenant));
            }
        }
    }
}
