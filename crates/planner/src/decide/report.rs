//! Turns a finished pass into a plan.

use std::collections::BTreeMap;

use sublet_api::Rules;
use sublet_gpu::Gpus;

use super::Pass;
use super::units::{Fate, Progress};
use crate::ledger::{Release, encoded_len};
use crate::state::{Accounts, Standing};
use crate::{Order, Plan, Snapshot, State, Terms, Time, Usage, Wait};

const HEAD_OF_THE_LINE: usize = 16;
/// In one plan, so that an upgrade holds up no eviction.
const MOST_RECORDS: usize = 32;

impl Pass<'_> {
    pub(super) fn report<'a>(mut self, snapshot: &Snapshot<'a>) -> Plan<'a> {
        self.drop_holds();
        self.record_releases(snapshot.batch);
        self.record_history();
        self.open.ledger.fit_budget();
        for account in 0..self.cluster.accounts.all.len() {
            if let Some(until) = self.cluster.accounts.all[account].protected_until() {
                self.is_due(until);
            }
        }
        let orders = self.orders(snapshot);
        let mut plan = Plan { orders, ..Plan::default() };
        let mut usages = self.usages();
        for (&leaf, line) in &self.lines {
            let tenant = self.cluster.accounts.all[leaf].tenant;
            let Some((&tenant, _)) = snapshot.tenants.get_key_value(tenant) else { continue };
            let (waiting, usage) = (plan.waiting.entry(tenant).or_default(), usages.entry(tenant).or_default());
            usage.is_owed = line.works.iter().take(HEAD_OF_THE_LINE).any(|&work| self.is_owed(work, &line.pools));
            for work in
                line.works.iter().map(|&work| &self.works[work]).filter(|work| work.progress != Progress::Started)
            {
                for &pod in &work.pods {
                    let shape = self.cluster.shape(pod);
                    let least = line.pools.iter().filter_map(|&pool| self.cluster.rooms.least_value(shape, pool)).min();
                    usage.waiting += least.unwrap_or_else(|| shape.value_by_name()) + self.cluster.claimed(pod);
                    waiting.push((snapshot.pods[pod], work.wait.clone().unwrap_or(Wait::NoNode)));
                }
            }
        }
        plan.usage =
            snapshot.tenants.keys().map(|&tenant| (tenant, usages.remove(tenant).unwrap_or_default())).collect();
        Plan { ledger: self.open.ledger, relabels: self.layouts.due, wake: self.wake, ..plan }
    }

    fn is_owed(&self, index: usize, pools: &[usize]) -> bool {
        let work = &self.works[index];
        let lacks_room = |wait: &Wait| {
            matches!(wait, Wait::RoomHeld | Wait::Draining | Wait::Reclaiming | Wait::Layout | Wait::Repartitioning)
                || wait.is_for_room() && !matches!(wait, Wait::NodeCap { .. })
        };
        let within = Standing::Within { account: work.leaf, credit: Gpus::ZERO };
        work.progress != Progress::Started
            && work.wait.as_ref().is_some_and(lacks_room)
            && pools.iter().any(|&pool| self.is_within(index, &[pool], within))
    }

    /// Work that would have fitted but for them is told so, since the GPUs look idle.
    fn drop_holds(&mut self) {
        if self.holding.is_empty() {
            return;
        }
        std::mem::take(&mut self.holding)
            .into_iter()
            .for_each(|work| _ = self.cluster.unseat_all(&self.works[work].pods));
        self.memo.forget_failures();
        let mut known = BTreeMap::new();
        for index in 0..self.works.len() {
            let work = &self.works[index];
            if work.progress == Progress::InLine && work.wait == Some(Wait::NoRoom) {
                let (key, leaf) = (work.twin.map(|twin| (work.leaf, twin)), work.leaf);
                let fits = key.and_then(|key| known.get(&key).copied());
                let fits = fits
                    .unwrap_or_else(|| self.could_start(index, &self.lines[&leaf].pools.clone(), Standing::Borrowing));
                known.extend(key.map(|key| (key, fits)));
                self.works[index].wait = Some(if fits { Wait::RoomHeld } else { Wait::NoRoom });
            }
        }
    }

    /// Tenants fill a batch in turns, so that one's long list of starts does not delay another's only one.
    pub(super) fn record_releases(&mut self, batch: usize) {
        let mut counts: BTreeMap<usize, usize> = BTreeMap::new();
        let mut started = std::mem::take(&mut self.started);
        started.sort_by_cached_key(|&(work, _)| {
            let count = counts.entry(self.works[work].leaf).or_default();
            std::mem::replace(count, *count + self.works[work].pods.len())
        });
        // A patch that keeps failing does not use up the batch.
        let is_fresh = |at: &&Time| self.now < at.after(2);
        let mut in_flight = self.open.in_flight.values().filter(is_fresh).count();
        for (work, replacement) in started {
            let pods = self.works[work].pods.clone();
            let release = (in_flight < batch).then(|| {
                let pins = pods.iter().map(|&pod| (self.open.name(pod), self.pin(pod))).collect();
                let release = Release { at: self.now, pods: pins, replacement, abandoned: false };
                (encoded_len(&release) + 1, release)
            });
            let budget = self.open.ledger.budget().for_releases();
            let Some((bytes, release)) = release.filter(|(bytes, _)| self.open.bytes + bytes <= budget) else {
                self.cluster.unseat_all(&pods);
                self.works[work].stop(Wait::Starting);
                self.is_due(self.now.after(1));
                continue;
            };
            in_flight += pods.len();
            self.open.bytes += bytes;
            self.open.in_flight.extend(pods.iter().map(|&pod| (pod, self.now)));
            self.open.ledger.releases.push(release);
        }
    }

    fn record_history(&mut self) {
        let mut levels = BTreeMap::new();
        for account in &self.cluster.accounts.all[Accounts::ROOT + 1..] {
            for (&pool, balance) in account.pools.iter().filter(|(_, balance)| balance.borrowed() > Gpus::ZERO) {
                levels.insert(account.key(self.cluster.rooms.pools[pool].name), balance.borrowed().thousandths());
            }
        }
        match self.open.ledger.history.with(levels, self.now, self.cluster.snapshot.settings.queue.half_life()) {
            Ok(history) => self.open.ledger.history = history,
            Err(later) => _ = self.is_due(later),
        }
    }

    fn orders<'a>(&mut self, snapshot: &Snapshot<'a>) -> Vec<Order<'a>> {
        let (mut orders, ledger, settings) = (Vec::new(), self.open.ledger.clone(), &snapshot.settings.queue);
        for release in &ledger.releases {
            self.is_due(release.at.after(settings.bind_timeout()));
            orders.extend(self.open.gated(release).into_iter().map(|index| {
                let pod = snapshot.pods[index];
                match release.abandoned {
                    true => Order::Abandon { pod, mark: release.at },
                    false => Order::Release {
                        pod,
                        pin: release.pods[&pod.uid].clone(),
                        at: release.at,
                        replacement: release.replacement,
                        terms: self.terms(index),
                    },
                }
            }));
        }
        for eviction in &ledger.evictions {
            let pods = self.open.living(eviction);
            if eviction.abandoned {
                orders
                    .extend(pods.into_iter().map(|pod| Order::Abandon { pod: snapshot.pods[pod], mark: eviction.due }));
            } else if self.is_due(eviction.due) && !pods.iter().any(|&pod| snapshot.pods[pod].waits()) {
                let is_late = self.is_due(eviction.due.after(settings.disruption_budget_wait()));
                let with_grace =
                    |pod: usize| (snapshot.pods[pod], snapshot.pods[pod].grace_seconds.min(self.grace_period_cap(pod)));
                orders.push(Order::Evict {
                    pods: pods.into_iter().map(with_grace).collect(),
                    cause: eviction.cause,
                    message: eviction.message.clone(),
                    force: is_late || self.open.has_begun(eviction, self.now),
                });
            }
        }
        let lingering =
            self.runs.iter().filter(|run| run.fate == Fate::Frozen && run.since.is_some() && !settings.pause_evictions);
        for (pod, grace) in lingering.map(|run| (snapshot.pods[run.pods[0]], self.grace_period_cap(run.pods[0]))) {
            orders.extend(
                (pod.ends.is_some() && pod.grace_seconds > grace.max(1)).then_some(Order::Hurry { pod, grace }),
            );
        }
        orders.extend(self.records(snapshot));
        orders
    }

    /// Brings the terms of running pods up to date. Those that 0.1.0 released have none.
    fn records<'a>(&self, snapshot: &Snapshot<'a>) -> Vec<Order<'a>> {
        let mut records = Vec::new();
        for (place, run) in self.runs.iter().enumerate() {
            if run.fate != Fate::Running || run.since.is_none() {
                continue;
            }
            let is_spared = run.shelter.is_some() && self.may_be_spared(place);
            for &index in &run.pods {
                let (pod, Some(seat)) = (snapshot.pods[index], &self.cluster.seats[index]) else { continue };
                if pod.released.is_none() || !matches!(pod.state, State::Bound(_)) || seat.room.is_none() {
                    continue;
                }
                let pool = self.cluster.rooms.pools[seat.pool].name;
                let terms = match &pod.terms {
                    None => self.terms(index),
                    Some(old) if is_spared && !old.is_spared => Some(Terms { is_spared, ..old.clone() }),
                    Some(old) if old.pool.as_ref().is_some_and(|former| former != pool) => {
                        Some(Terms { pool: Some(pool.into()), ..old.clone() })
                    }
                    Some(_) => None,
                };
                records.extend(terms.map(|terms| Order::Record { pod, terms }));
                if records.len() == MOST_RECORDS {
                    return records;
                }
            }
        }
        records
    }

    /// Those of now, for a pod with GPUs that has a seat.
    fn terms(&self, pod: usize) -> Option<Terms> {
        let (cluster, seat) = (&self.cluster, self.cluster.seats[pod].as_ref()?);
        let class = cluster.shape(pod).demand.class.filter(|_| cluster.shape(pod).uses_gpus())?;
        Some(Terms {
            pool: seat.room.map(|_| cluster.rooms.pools[seat.pool].name.into()),
            max_run_seconds: cluster.max_run_seconds(cluster.leaves[pod]?, class),
            is_spared: false,
        })
    }

    pub(super) fn grace_period_cap(&self, pod: usize) -> u32 {
        let spec = self.cluster.leaves[pod].and_then(|leaf| self.cluster.accounts.specs(leaf).next());
        spec.map_or_else(|| Rules::default().grace_period_cap(), |(_, spec)| spec.rules.grace_period_cap())
    }

    /// What borrowers hold beyond the GPUs that nobody is guaranteed is put down to the lenders, in
    /// proportion to what each could lend.
    fn usages(&self) -> BTreeMap<&str, Usage> {
        let accounts = &self.cluster.accounts;
        let mut lent: BTreeMap<(usize, usize), Gpus> = BTreeMap::new();
        let mut usages = BTreeMap::new();
        for (index, account) in accounts.all.iter().enumerate() {
            for (&pool, balance) in account.pools.iter().filter(|_| !account.children.is_empty()) {
                let children = || account.children.iter().map(|&child| (child, accounts.balance(child, pool)));
                let from_above = match index {
                    Accounts::ROOT => self.cluster.rooms.pools[pool]
                        .capacity
                        .saturating_sub(children().map(|(_, b)| b.guaranteed).sum()),
                    _ => balance.borrowed(),
                };
                let passed_on = lent.get(&(index, pool)).copied().unwrap_or_default();
                let owed = (children().map(|(_, b)| b.borrowed()).sum::<Gpus>() + passed_on).saturating_sub(from_above);
                let lendable = |child| {
                    let balance = accounts.balance(child, pool);
                    balance.guaranteed.saturating_sub(balance.used + balance.unlent())
                };
                let all: Gpus = account.children.iter().map(|&child| lendable(child)).sum();
                for &child in account.children.iter().filter(|_| owed > Gpus::ZERO) {
                    lent.insert((child, pool), lendable(child).scaled(owed, all));
                }
            }
            let Some(spec) = &account.spec else { continue };
            let usage = Usage {
                guaranteed: spec.gpus.guaranteed_in_all(),
                held: account.total,
                borrowed: account.pools.values().map(|balance| balance.borrowed()).sum(),
                lent: lent.range((index, 0)..(index + 1, 0)).map(|(_, gpus)| *gpus).sum(),
                over_limit: spec
                    .gpus
                    .limit
                    .map_or(Gpus::ZERO, |limit| account.total.saturating_sub(Gpus::cards(limit))),
                waiting: Gpus::ZERO,
                is_owed: false,
            };
            usages.insert(account.tenant, usage);
        }
        usages
    }
}
