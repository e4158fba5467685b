//! Withdraws what a team granted itself in a namespace that has gone to another team. The namespace stays closed to
//! the new team until the first pass is done. Later passes wait for the work that was running then.

mod contents;
mod grants;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, ObjectReference, Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::{RoleBinding, Subject as Bound};
use kube::api::{DeleteParams, ObjectMeta, PartialObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sublet_api::names::annotation;
use sublet_api::{Holder, Role, Subject, Wall};
use sublet_runtime::{WarningEvent, Watches, explain, within};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::contents::NamespaceContents;
use self::contents::{bindings_in, work_in};
pub(crate) use self::grants::Move;
use self::grants::{Fate, Work, short};
use crate::caretaker::Caretaker;

const MANAGER: &str = "sublet-handover";
const PASS_TIMEOUT: Duration = Duration::from_secs(60);
/// Work may run for weeks, so the passes get rarer.
const PAUSE: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(30)];
const CONCURRENCY: usize = 8;

/// Kept on the namespace, so that any pass can be cut off and made again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    /// How many of the holder's handovers have had their first pass.
    pub(crate) done: u32,
    /// The service accounts that wait for their work to end.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    waiting: Work,
    /// The former team's bindings for those, by the start of their UIDs.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    bindings: BTreeSet<String>,
    /// Whose those are, as in `Holder::team`.
    team: String,
    /// A service account that is being deleted and made again.
    #[serde(skip_serializing_if = "Option::is_none")]
    remaking: Option<ServiceAccount>,
    #[serde(skip)]
    is_postponed: bool,
}

impl Progress {
    pub(crate) fn of(annotations: &BTreeMap<String, String>) -> Self {
        annotations.get(annotation::HANDOVER).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    fn is_open(&self, holder: &Holder) -> bool {
        !self.is_postponed && (self.done < holder.handovers || !self.waiting.is_empty() || self.remaking.is_some())
    }
}

fn read(namespace: &PartialObjectMeta<Namespace>) -> Option<(Holder, Progress)> {
    let holder: Holder = serde_json::from_str(namespace.annotations().get(annotation::HOLDER)?).ok()?;
    let mut progress = Progress::of(namespace.annotations());
    // While that wall is not enforced, or the namespace is nobody's, a new handover has to wait.
    let mut walls = namespace.annotations().get(annotation::WALLS).into_iter().flat_map(|all| all.split(','));
    progress.is_postponed = progress.done < holder.handovers && !walls.any(|wall| wall == Wall::Access.name());
    namespace.metadata.deletion_timestamp.is_none().then_some((holder, progress))
}

pub(crate) fn start(client: &Client, watches: Watches) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(run(client.clone(), watches)))
}

async fn run(client: Client, watches: Watches) {
    let namespaces = watches.cache(Api::all(client.clone()), Config::default(), |namespace| read(&namespace));
    namespaces.synced().await;
    // For each namespace and handover: when it was first seen, and when its next pass is due.
    let mut times = BTreeMap::<(String, u32), (Instant, Instant)>::new();
    loop {
        let (mut before, mut holders, now) = (std::mem::take(&mut times), BTreeMap::new(), Instant::now());
        for ((_, name), (holder, progress)) in namespaces.read().iter() {
            if progress.is_open(holder) {
                let key = (name.clone(), holder.handovers);
                times.insert(key.clone(), before.remove(&key).unwrap_or((now, now)));
            }
            holders.insert(name.clone(), holder.clone());
        }
        let mut passes = Vec::new();
        for ((name, _), (since, due)) in times.iter_mut().filter(|(_, (_, due))| *due <= now && watches.are_fresh()) {
            *due = now + (since.elapsed() / 10).clamp(PAUSE[0], PAUSE[1]);
            passes.push(try_a_pass(&client, name.clone(), &holders));
        }
        stream::iter(passes).buffer_unordered(CONCURRENCY).collect::<()>().await;
        let next = times.values().map(|(_, due)| due.saturating_duration_since(Instant::now())).min();
        timeout(next.unwrap_or(PAUSE[1]).max(PAUSE[0]), watches.changed()).await.ok();
    }
}

