//! One round: look, decide, write, and wait for those writes. Rounds never overlap, so each decision
//! knows all that earlier ones have put in force.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use sublet_api::{GpuPool, Settings, Tenant, TenantStatus, names};
use sublet_runtime::{explain, refusal_code};
use sublet_tenancy::{Id, Object, Stage};
use tokio::time::{Instant, timeout};

use crate::attempts::{Attempts, Outcome};
use crate::changes::{Action, SHARED, changes};
use crate::desired::Desired;
use crate::observe::Caches;
use crate::snapshot::Snapshot;
use crate::{namespaces, pools, settings, status, volumes, write};

/// Keeps a round short, so that a flood of new tenants does not delay a repair for long.
const TENANTS_A_ROUND: usize = 64;
const CONCURRENCY: usize = 16;
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(1);
/// How long we trust a status that we wrote over the one that the watch shows.
const WATCH_LAG: Duration = Duration::from_secs(10);

pub(crate) struct Rounds {
    client: Client,
    desired: Desired,
    attempts: Attempts,
    written: BTreeMap<String, (Instant, Tenant)>,
    /// The last tenant served. The next round goes on after it, so none can be starved.
    cursor: String,
}

/// One tenant's work in a round.
struct Job<'a> {
    name: &'a str,
    changes: &'a [(&'a Id, Action)],
}

#[derive(Default)]
struct Report {
    outcomes: Vec<(Id, Action, Outcome)>,
    /// The Tenant with the status that was written last.
    written: Option<Tenant>,
    status_failed: bool,
}

impl Rounds {
    pub(crate) fn new(client: &Client) -> Self {
        let (desired, attempts, written, cursor) = Default::default();
        Self { client: client.clone(), desired, attempts, written, cursor }
    }

    /// Returns how soon the next round is due even if nothing changes.
    pub(crate) async fn run(&mut self, observer: &Caches) -> Option<Duration> {
        let mut snapshot = observer.snapshot();
        snapshot.derive_cluster();
        self.show_own_writes(&mut snapshot);
        self.desired.update(&snapshot);
        let changes = changes(&self.desired, &snapshot);
        self.attempts.keep_only(&changes);

        let names: BTreeSet<_> = changes.keys().copied().chain(snapshot.tenants.keys().map(String::as_str)).collect();
        let (served, waiting): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| **name <= *self.cursor);
        let jobs = waiting
            .into_iter()
            .chain(served)
            .map(|name| Job { name, changes: changes.get(name).map_or(&[], Vec::as_slice) });
        let mut jobs: Vec<_> = jobs.filter(|job| self.is_due(job, &snapshot)).take(TENANTS_A_ROUND).collect();
        let mut next = (jobs.len() == TENANTS_A_ROUND).then_some(Duration::ZERO);
        if let Some(last) = jobs.last() {
            self.cursor = last.name.to_owned();
        }

        // A namespace that was nobody's for a moment would leave its work without a guarantee.
        let gainers: Vec<_> = jobs.extract_if(.., |job| self.gains_a_namespace(job.name, &snapshot)).collect();
        let mut reports = Vec::new();
        for jobs in [&gainers, &jobs] {
            let work: Vec<_> = jobs.iter().map(|job| self.work(job, &snapshot)).collect();
            reports.extend(stream::iter(work).buffered(CONCURRENCY).collect::<Vec<_>>().await);
        }
        for (job, report) in gainers.iter().chain(&jobs).zip(reports) {
            for (id, action, outcome) in report.outcomes {
                self.attempts.record(id, action, outcome);
            }
            self.written.extend(report.written.map(|tenant| (job.name.to_owned(), (Instant::now(), tenant))));
            next = next.into_iter().chain(report.status_failed.then_some(RETRY)).min();
        }

