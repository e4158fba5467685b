//! Evicts what has run out of time, or out of budget.

use std::cmp::Reverse;

use sublet_gpu::Gpus;

use super::Pass;
use super::units::Fate;
use crate::ledger::Eviction;
use crate::{Cause, Pin, Pod, State, Time};

impl Pass<'_> {
    /// Says whether it changed which pods are to go.
    pub(super) fn enforce_deadlines(&mut self) -> bool {
        let before = (self.open.doomed.len(), self.open.frozen.len());
        let is_paused = self.cluster.snapshot.settings.queue.pause_evictions;
        for index in 0..self.open.ledger.evictions.len() {
            let pods = self.open.living(&self.open.ledger.evictions[index]);
            let is_ours =
                |pod: &usize| self.cluster.leaves[*pod].is_some_and(|leaf| self.cluster.accounts.enforces_gpus(leaf));
            if is_paused || !pods.iter().all(is_ours) {
                self.open.abandon_eviction(index, self.now);
            }
        }
        self.give_up_releases(is_paused);
        if (0..self.runs.len()).any(|run| self.may_be_spared(run)) {
            self.find_shelters();
        }
        if !is_paused {
            for run in 0..self.runs.len() {
                if self.may_be_evicted(run) {
                    self.check_run(run);
                }
            }
            self.police();
            self.check_half_gangs();
            self.check_limits();
        }
        before != (self.open.doomed.len(), self.open.frozen.len())
    }

    pub(super) fn may_be_evicted(&self, run: usize) -> bool {
        let run = &self.runs[run];
        let is_untouched = |pod| !self.open.doomed.contains_key(pod) && !self.open.frozen.contains(pod);
        run.fate == Fate::Running && run.since.is_some() && run.pods.iter().all(is_untouched)
    }

    /// Something refuses the patch. The members that did start cannot stay without the others.
    fn give_up_releases(&mut self, is_paused: bool) {
        for index in 0..self.open.ledger.releases.len() {
            let release = self.open.ledger.releases[index].clone();
            if release.abandoned || !self.is_due(release.at.after(self.cluster.snapshot.settings.queue.bind_timeout()))
            {
                continue;
            }
            let gated = self.open.gated(&release);
            self.open.ledger.releases[index].abandoned = true;
            self.open.set_back(self.cluster.pods[gated[0]], Cause::ReleaseFailed, 10, Vec::new(), self.now);
            let has_started = |uid: &&String| self.open.pod(uid).is_some_and(|pod| !gated.contains(&pod));
            let pods: Vec<_> = release.pods.keys().filter(has_started).cloned().collect();
            if !pods.is_empty() && !is_paused {
                let message = format!(
                    "The API server did not let pod {} of its gang be released.",
                    self.cluster.pods[gated[0]].name
                );
                self.open.add_eviction(Eviction {
                    due: self.now,
                    pods,
                    cause: Cause::ReleaseFailed,
                    message,
                    claimant: None,
                    abandoned: false,
                });
            }
            self.open.frozen.extend(gated);
        }
    }

    fn check_run(&mut self, run: usize) {
        let settings = &self.cluster.snapshot.settings.queue;
        for place in 0..self.runs[run].pods.len() {
            let index = self.runs[run].pods[place];
            let pod = self.cluster.pods[index];
            let Some(released) = pod.released else { continue };
            if let State::Released(Some(pin)) = &pod.state {
                // A scheduler that is only slow, or an autoscaler, gets the longer time.
                let has_failed = pod.is_unschedulable && !matches!(pin, Pin::Pool(_));
                let seconds = if has_failed { settings.bind_timeout() } else { settings.ready_timeout() };
                if self.is_due(released.after(seconds)) {
                    let rooms = self.cluster.seats[index].iter().flat_map(|seat| seat.rooms());
                    let nodes: Vec<_> = rooms.map(|room| self.cluster.rooms.all[room].node.name.clone()).collect();
                    let place = if nodes.is_empty() { "its node".into() } else { nodes.join(" or ") };
                    let message = format!("The scheduler did not bind pod {} to {place} within {seconds} s.", pod.name);
                    return self.evict(run, Cause::NotBound, message, Some((1, nodes)));
                }
            }
            // The scheduler would give it the room that a reclaim frees. Its owner makes another, which waits in line.
            if pod.is_unqueued && pod.is_unschedulable && pod.owner.is_some() && pod.state == State::Released(None) {
                let message = format!("Pod {} went around the queue, and has found no node.", pod.name);
                return self.evict(run, Cause::NotBound, message, None);
            }
            let is_needed = pod.membership.as_ref().is_some_and(|m| m.size > 1) && !self.runs[run].is_elastic;
            if is_needed && !pod.has_been_ready && self.is_due(released.after(settings.ready_timeout())) {
                let message =
                    format!("Pod {} of its gang did not become ready within {} s.", pod.name, settings.ready_timeout());
                let nodes = if let State::Bound(node) = &pod.state { vec![node.clone()] } else { Vec::new() };
                return self.evict(run, Cause::NotReady, message, Some((30, nodes)));
            }
            if pod.is_replacement
                && self.is_above_for(run, pod)
                && self.is_due(released.after(settings.replacement_time()))
            {
                let seconds = settings.replacement_time();
                let message = format!(
                    "It passed its tenant's guarantee to replace a pod, and that one still runs after {seconds} s."
                );
                return self.evict(run, Cause::ReplacementOverdue, message, Some((seconds, Vec::new())));
            }
        }
        // The limit of now is the shortest that can apply, and spares most runs the look at their guarantee.
        if let (Some(since), Some(seconds)) = (self.runs[run].since, self.max_run_now(run))
            && self.is_due(since.after(seconds))
            && let Some((end, message)) = self.end_of_run_time(run)
            && self.is_due(end)
        {
            self.evict(run, Cause::MaxRunTime, message, None);
        }
    }

    fn max_run_now(&self, run: usize) -> Option<u32> {
        self.cluster.max_run_seconds(self.runs[run].leaf?, self.runs[run].class?)
    }

    /// Whether its run time has been lowered, and it is not yet recorded as keeping its own.
    pub(super) fn may_be_spared(&self, run: usize) -> bool {
        let Some(seconds) = self.max_run_now(run) else { return false };
        let mut terms = self.runs[run].pods.iter().filter_map(|&pod| self.cluster.pods[pod].terms.as_ref());
        terms.any(|terms| !terms.is_spared && terms.max_run_seconds.is_none_or(|promised| promised > seconds))
    }

    /// With the message of its eviction. Guaranteed work keeps the time that it started with, if that was longer.
    pub(super) fn end_of_run_time(&mut self, run: usize) -> Option<(Time, String)> {
        let (mut seconds, class) = (self.max_run_now(run)?, self.runs[run].class?);
        let terms = self.runs[run].pods.iter().filter_map(|&pod| self.cluster.pods[pod].terms.as_ref());
        let is_spared = terms.clone().any(|terms| terms.is_spared);
        let promised = terms.map(|terms| terms.max_run_seconds).max_by_key(|limit| limit.map_or(u64::MAX, u64::from));
        let (_, spec) = self.cluster.accounts.specs(self.runs[run].leaf?).next()?;
        if let Some(promised) = promised.filter(|promised| promised.is_none_or(|promised| promised > seconds))
            && spec.rules.evict_over_max_run != Some(true)
        {
            self.find_shelters();
            if is_spared || self.runs[run].shelter.is_some() {
                seconds = promised?;
            }
        }
        let message = format!("It has run for {seconds} s, the longest that {class} work may.");
        Some((self.runs[run].since?.after(seconds), message))
    }

    /// Whether a replacement is the latest of a rollout that keeps work which may not borrow above the guarantee.
    fn is_above_for(&self, run: usize, pod: &Pod) -> bool {
        let (Some(leaf), Some(seat)) = (self.runs[run].leaf, &self.cluster.seats[self.runs[run].pods[0]]) else {
            return false;
        };
        let balance = self.cluster.accounts.balance(leaf, seat.pool);
        if !seat.is_firm || balance.firm <= balance.guaranteed {
            return false;
        }
        let others =
            self.runs_of[&leaf].iter().filter(|&&other| other != run && self.runs[other].fate == Fate::Running);
        let others = others.map(|&other| self.cluster.pods[self.runs[other].pods[0]]);
        let siblings: Vec<_> =
            others.filter(|other| (&other.namespace, other.service()) == (&pod.namespace, pod.service())).collect();
        siblings.iter().any(|other| other.owner != pod.owner)
            && siblings.iter().all(|other| other.released <= pod.released)
    }

    /// A gang whose replaced member finds no place would hold its other GPUs idle for ever.
    fn check_half_gangs(&mut self) {
        let seconds = self.cluster.snapshot.settings.queue.ready_timeout();
        for work in 0..self.works.len() {
            let work = &self.works[work];
            let Some(run) = work.run.filter(|&run| work.completes_a_gang && self.runs[run].fate == Fate::Running)
            else {
                continue;
            };
            let (missing, waits_since) = (self.cluster.pods[work.pods[0]], work.since);
            if let Some(since) = self.runs[run].since.filter(|_| self.runs[run].may_be_reclaimed())
                && self.is_due(since.max(waits_since).after(seconds))
            {
                let message = format!("Pod {} of its gang found no place within {seconds} s.", missing.name);
                self.evict(run, Cause::NotReady, message, None);
            }
        }
    }

    /// Where a tenant asks for it: the lowest class first, and in that the youngest.
    fn check_limits(&mut self) {
        for account in 0..self.cluster.accounts.all.len() {
            let accounts = &self.cluster.accounts;
            let Some(spec) = accounts.all[account].spec.as_ref().filter(|spec| spec.gpus.evict_over_limit) else {
                continue;
            };
            let Some(limit) = spec.gpus.limit.filter(|limit| accounts.all[account].total > Gpus::cards(*limit)) else {
                continue;
            };
            let family = self.runs_of.iter().filter(|(leaf, _)| accounts.is_under(**leaf, account));
            let mut runs: Vec<_> = family.flat_map(|(_, runs)| runs).copied().collect();
            runs.sort_by_key(|&run| {
                (!self.runs[run].is_elastic, Reverse((self.runs[run].class, self.runs[run].since)))
            });
            let message = format!("Tenant {} holds more than its limit of {limit} GPUs.", accounts.all[account].tenant);
            let stays = |pass: &Self, run: &usize| matches!(pass.runs[*run].fate, Fate::Running | Fate::Frozen);
            let count = |pass: &Self| runs.iter().filter(|run| stays(pass, run)).map(|&run| pass.runs[run].gpus).sum();
            let mut staying: Gpus = count(self);
            for run in &runs {
                if staying <= Gpus::cards(limit) {
                    break;
                }
                if self.runs[*run].fate == Fate::Running && self.runs[*run].may_be_reclaimed() {
                    self.evict(*run, Cause::OverLimit, message.clone(), None);
                    // One that the ledger has no room for goes in a later pass, so no dearer one goes in its place.
                    staying = if self.runs[*run].tail.is_empty() {
                        staying.saturating_sub(self.runs[*run].gpus)
                    } else {
                        count(self)
                    };
                }
            }
        }
    }

    /// `setback` is the first pause in seconds, and the nodes that the next try should avoid.
    pub(super) fn evict(&mut self, run: usize, cause: Cause, message: String, setback: Option<(u32, Vec<String>)>) {
        let eviction = self.eviction_of(run, self.now, cause, message, None);
        let Some(eviction) = eviction.filter(|eviction| self.open.has_room_for(eviction)) else { return };
        if let Some((pause, nodes)) = setback {
            self.open.set_back(self.cluster.pods[self.runs[run].pods[0]], cause, pause, nodes, self.now);
        }
        self.doom(run, eviction);
    }
}
