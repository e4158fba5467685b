//! The next step for one piece of work. Pure. Any step can be cut off after any write, and decided again.

mod deployment;
mod job;
mod pod;
mod recovery;
mod stand_ins;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use sublet_api::Kind;
use sublet_api::fleet::{DispatchReason, MoveReason, Placement};
use sublet_runtime::Next;

pub(super) use self::deployment::shares;
use super::cached::{Copy, Signs, StandIn, Workload};
use super::choose::{Chooser, Pick};
use super::companions::{CompanionCopies, Companions, Write};
use super::copy::Setting;
use super::status::Shown;

/// For what depends on the clock, or on room in another member.
const LOOK_AGAIN: Next = Next::After(Duration::from_secs(2));

fn missing(cluster: &str) -> String {
    format!(
        "its MemberCluster is missing, and this may still run there; join it again, or run sublet settle --cluster {cluster}"
    )
}

/// All that has one kind, namespace and name, on the hub and in the members that are in sight.
#[derive(Clone)]
pub(super) struct Item {
    pub(super) kind: Kind,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) work: Option<Arc<Workload>>,
    /// By cluster, as are those below.
    pub(super) copies: BTreeMap<String, Arc<Copy>>,
    pub(super) signs: BTreeMap<String, Signs>,
    /// What members have said to it lately.
    pub(super) refusals: BTreeMap<String, String>,
    /// A ConfigMap or a Secret that has not arrived.
    pub(super) lacks: BTreeMap<String, String>,
    /// For a pod: where the rest of its gang is.
    pub(super) gang_is_in: Option<String>,
    /// Its copy is known to be gone, and is not just late in a watch.
    pub(super) is_lost: bool,
    /// The clusters whose copy is of an original that the hub has never known.
    pub(super) in_doubt: BTreeSet<String>,
    /// Those of its namespace. `None` while they are not known.
    pub(super) companions: Option<Arc<Companions>>,
    /// For a Deployment, as are its stand-ins.
    pub(super) companion_copies: BTreeMap<String, Arc<CompanionCopies>>,
    pub(super) stand_ins: Vec<Arc<StandIn>>,
}

impl Item {
    pub(super) fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let (work, copies, signs, refusals, lacks, gang_is_in, is_lost) = Default::default();
        let (in_doubt, companions, companion_copies, stand_ins) = Default::default();
        Self {
            kind,
            namespace: namespace.into(),
            name: name.into(),
            work,
            copies,
            signs,
            refusals,
            lacks,
            gang_is_in,
            is_lost,
            in_doubt,
            companions,
            companion_copies,
            stand_ins,
        }
    }

    fn pull_secrets(&self) -> &[String] {
        let account = self.work.as_ref().and_then(|work| work.pulls_as.as_ref());
        let found = account.zip(self.companions.as_ref()).and_then(|(account, all)| all.pull_secrets.get(account));
        found.map_or(&[], Vec::as_slice)
    }

    /// Its ConfigMaps and Secrets.
    pub(super) fn uses(&self) -> Vec<(Kind, String)> {
        let own = self.work.iter().flat_map(|work| work.uses.iter().cloned());
        own.chain(self.pull_secrets().iter().map(|name| (Kind::SECRET, name.clone()))).collect()
    }
}

pub(super) enum Action {
    Rest(Next),
    /// Write the original through its status.
    Show {
        object: Value,
        then: Next,
        news: Option<News>,
    },
    /// Make a Job's copy, record it, and let it run.
    Send {
        cluster: String,
        copy: Value,
        /// Without the copy's UID.
        placement: Placement,
        news: Option<News>,
    },
    /// Make a Deployment's pods on the hub stand-ins.
    Hold,
    /// Write these stand-ins through their status.
    SyncStandIns(Vec<Value>),
    /// Bring a Service or a disruption budget up to date.
    Accompany {
        cluster: String,
        write: Write,
    },
    Create {
        cluster: String,
        copy: Value,
    },
    Edit {
        cluster: String,
        operations: Value,
    },
    /// Suspend a Job's copy, unless the member says that one of its pods has a node.
    Recall {
        cluster: String,
        operations: Value,
    },
    /// Ask a member whether a Job's copy is really gone.
    Search {
        cluster: String,
    },
    /// Delete a copy that no record names, or with `is_certain` one whose record no longer matters.
    Remove {
        cluster: String,
        is_certain: bool,
    },
    /// Record a pod's member and lift its gate, after which the syncer has it.
    Admit {
        cluster: String,
    },
    DeletePod,
}

/// Worth an Event.
pub(super) struct News {
    pub(super) reason: MoveReason,
    pub(super) message: String,
}

