//! Which places are open: those of the pods that have just left, and those that an owner still wants filled.

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::EvictionReason;
use sublet_cluster::{Capacity, Departure, Pin, Pod, PodId, PodState, Snapshot, Time};

use crate::ledger::Eviction;
use crate::ledger::{Cause, IdleAllowance, Ledger, Seat, Shape, Vacancy};
use crate::timer::Timer;

/// Where nobody says whether a pod that has failed will be made again, its place waits for a Job's first three retries.
const UNKNOWN_OWNER_SECONDS: u32 = 45;
/// Like pods that leave within this time share a record, and so its end.
const TOGETHER_SECONDS: u32 = 30;
/// Kubernetes cuts its times to whole seconds, and we see a pod go a moment late.
const CLOCK_SLACK_SECONDS: u32 = 3;
const ALLOWANCE_MEMORY_SECONDS: u32 = 7200;

pub(super) struct Open {
    pub(super) vacancy: Vacancy,
    /// Each seat may still have a pod that is stopping.
    pub(super) predecessors: Vec<Option<PodId>>,
    /// Its gang runs, and needs the pods that are missing.
    pub(super) is_missed: bool,
}

/// Those of one workload lie side by side.
pub(super) fn open(
    snapshot: &Snapshot,
    ledger: &Ledger,
    now: Time,
    timer: &Timer,
) -> (Vec<Open>, BTreeMap<String, IdleAllowance>) {
    let mut allowances = ledger.idle_allowances.clone();
    allowances.retain(|_, allowance| now < allowance.at.after(ALLOWANCE_MEMORY_SECONDS));
    let mut by_workload: BTreeMap<(String, String), Vec<Vacancy>> = BTreeMap::new();
    let key = |shape: &Shape| (shape.namespace.clone(), shape.workload.clone());
    for vacancy in &ledger.vacancies {
        by_workload.entry(key(&vacancy.shape)).or_default().push(vacancy.clone());
    }
    if !snapshot.departures.is_empty() {
        // Work that has to leave its node for maintenance keeps its place, as after a drain.
        let evictions = ledger.evictions.iter().filter(|it| !it.abandoned && it.cause != EvictionReason::Maintenance);
        let evicted: BTreeSet<_> = evictions.flat_map(|eviction| &eviction.pods).collect();
        for departure in snapshot.departures.iter().filter(|it| !evicted.contains(&it.pod.uid)) {
            if let Some(vacancy) = left_by(departure, snapshot, ledger, &allowances, now) {
                add(by_workload.entry(key(&vacancy.shape)).or_default(), vacancy);
            }
        }
    }

    let (mut open, mut pods) = (Vec::new(), BTreeMap::<&str, BTreeMap<&str, Vec<_>>>::new());
    for ((namespace, workload), vacancies) in &by_workload {
        let in_namespace = pods.entry(namespace).or_insert_with(|| {
            let mut found = BTreeMap::<_, Vec<_>>::new();
            for (id, pod) in snapshot.pods_in(namespace) {
                if let Some(workload) = pod.workload() {
                    found.entry(workload).or_default().push((id, pod.as_ref()));
                }
            }
            found
        });
        let own = in_namespace.get(workload.as_str()).map_or(&[][..], Vec::as_slice);
        open.extend(Review { snapshot, now, timer, pods: own, vacancies }.still_open());
    }
    (open, allowances)
}

pub(super) fn allowance_key(shape: &Shape) -> String {
    format!("{}/{}", shape.namespace, shape.workload)
}

