//! Counts what each job and tenant got.

use serde::Serialize;
use sublet_cluster::Time;

use crate::replay::{Event, Log};
use crate::scenario::work;
use crate::{Policy, Scenario, percent, rounded};

/// The points of the plot's curves.
const SAMPLES: usize = 200;
const HOUR: f64 = 3_600_000.0;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub policy: Policy,
    /// The GPUs held, from the first job's arrival to the last one's planned end.
    pub use_percent: f64,
    /// Jain's index over the tenants' `fair_share_percent`: 1 if all are treated alike.
    pub fairness: f64,
    /// What evicted jobs did in vain.
    pub lost_gpu_hours: f64,
    /// The same, as a part of the work of all jobs.
    pub lost_percent: f64,
    #[serde(flatten)]
    pub waits: Waits,
    pub tenants: Vec<TenantOutcome>,
    /// `use_percent` for equal parts of that time.
    #[serde(skip)]
    pub(crate) use_over_time: Vec<f64>,
    #[serde(skip)]
    pub(crate) hours: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TenantOutcome {
    pub name: String,
    pub guaranteed: u32,
    /// How much it got of what was its due at each moment: its guarantee, and its weight's part of the
    /// rest, as far as it had work for them.
    pub fair_share_percent: f64,
    /// How much longer its jobs waited on average than on its own cluster. It is below 0 if they waited less.
    pub excess_wait_seconds: Option<f64>,
    /// These jobs could never run on its own cluster, and are left out of that.
    pub never_on_own_cluster: usize,
    #[serde(flatten)]
    pub waits: Waits,
}

/// A job's wait includes those after its evictions. Jobs that never ran are left out of the times.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Waits {
    pub jobs: usize,
    pub never_ran: usize,
    pub evictions: u64,
    pub mean_wait_seconds: Option<f64>,
    pub median_wait_seconds: Option<f64>,
    pub p95_wait_seconds: Option<f64>,
}

impl Waits {
    fn of<'a>(jobs: impl Iterator<Item = &'a JobRecord> + Clone) -> Self {
        let mut waits: Vec<_> = jobs.clone().filter_map(|job| job.waited).collect();
        waits.sort();
        let seconds = |milliseconds: f64| rounded(milliseconds / 1000.0, 1);
        let at = |percentile: usize| {
            Some(seconds(*waits.get((waits.len() * percentile).div_ceil(100).checked_sub(1)?)? as f64))
        };
        let all: f64 = waits.iter().map(|wait| *wait as f64).sum();
        Self {
            jobs: jobs.clone().count(),
            never_ran: jobs.clone().count() - waits.len(),
            evictions: jobs.map(|job| job.evictions).sum(),
            mean_wait_seconds: (!waits.is_empty()).then(|| seconds(all / waits.len() as f64)),
            median_wait_seconds: at(50),
            p95_wait_seconds: at(95),
        }
    }
}

#[derive(Default)]
struct JobRecord {
    tenant: usize,
    waits_since: Time,
    waited: Option<u64>,
    evictions: u64,
}

#[derive(Default)]
struct TenantRecord<'a> {
    name: &'a str,
    guaranteed: f64,
    limit: f64,
    weight: f64,
    /// The GPUs of its jobs that run or wait.
    wanted: f64,
    held: f64,
    /// In GPU milliseconds.
    due: f64,
    received: f64,
}

struct Meter<'a> {
    scenario: &'a Scenario,
    capacity: f64,
    now: Time,
    /// The same for every policy.
    period: (Time, Time),
    jobs: Vec<JobRecord>,
    tenants: Vec<TenantRecord<'a>>,
    /// In GPU milliseconds.
    used: [f64; SAMPLES],
    lost: f64,
}

/// The logs are those of `Policy::ALL`.
pub fn compare(scenario: &Scenario, logs: &[Log; 4]) -> [Outcome; 4] {
    let meters = logs.each_ref().map(|log| Meter::of(scenario, log));
    let [.., own_cluster] = &meters;
    std::array::from_fn(|place| meters[place].outcome(Policy::ALL[place], own_cluster))
}

impl<'a> Meter<'a> {
    fn of(scenario: &'a Scenario, log: &Log) -> Self {
        let mut this = Self::new(scenario);
        for &(time, job, event) in &log.0 {
            if time > this.now {
                this.advance(time);
            }
            match event {
                Event::Arrives => this.arrives(job),
                Event::Starts => this.starts(job),
                Event::IsEvicted { lost_milliseconds } => this.is_evicted(job, lost_milliseconds),
                Event::Stops { is_requeued } => this.stops(job, is_requeued),
            }
        }
        this.advance(this.now.max(this.period.1));
        this
    }

    fn new(scenario: &'a Scenario) -> Self {
        let tenants = scenario.tenants.iter().map(|(name, spec)| TenantRecord {
            name,
            guaranteed: scenario.own_guarantee(name).into(),
            limit: spec.gpus.limit.map_or(f64::INFINITY, f64::from),
            weight: spec.gpus.weight.unwrap_or(1).into(),
            ..Default::default()
        });
        let tenants: Vec<_> = tenants.collect();
        let place = |name: &str| tenants.partition_point(|tenant| tenant.name < name);
        let jobs =
            scenario.jobs.iter().map(|job| JobRecord { tenant: place(&job.tenant), ..Default::default() }).collect();
        let period = scenario.period();
        let (now, period) = (period.start, (period.start, period.end));
        Self { scenario, capacity: scenario.gpus() as f64, now, period, jobs, tenants, used: [0.0; SAMPLES], lost: 0.0 }
    }