pub(super) fn decide(item: &Item, chooser: &Chooser) -> Action {
    let remove = |cluster: &String| Action::Remove { cluster: cluster.clone(), is_certain: false };
    let Some(work) = &item.work else {
        let left =
            item.copies.iter().find(|(cluster, copy)| !copy.is_being_deleted && !item.in_doubt.contains(*cluster));
        return left.map_or(Action::Rest(Next::Done), |(cluster, _)| remove(cluster));
    };
    let whole = Case { item, work, object: work.stored.json(), chooser, all_copies: &item.copies };
    if let Some(action) = recovery::decide(&whole) {
        return action;
    }
    // A stale copy comes last, so that one which cannot be deleted holds nothing else up.
    let mut current = item.clone();
    let mut stale: BTreeMap<_, _> =
        current.copies.extract_if(.., |cluster, copy| is_stale(work, cluster, copy)).collect();
    for (cluster, _) in stale.extract_if(.., |_, copy| copy.is_being_deleted) {
        current.refusals.insert(cluster, "an earlier copy of it is still being deleted".into());
    }
    for (cluster, _) in stale.extract_if(.., |cluster, _| item.in_doubt.contains(cluster)) {
        current.refusals.insert(cluster, "other work of this name is in doubt there; see sublet doctor".into());
    }
    let case = Case { item: &current, ..whole };
    let action = match item.kind {
        Kind::JOB => job::decide(&case),
        Kind::DEPLOYMENT => deployment::decide(&case),
        _ => pod::decide(&case),
    };
    let lingers = |cluster, copy: &Copy| {
        let is_restored = work.placement.as_ref().is_some_and(|placement| placement.restored);
        copy.original == work.identity()
            && (is_restored || item.kind == Kind::DEPLOYMENT && deployment::lingers_in(&case, cluster))
    };
    let to_remove = match &action {
        Action::Send { cluster, .. } | Action::Create { cluster, .. } => stale.get_key_value(cluster),
        Action::Rest(_) => stale.iter().find(|(cluster, copy)| !lingers(cluster, copy)),
        _ => None,
    };
    to_remove.map_or(action, |(cluster, _)| remove(cluster))
}

/// While a Job has no record at all, one that is about to be written may name its copy.
pub(super) fn is_stale(work: &Workload, cluster: &str, copy: &Copy) -> bool {
    copy.original != work.identity()
        || work
            .placement
            .as_ref()
            .is_some_and(|it| !it.has(cluster) || !it.copy.is_empty() && it.copy != copy.stored.uid)
}

struct Case<'a> {
    item: &'a Item,
    work: &'a Workload,
    object: Value,
    chooser: &'a Chooser<'a>,
    /// The stale ones too.
    all_copies: &'a BTreeMap<String, Arc<Copy>>,
}

impl Case<'_> {
    fn shown(&self) -> Shown {
        Shown::new(&self.object, self.chooser.now)
    }

    fn show(&self, shown: Shown, then: Next) -> Action {
        if shown.object == self.object {
            Action::Rest(then)
        } else {
            Action::Show { object: shown.object, then, news: None }
        }
    }

    fn nowhere(&self, why: &str) -> Shown {
        self.shown().saying(Some(false), DispatchReason::NoCluster, format!("no cluster can take it now: {why}"))
    }

    /// Of the members but these.
    fn rank(&self, but: &[String]) -> Result<Vec<Pick>, String> {
        let excuse = |cluster: &str| match self.item.refusals.get(cluster) {
            _ if but.iter().any(|name| name == cluster) => Some("has it already".into()),
            refusal => refusal.map(|words| format!("refuses it: {words}")),
        };
        self.chooser.rank(&self.item.namespace, self.work, &self.object, excuse)
    }

    fn best(&self, but: &[String]) -> Option<Pick> {
        self.rank(but).ok()?.into_iter().next()
    }

    fn is_barred_from(&self, cluster: &str) -> bool {
        self.chooser.is_barred(&self.item.namespace, self.work, &self.object, cluster)
    }

    fn is_drained(&self, cluster: &str) -> bool {
        self.chooser.member_snapshot(cluster).is_some_and(|member_snapshot| member_snapshot.member.spec.drain)
    }

    /// `None` while a copy could not be made whole.
    fn setting_in(&self, cluster: &str) -> Option<Setting> {
        let node = self.chooser.member_snapshot(cluster)?.member.node.clone();
        self.item.companions.as_ref()?;
        Some(Setting { node, identity: self.work.identity().into(), pull_secrets: self.item.pull_secrets().to_vec() })
    }

    /// A new record, with what lasts from one to the next.
    fn placement_in(&self, clusters: Vec<String>) -> Placement {
        let Placement { original, restored, left, progress, .. } = self.work.placement.clone().unwrap_or_default();
        let left = left
            .into_iter()
            .filter(|(name, _)| clusters.contains(name) && self.chooser.member_snapshot(name).is_none())
            .collect();
        let (uid, hub, since) = (self.work.stored.uid.clone(), self.chooser.hub.into(), self.chooser.now);
        Placement { uid, hub, clusters, since, original, restored, left, progress, ..Placement::default() }
    }

    fn record(&self, placement: &Placement) -> Action {
        Action::Show { object: self.shown().placed(placement).object, then: Next::Soon, news: None }
    }

    fn signs_in(&self, cluster: &str) -> Signs {
        self.item.signs.get(cluster).cloned().unwrap_or_default()
    }

    /// The member answers, but its owner has taken this namespace out of the share.
    fn is_shut_out_of(&self, cluster: &str) -> bool {
        let share = self.chooser.member_snapshot(cluster).and_then(|member_snapshot| member_snapshot.share.as_ref());
        share.is_some_and(|share| share.offer.tenants.values().all(|it| !it.namespaces.contains(&self.item.namespace)))
    }

    fn is_out_of_sight(&self, cluster: &str) -> bool {
        self.chooser.member_snapshot(cluster).is_some_and(|member_snapshot| member_snapshot.health.is_out_of_sight())
    }
}