fn left_by(
    Departure { pod, has_failed }: &Departure,
    snapshot: &Snapshot,
    ledger: &Ledger,
    allowances: &BTreeMap<String, IdleAllowance>,
    now: Time,
) -> Option<Vacancy> {
    let shape = Shape::of(pod, pod.terms.as_ref().and_then(|terms| terms.pool.clone()))?;
    let node = match &pod.state {
        PodState::Bound(node) | PodState::Released(Some(Pin::Name(node) | Pin::Hostname(node) | Pin::Claim(node))) => {
            Some(node.clone())
        }
        _ => None,
    };
    let recorded = ledger.capacities.get(&pod.uid).copied().or(pod.terms.as_ref().map(|terms| terms.capacity));
    // Nobody makes a bare pod again, but its gang has to time out.
    let capacity = Some(recorded.unwrap_or(Capacity::Borrowed)).filter(|_| !pod.waits() && shape.maker.is_some());

    let longest = snapshot.settings.queue.replacement_time();
    let earned = (now.since(pod.released.unwrap_or(now)) / 1000).try_into().unwrap_or(u32::MAX);
    let seconds = allowances.get(&allowance_key(&shape)).map_or(longest, |left| left.seconds.saturating_add(earned));
    // Guaranteed work that has had to leave for a window may have no other node until that is over.
    let is_for_maintenance = |it: &Eviction| it.cause == EvictionReason::Maintenance && it.pods.contains(&pod.uid);
    let left = node
        .as_ref()
        .filter(|_| recorded.is_some_and(Capacity::is_guaranteed) && ledger.evictions.iter().any(is_for_maintenance));
    let reopens_at = left.and_then(|name| {
        let node = snapshot.nodes.iter().find(|node| node.name == *name)?;
        Some(snapshot.calendar.reopens_at(node, snapshot.calendar.next_window(node, now)?.period.end))
    });
    Some(Vacancy {
        shape,
        cause: if *has_failed { Cause::Failed } else { Cause::Deleted },
        turn: pod.turn.unwrap_or(pod.created),
        released: pod.released,
        since: now,
        until: reopens_at.unwrap_or(now).after(seconds.min(longest)),
        is_reserved: pod.terms.as_ref().is_some_and(|terms| terms.is_reserved),
        seats: vec![Seat { node: node.filter(|_| capacity.is_some()), capacity }],
    })
}

pub(super) fn add(vacancies: &mut Vec<Vacancy>, mut new: Vacancy) {
    let is_alike = |old: &&mut Vacancy| {
        (&old.shape, old.cause, old.is_reserved) == (&new.shape, new.cause, new.is_reserved)
            && new.since < old.since.after(TOGETHER_SECONDS)
    };
    match vacancies.iter_mut().rfind(is_alike) {
        Some(old) => {
            old.turn = old.turn.min(new.turn);
            old.until = old.until.max(new.until);
            old.seats.append(&mut new.seats);
        }
        None => vacancies.push(new),
    }
}

/// Whether a waiting pod was made after a vacancy arose, and so in its place.
pub(super) fn is_a_successor(pod: &Pod, vacancy: &Vacancy) -> bool {
    pod.turn.is_none() && pod.created.after(CLOCK_SLACK_SECONDS) >= vacancy.since
}

/// One workload's vacancies, against its pods and its owners.
struct Review<'p> {
    snapshot: &'p Snapshot,
    now: Time,
    timer: &'p Timer,
    pods: &'p [(PodId, &'p Pod)],
    vacancies: &'p [Vacancy],
}