    fn advance(&mut self, to: Time) {
        let (elapsed, held) = (to.since(self.now) as f64, self.tenants.iter().map(|tenant| tenant.held).sum::<f64>());
        for (share, tenant) in self.fair_shares().into_iter().zip(&mut self.tenants) {
            tenant.due += share * elapsed;
            tenant.received += share.min(tenant.held) * elapsed;
        }
        let width = self.period.1.since(self.period.0) as f64 / SAMPLES as f64;
        let [from, until] = [self.now, to].map(|time| time.since(self.period.0) as f64 / width);
        for sample in from as usize..(until.ceil() as usize).min(SAMPLES) {
            self.used[sample] += held * width * (until.min(sample as f64 + 1.0) - from.max(sample as f64));
        }
        self.now = to;
    }

    /// Guarantees first. The rest is poured by weight, and what one cannot use goes to the others.
    fn fair_shares(&self) -> Vec<f64> {
        let wanted = |tenant: &TenantRecord| tenant.wanted.min(tenant.limit);
        let mut shares: Vec<_> = self.tenants.iter().map(|tenant| wanted(tenant).min(tenant.guaranteed)).collect();
        let mut rest = (self.capacity - shares.iter().sum::<f64>()).max(0.0);
        let thirsty =
            self.tenants.iter().zip(&mut shares).map(|(tenant, share)| (wanted(tenant) - *share, tenant.weight, share));
        let mut thirsty: Vec<_> = thirsty.filter(|(more, weight, _)| *more > 0.0 && *weight > 0.0).collect();
        thirsty.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        let mut weights: f64 = thirsty.iter().map(|(_, weight, _)| weight).sum();
        for (more, weight, share) in thirsty {
            let extra = more.min(rest * weight / weights);
            (*share, rest, weights) = (*share + extra, rest - extra, weights - weight);
        }
        shares
    }

    fn tenant_of(&mut self, job: usize) -> (&mut TenantRecord<'a>, f64) {
        (&mut self.tenants[self.jobs[job].tenant], self.scenario.jobs[job].gpus.into())
    }

    fn arrives(&mut self, job: usize) {
        self.jobs[job].waits_since = self.now;
        let (tenant, gpus) = self.tenant_of(job);
        tenant.wanted += gpus;
    }

    fn starts(&mut self, job: usize) {
        let record = &mut self.jobs[job];
        *record.waited.get_or_insert(0) += self.now.since(record.waits_since);
        let (tenant, gpus) = self.tenant_of(job);
        tenant.held += gpus;
    }

    fn is_evicted(&mut self, job: usize, lost_milliseconds: i64) {
        self.jobs[job].evictions += 1;
        self.lost += lost_milliseconds as f64 * self.tenant_of(job).1;
    }

    fn stops(&mut self, job: usize, is_requeued: bool) {
        let (tenant, gpus) = self.tenant_of(job);
        (tenant.held, tenant.wanted) = (tenant.held - gpus, tenant.wanted - gpus);
        if is_requeued {
            self.arrives(job);
        }
    }

    fn outcome(&self, policy: Policy, own_cluster: &Self) -> Outcome {
        let mut jobs_of = vec![Vec::new(); self.tenants.len()];
        for (job, alone) in self.jobs.iter().zip(&own_cluster.jobs) {
            jobs_of[job.tenant].push((job, alone));
        }
        let excess_wait = |jobs: &[(&JobRecord, &JobRecord)]| {
            let excess = jobs.iter().filter_map(|(job, alone)| Some(job.waited? as f64 - alone.waited? as f64));
            let count = excess.clone().count();
            (count > 0).then(|| rounded(excess.sum::<f64>() / 1000.0 / count as f64, 1))
        };
        let tenants = self.tenants.iter().zip(jobs_of).map(|(tenant, jobs)| TenantOutcome {
            name: tenant.name.into(),
            guaranteed: tenant.guaranteed as u32,
            fair_share_percent: percent(tenant.received, tenant.due).unwrap_or(100.0),
            excess_wait_seconds: excess_wait(&jobs),
            never_on_own_cluster: jobs.iter().filter(|(_, alone)| alone.waited.is_none()).count(),
            waits: Waits::of(jobs.iter().map(|(job, _)| *job)),
        });
        let tenants: Vec<_> = tenants.filter(|tenant| tenant.waits.jobs > 0).collect();
        let sum = |power| tenants.iter().map(|tenant| tenant.fair_share_percent.powi(power)).sum::<f64>();
        let length = self.period.1.since(self.period.0) as f64;
        let use_of = |used: f64, length: f64| percent(used, self.capacity * length).unwrap_or(0.0);
        Outcome {
            policy,
            use_percent: use_of(self.used.iter().sum(), length),
            fairness: if sum(2) > 0.0 { rounded(sum(1).powi(2) / (tenants.len() as f64 * sum(2)), 3) } else { 1.0 },
            lost_gpu_hours: rounded(self.lost / HOUR, 1),
            lost_percent: percent(self.lost, self.scenario.jobs.iter().map(work).sum()).unwrap_or(0.0),
            waits: Waits::of(self.jobs.iter()),
            use_over_time: self.used.iter().map(|used| use_of(*used, length / SAMPLES as f64)).collect(),
            hours: length / HOUR,
            tenants,
        }
    }
}