        let is_done = self.update_pools_and_volumes(observer, &snapshot).await;
        let retries = changes.values().flatten().filter_map(|(id, _)| self.due_in(id, &snapshot));
        retries.chain(next).chain((!is_done).then_some(RETRY)).min()
    }

    async fn update_pools_and_volumes(&self, observer: &Caches, snapshot: &Snapshot) -> bool {
        let (params, mut failures) = (PatchParams::default(), Vec::new());
        for (name, patch) in pools::statuses(snapshot) {
            let api = Api::<GpuPool>::all(self.client.clone());
            failures.extend(bounded(api.patch_status(&name, &params, &Patch::Merge(patch))).await.err());
        }
        if let Some(patch) = snapshot.settings.as_ref().and_then(settings::status) {
            let api = Api::<Settings>::all(self.client.clone());
            failures.extend(bounded(api.patch_status(names::SETTINGS, &params, &Patch::Merge(patch))).await.err());
        }
        for (name, patch) in volumes::patches(&observer.volumes, &self.desired.tree) {
            let api = Api::<PersistentVolume>::all(self.client.clone());
            failures.extend(bounded(api.patch_metadata(&name, &params, &Patch::Merge(patch))).await.err());
        }
        failures.iter().for_each(|error| tracing::warn!(error, "cannot update a pool, a volume or the Settings"));
        failures.is_empty()
    }

    fn show_own_writes(&mut self, snapshot: &mut Snapshot) {
        self.written.retain(|name, (at, written)| {
            let Some(seen) = snapshot.tenants.get_mut(name) else { return false };
            if let (Some(written), Some(seen)) = (&mut written.status, &seen.status) {
                // Those are the fleet role's.
                written.clusters.clone_from(&seen.clusters);
            }
            let lags = seen.metadata.uid == written.metadata.uid && seen.status != written.status;
            if lags && at.elapsed() < WATCH_LAG {
                Arc::make_mut(seen).status.clone_from(&written.status);
                return true;
            }
            false
        });
    }

    fn gains_a_namespace(&self, tenant: &str, snapshot: &Snapshot) -> bool {
        let mut labels = self.desired.tree.namespaces(tenant).iter().filter_map(|it| snapshot.cluster.labelled.get(it));
        labels.any(|holder| holder != tenant)
    }

    fn due_in(&self, id: &Id, snapshot: &Snapshot) -> Option<Duration> {
        self.attempts.due_in(id, snapshot.objects.get(id).map(|live| live.fingerprint))
    }

    fn is_due(&self, job: &Job, snapshot: &Snapshot) -> bool {
        let is_stale = |tenant: &Arc<Tenant>| tenant.status.as_ref() != Some(&self.status(tenant, job, &[]));
        job.changes.iter().any(|(id, _)| self.due_in(id, snapshot) == Some(Duration::ZERO))
            || snapshot.tenants.get(job.name).is_some_and(is_stale)
    }

    /// The latest outcome of each of a job's changes: from this round, or else from an earlier one.
    fn outcomes<'a>(&'a self, job: &Job<'a>, fresh: &'a [(Id, Action, Outcome)]) -> Vec<(&'a Id, &'a Outcome)> {
        let fresh: BTreeMap<_, _> = fresh.iter().map(|(id, _, outcome)| (id, outcome)).collect();
        let latest = |id| fresh.get(id).copied().or(self.attempts.outcome(id));
        job.changes.iter().filter_map(|&(id, _)| Some((id, latest(id)?))).collect()
    }

    fn status(&self, tenant: &Tenant, job: &Job, fresh: &[(Id, Action, Outcome)]) -> TenantStatus {
        status::of(tenant, &self.desired, &self.outcomes(job, fresh))
    }

    async fn work(&self, job: &Job<'_>, snapshot: &Snapshot) -> Report {
        let mut report = Report::default();
        let mut tenant = snapshot.tenants.get(job.name).map(|tenant| Tenant::clone(tenant));
        // Recorded before it is acted on: admission follows it, and a crash must not forget it.
        if let Some(tenant) = &mut tenant {
            let in_force = self.desired.tree.in_force(job.name).cloned();
            if in_force.as_ref() != tenant.in_force() {
                let status = TenantStatus { in_force, ..tenant.status.clone().unwrap_or_default() };
                if !self.write_status(tenant, status, &mut report).await {
                    return report;
                }
            }
        }
        report.outcomes = self.write_objects(job, snapshot).await;
        if let Some(tenant) = &mut tenant {
            let status = self.status(tenant, job, &report.outcomes);
            if tenant.status.as_ref() != Some(&status) {
                self.write_status(tenant, status, &mut report).await;
            }
        }
        report
    }

    async fn write_status(&self, tenant: &mut Tenant, status: TenantStatus, report: &mut Report) -> bool {
        match timeout(WRITE_TIMEOUT, status::write(&self.client, tenant, &status)).await {
            Ok(Ok(())) => {
                tenant.status = Some(status);
                report.written = Some(tenant.clone());
                return true;
            }
            // The Tenant has changed or gone, and the watch is about to say so.
            Ok(Err(error)) if matches!(refusal_code(&error), Some(404 | 422)) => {}
            failed => tracing::warn!(tenant = tenant.metadata.name, ?failed, "cannot write the status"),
        }
        report.status_failed = true;
        false
    }

    async fn write_objects(&self, job: &Job<'_>, snapshot: &Snapshot) -> Vec<(Id, Action, Outcome)> {
        let rendered = self.desired.tenants.get(job.name);
        let objects: Vec<Object> = match rendered {
            Some(rendered) => rendered.blueprint.objects(&self.desired.environment),
            None if job.name == SHARED => self.desired.pool_roles.clone(),
            None => Vec::new(),
        };
        let objects: BTreeMap<_, _> = objects.iter().map(|object| (&object.id, object)).collect();

        let mut outcomes = Vec::new();
        // The namespaces in which a write has failed, now or earlier.
        let mut unfinished = BTreeSet::new();
        for &(id, action) in job.changes {
            let namespace = id.home();
            let live = snapshot.objects.get(id);
            let grants_access = id.stage() == Stage::Access && live.is_none() && !namespace.is_empty();
            let must_wait = (grants_access || action == Action::Release) && unfinished.contains(namespace);
            let write = async {
                match (action, objects.get(id), live.and_then(|live| live.whole.as_ref())) {
                    (Action::Apply(_), Some(object), Some(live)) => namespaces::apply(&self.client, object, live).await,
                    (Action::Apply(_), Some(object), None) => {
                        write::apply(&self.client, object, rendered.and_then(|r| r.owner(id))).await
                    }
                    (Action::Release, _, Some(whole)) => namespaces::release(&self.client, whole).await,
                    (Action::Prune, ..) => write::prune(&self.client, id).await,
                    _ => Ok(Outcome::Failed("it was planned but not rendered".into())),
                }
            };
            let outcome = if self.due_in(id, snapshot) != Some(Duration::ZERO) {
                self.attempts.outcome(id)
            } else {
                let outcome = match must_wait {
                    true => Outcome::Failed("it waits for the other writes to its namespace".into()),
                    false => bounded(write).await.unwrap_or_else(Outcome::Failed),
                };
                match &outcome {
                    Outcome::Failed(error) => tracing::warn!(tenant = job.name, object = %id, error, "cannot write"),
                    Outcome::Done(_) => {
                        tracing::info!(tenant = job.name, object = %id, action = action.name(), "wrote")
                    }
                    Outcome::NameTaken => {}
                }
                Some(&outcomes.push_mut((id.clone(), action, outcome)).2)
            };
            if let Some(Outcome::Failed(_)) = outcome {
                unfinished.insert(namespace);
            }
        }
        outcomes
    }
}

async fn bounded<T>(write: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    let answer = timeout(WRITE_TIMEOUT, write).await.map_err(|_| "the API server did not answer".to_owned())?;
    answer.map_err(|error| explain(&error))
}
