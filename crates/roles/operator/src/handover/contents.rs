//! What a move would withdraw. Only reads, so `plan` and the handover itself cannot disagree.

use std::collections::BTreeSet;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::api::{ListParams, PartialObjectMeta};
use kube::{Api, Client, ResourceExt};
use sublet_api::{Holder, fleet};
use sublet_runtime::for_each_listed;

use super::grants::{self, Fate, Move, Work};

pub(crate) struct NamespaceContents {
    /// Those with a subject that goes, here or in a sibling.
    pub(super) bindings: Vec<RoleBinding>,
    /// The names of the Secrets with a long-lived token.
    pub(super) tokens: Vec<String>,
    pub(super) accounts: Vec<ServiceAccount>,
    pub(super) work: Work,
}

impl Move {
    /// `others` are all namespaces with their records.
    pub(crate) fn new<'a>(
        namespace: &str,
        holder: &Holder,
        others: impl Iterator<Item = (&'a str, &'a Holder)>,
    ) -> Self {
        let was_theirs =
            |other: &Holder| other.former.iter().chain([&other.tenant]).any(|it| holder.former.contains(it));
        let siblings = others.filter(|(name, other)| *name != namespace && was_theirs(other));
        let siblings = siblings.map(|(name, _)| name.into()).collect();
        Self { namespace: namespace.into(), siblings, leavers: holder.leavers.clone() }
    }
}

pub(super) async fn work_in(client: &Client, namespace: &str) -> kube::Result<Work> {
    let (mut work, alive) = (Work::new(), ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed"));
    for_each_listed(&Api::<Pod>::namespaced(client.clone(), namespace), alive, |pod| grants::add_pod(&mut work, &pod))
        .await?;
    let jobs = Api::<Job>::namespaced(client.clone(), namespace);
    for_each_listed(&jobs, ListParams::default(), |job| grants::add_job(&mut work, &job)).await?;
    Ok(work)
}

pub(super) async fn bindings_in(client: &Client, namespace: &str) -> kube::Result<Vec<RoleBinding>> {
    let (api, mut all) = (Api::namespaced(client.clone(), namespace), Vec::new());
    for_each_listed(&api, ListParams::default(), |binding| all.push(binding)).await?;
    Ok(all)
}

impl NamespaceContents {
    pub(crate) async fn take(client: &Client, moved: &Move) -> kube::Result<Self> {
        let (namespace, mut bindings, mut tokens, mut accounts) =
            (&moved.namespace, Vec::new(), Vec::new(), Vec::new());
        let work = work_in(client, namespace).await?;
        for place in [namespace].into_iter().chain(&moved.siblings) {
            bindings.extend(bindings_in(client, place).await?);
        }
        bindings.retain(|it| it.subjects.iter().flatten().any(|bound| moved.fate(it, bound, &work) != Fate::Stays));
        let secrets = Api::<PartialObjectMeta<Secret>>::namespaced(client.clone(), namespace);
        let long_lived = ListParams::default().fields("type=kubernetes.io/service-account-token");
        for_each_listed(&secrets, long_lived, |secret| tokens.push(secret.name_any())).await?;
        let api = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
        for_each_listed(&api, ListParams::default(), |account| accounts.push(account)).await?;
        // A hub makes its reader anew by itself.
        accounts.retain(|account| !fleet::is_a_reader(&account.name_any()));
        Ok(Self { bindings, tokens, accounts, work })
    }

    /// A sentence without its subject, which is the move.
    pub(crate) fn describe(&self, moved: &Move) -> String {
        let (mut now, mut later) = (BTreeSet::new(), BTreeSet::new());
        for binding in &self.bindings {
            let (place, name) = (binding.namespace().unwrap_or_default(), binding.name_any());
            for bound in binding.subjects.iter().flatten() {
                let grant = format!("RoleBinding {place}/{name} from {} {}", bound.kind, bound.name);
                match moved.fate(binding, bound, &self.work) {
                    Fate::GoesNow => _ = now.insert(grant),
                    Fate::GoesLater => _ = later.insert(grant),
                    Fate::Stays => {}
                }
            }
        }
        now.extend(self.tokens.iter().map(|name| format!("the token in Secret {}/{name}", moved.namespace)));
        let mut parts = Vec::new();
        if !now.is_empty() {
            parts.push(format!("withdraws {}", Vec::from_iter(now).join(", ")));
        }
        if !later.is_empty() {
            parts.push(format!("once the running work has ended, withdraws {}", Vec::from_iter(later).join(", ")));
        }
        parts.push("ends the earlier tokens of each service account, as soon as no work uses it".into());
        parts.join("; ")
    }
}