impl Review<'_> {
    fn still_open(&self) -> Vec<Open> {
        let settings = &self.snapshot.settings.queue;
        let gang_runs = self.pods.iter().any(|(_, pod)| pod.membership.is_some() && holds_its_place(pod));
        let mut stopping: BTreeMap<&str, Vec<PodId>> = BTreeMap::new();
        for (id, pod) in self.pods.iter().filter(|(_, pod)| pod.ends.is_some()) {
            if let PodState::Bound(node) = &pod.state {
                stopping.entry(node).or_default().push(*id);
            }
        }

        let mut open: Vec<Open> = Vec::new();
        for vacancy in self.vacancies {
            let (mut vacancy, shape) = (vacancy.clone(), &vacancy.shape);
            let is_needed = shape.membership.as_ref().filter(|it| gang_runs && !it.fails_alone);
            let is_missed = is_needed
                .is_some_and(|membership| self.filled(shape, |pod| pod.part() == shape.part()) < membership.role_size);
            if self.timer.poll(vacancy.until).is_ready() {
                vacancy.seats.fill(Seat::default());
                // The record of a gang's missing pod outlasts the room, until the gang has timed out.
                if !is_missed || self.now > vacancy.since.after(settings.ready_timeout()).after(60) {
                    continue;
                }
            }

            let is_alike = |other: &Shape| other.maker == shape.maker && other.part().1 == shape.part().1;
            let kept =
                open.iter().filter(|other| is_alike(&other.vacancy.shape)).map(|other| other.vacancy.seats.len());
            let is_its = |pod: &Pod| pod.maker() == shape.maker.as_ref() && pod.part().1 == shape.part().1;
            let mut left = self
                .wanted(&vacancy, gang_runs)
                .saturating_sub(self.filled(shape, is_its) + kept.sum::<usize>() as u64);
            if !is_missed && vacancy.seats.iter().all(|seat| seat.capacity.is_none()) {
                let has_its_turn = |pod: &Pod| is_its(pod) && pod.waits() && !is_a_successor(pod, &vacancy);
                left = left.saturating_sub(self.pods.iter().filter(|(_, pod)| has_its_turn(pod)).count() as u64);
            }
            vacancy.seats.sort_by_key(|seat| (!seat.is_guaranteed(), seat.node.is_none(), seat.capacity.is_none()));
            vacancy.seats.truncate(left.try_into().unwrap_or(usize::MAX));
            if !vacancy.seats.is_empty() {
                let predecessor = |seat: &Seat| stopping.get_mut(seat.node.as_deref()?)?.pop();
                let predecessors = vacancy.seats.iter().map(predecessor).collect();
                open.push(Open { vacancy, predecessors, is_missed });
            }
        }
        open
    }

    /// How many of these pods hold their places, or have done their work.
    fn filled(&self, shape: &Shape, which: impl Fn(&Pod) -> bool) -> u64 {
        let pods = || self.pods.iter().map(|(_, pod)| *pod).filter(|pod| which(pod));
        let holding = pods().filter(|pod| holds_its_place(pod)).count() as u64;
        // A Job has taken its finished pods off what it wants.
        let Some(membership) =
            shape.membership.as_ref().filter(|_| !shape.readable_maker().is_some_and(|it| it.is_a_job()))
        else {
            return holding;
        };
        let succeeded = pods().filter(|pod| matches!(pod.state, PodState::Succeeded(_))).count() as u64;
        holding + succeeded.max(self.snapshot.listers.finished(&shape.namespace, membership, &membership.role))
    }

    /// How many pods of a vacancy's role its owner wants.
    fn wanted(&self, vacancy: &Vacancy, gang_runs: bool) -> u64 {
        let shape = &vacancy.shape;
        if let Some(owner) = shape.readable_maker() {
            // The answer comes within a moment.
            let Some(maker) = self.snapshot.listers.maker(&shape.namespace, owner) else { return u64::MAX };
            if let Some(wanted) = maker.wants(shape.membership.as_ref()) {
                return wanted;
            }
        }
        let is_retried = |it: &Vacancy| {
            it.cause == Cause::Failed && self.timer.poll(it.since.after(UNKNOWN_OWNER_SECONDS)).is_pending()
        };
        match &shape.membership {
            Some(membership) if gang_runs => {
                let of_earlier_stages =
                    |(_, pod): &&(PodId, &Pod)| pod.part().1 == membership.role && pod.part().0 != membership.stage;
                membership.role_size + self.pods.iter().filter(of_earlier_stages).count() as u64
            }
            // This is the moment between a gang's release and its pods' showing that.
            _ if vacancy.cause == Cause::LaterStage && self.pods.iter().any(|(_, pod)| pod.waits()) => u64::MAX,
            _ if shape.maker.is_some() && self.vacancies.iter().any(is_retried) => u64::MAX,
            _ => 0,
        }
    }
}

fn holds_its_place(pod: &Pod) -> bool {
    pod.ends.is_none() && matches!(pod.state, PodState::Released(_) | PodState::Bound(_))
}