async fn try_a_pass(client: &Client, namespace: String, holders: &BTreeMap<String, Holder>) {
    if let Err(error) = within(PASS_TIMEOUT, pass(client, &namespace, holders)).await {
        tracing::warn!(namespace, error = explain(&error), "cannot withdraw a former team's grants");
    }
}

async fn pass(client: &Client, namespace: &str, holders: &BTreeMap<String, Holder>) -> kube::Result<()> {
    // A watch that lags would repeat the first pass, and take the new team's grants.
    let live = Api::<Namespace>::all(client.clone()).get_metadata_opt(namespace).await?;
    let Some((holder, progress)) = live.as_ref().and_then(read).filter(|(holder, it)| it.is_open(holder)) else {
        return Ok(());
    };
    let mut this = Pass { client, namespace, progress };
    let is_first = this.progress.done < holder.handovers;
    // Until its bindings are pruned, the former team could grant itself more.
    let is_a_members = |binding: &RoleBinding| Role::ALL.iter().any(|role| role.cluster_role() == binding.name_any());
    if is_first && bindings_in(client, namespace).await?.iter().any(is_a_members) {
        return Ok(());
    }
    let caretaker = Caretaker::enter(client, namespace, MANAGER).await?;
    this.finish_remaking().await?;
    if is_first {
        this.first(&holder, holders).await?;
    } else {
        this.later().await?;
    }
    // Before the last record, after which nothing would remind us.
    if !this.progress.is_open(&holder) {
        caretaker.leave().await?;
    }
    this.record().await
}

struct Pass<'a> {
    client: &'a Client,
    namespace: &'a str,
    progress: Progress,
}

impl Pass<'_> {
    async fn first(&mut self, holder: &Holder, holders: &BTreeMap<String, Holder>) -> kube::Result<()> {
        let others = holders.iter().map(|(name, holder)| (name.as_str(), holder));
        let moved = Move::new(self.namespace, holder, others);
        let contents = NamespaceContents::take(self.client, &moved).await?;
        self.announce(holder, contents.describe(&moved)).await?;

        let secrets = Api::<Secret>::namespaced(self.client.clone(), self.namespace);
        for name in &contents.tokens {
            secrets.delete_opt(name, &DeleteParams::default()).await?;
        }
        let mut bindings = BTreeSet::new();
        for binding in &contents.bindings {
            let (fate, uid) = (|bound: &Bound| moved.fate(binding, bound, &contents.work), binding.uid());
            let uid = short(&uid.unwrap_or_default());
            // When a move is reverted, the team keeps those of its own bindings that were still waiting.
            let is_back = self.progress.team == holder.team && self.progress.bindings.contains(&uid);
            if !is_back && binding.subjects.iter().flatten().any(|bound| fate(bound) == Fate::GoesLater) {
                bindings.insert(uid);
            }
            self.withdraw(binding, |bound| fate(bound) == Fate::GoesNow).await?;
        }
        for account in contents.accounts.iter().filter(|account| !contents.work.contains_key(&account.name_any())) {
            self.remake(account).await?;
        }
        let team = holder.former_team.clone();
        self.progress =
            Progress { done: holder.handovers, waiting: contents.work, bindings, team, ..Progress::default() };
        Ok(())
    }

    async fn later(&mut self) -> kube::Result<()> {
        let work = work_in(self.client, self.namespace).await?;
        for (account, earlier) in self.progress.waiting.clone() {
            if work.get(&account).is_some_and(|present| !present.is_disjoint(&earlier)) {
                continue;
            }
            if !earlier.is_empty() {
                let it = Subject::ServiceAccount { namespace: self.namespace, name: &account };
                for binding in bindings_in(self.client, self.namespace).await? {
                    if self.progress.bindings.contains(&short(&binding.uid().unwrap_or_default())) {
                        self.withdraw(&binding, |bound| grants::subject(bound, self.namespace) == Some(it)).await?;
                    }
                }
                self.progress.waiting.insert(account.clone(), BTreeSet::new());
            }
            // The new team's pods would lose their tokens with it.
            if !work.contains_key(&account) {
                if let Some(found) = self.accounts().get_opt(&account).await? {
                    self.remake(&found).await?;
                }
                self.progress.waiting.remove(&account);
            }
        }
        if self.progress.waiting.is_empty() {
            self.progress.bindings.clear();
        }
        Ok(())
    }

    async fn withdraw(&self, binding: &RoleBinding, goes: impl Fn(&Bound) -> bool) -> kube::Result<()> {
        let (place, name) = (binding.namespace().unwrap_or_default(), binding.name_any());
        let (api, mut kept) = (Api::<RoleBinding>::namespaced(self.client.clone(), &place), binding.clone());
        if kept.subjects.get_or_insert_default().extract_if(.., |bound| goes(bound)).count() == 0 {
            return Ok(());
        }
        if kept.subjects.as_ref().is_some_and(Vec::is_empty) {
            return api.delete_opt(&name, &DeleteParams::default()).await.map(drop);
        }
        // RBAC lets only those change a binding who may give its role.
        let visit = if place == self.namespace {
            None
        } else {
            Some(Caretaker::enter(self.client, &place, "sublet-handover-visit").await?)
        };
        let replaced = api.replace(&name, &PostParams::default(), &kept).await;
        if let Some(visit) = visit {
            visit.leave().await?;
        }
        replaced.map(drop)
    }

    fn accounts(&self) -> Api<ServiceAccount> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    /// A token that someone asked for is good until its account's UID changes.
    async fn remake(&mut self, account: &ServiceAccount) -> kube::Result<()> {
        let ObjectMeta { name, uid, labels, annotations, owner_references, .. } = account.metadata.clone();
        let metadata = ObjectMeta { name, uid, labels, annotations, owner_references, ..ObjectMeta::default() };
        self.progress.remaking = Some(ServiceAccount { metadata, secrets: None, ..account.clone() });
        self.record().await?;
        self.finish_remaking().await
    }

    async fn finish_remaking(&mut self) -> kube::Result<()> {
        let Some(mut account) = self.progress.remaking.take() else { return Ok(()) };
        let (api, name, uid) = (self.accounts(), account.name_any(), account.metadata.uid.take());
        if api.get_metadata_opt(&name).await?.is_some_and(|found| found.metadata.uid == uid) {
            let same = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
            api.delete_opt(&name, &same).await?;
        }
        // Kubernetes may have made `default` again by now.
        api.patch_metadata(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&account)).await.map(drop)
    }

    async fn announce(&self, holder: &Holder, what: String) -> kube::Result<()> {
        let (namespace, from) = (self.namespace, holder.former.last().map_or("", String::as_str));
        let subject = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Namespace".into()),
            name: Some(namespace.into()),
            namespace: Some(namespace.into()),
            ..ObjectReference::default()
        };
        let message = format!("The move from tenant {from} to {} {what}.", holder.tenant);
        tracing::info!(namespace, message, "handing over");
        let name = format!("{MANAGER}.{}", holder.handovers);
        WarningEvent { name, subject, reason: "HandedOver".into(), message }.make(self.client.clone()).await
    }

    async fn record(&self) -> kube::Result<()> {
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let patch = json!({"metadata": {"annotations": {annotation::HANDOVER: json!(self.progress).to_string()}}});
        let namespaces = Api::<Namespace>::all(self.client.clone());
        namespaces.patch_metadata(self.namespace, &params, &Patch::Merge(patch)).await.map(drop)
    }
}
