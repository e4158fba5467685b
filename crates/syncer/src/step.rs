//! An original with its copy, and the writes that a step can make to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use k8s_openapi::api::core::v1::ObjectReference;
use serde_json::{Value, json};
use sublet_api::virtual_cluster::digest;
use sublet_runtime::{Announcement, explain};

pub(crate) use crate::Next;
use crate::Syncer;
use crate::places::Place;
use crate::remote::{Kind, Remote, Verb, is_refusal};
use crate::seen::{self, Seen};
use crate::translate::{self, Target, keys};

/// The reason of the Event, and what `kubectl get pods` shows, when the host does not take an object.
pub(crate) const REFUSED: &str = "HostRefused";

#[derive(Clone)]
pub(crate) struct Pair {
    pub(crate) place: Arc<Place>,
    /// In the guest. Empty where that has gone.
    pub(crate) namespace: Arc<str>,
    pub(crate) kind: Kind,
    /// On the host.
    pub(crate) name: String,
    pub(crate) original: Option<Arc<Seen>>,
    pub(crate) copy: Option<Arc<Seen>>,
    /// For a pod, the Secret with its tokens.
    pub(crate) tokens: Option<Arc<Seen>>,
    /// The copy has no original, and nothing says that it was deleted.
    pub(crate) is_in_doubt: bool,
}

impl Pair {
    pub(crate) fn versions(&self) -> [u64; 3] {
        [&self.original, &self.copy, &self.tokens].map(|seen| seen.as_ref().map_or(0, |seen| seen.version))
    }

    pub(crate) fn all(syncer: &Syncer) -> Vec<Self> {
        let namespaces = syncer.originals.namespaces.read();
        let guests: BTreeMap<_, _> = namespaces.iter().map(|((_, guest), host)| (host, guest.as_str())).collect();
        let of_place = |place: Arc<Place>| match syncer.orders {
            Some(_) => Self::of_place(syncer, &place.name.clone(), place),
            None => Self::of_place(syncer, guests.get(&place.name).copied().unwrap_or_default(), place),
        };
        syncer.places.all().into_iter().flat_map(of_place).collect()
    }

    fn of_place(syncer: &Syncer, namespace: &str, place: Arc<Place>) -> Vec<Self> {
        let (kind, name, original, copy, tokens) = (Kind::NAMESPACE, String::new(), None, None, None);
        let blank = Self {
            place: place.clone(),
            namespace: namespace.into(),
            kind,
            name,
            original,
            copy,
            tokens,
            is_in_doubt: false,
        };
        let originals = |kind| -> Vec<_> {
            let Some(all) = syncer.originals.of(kind).map(|objects| objects.read()) else { return Vec::new() };
            let own = all.range((namespace.into(), String::new())..).take_while(|((its, _), _)| its == namespace);
            let own = own.filter(|((_, name), _)| translate::guest_name(kind, name) == name);
            own.map(|((_, name), seen)| (translate::host_name(kind, name).to_owned(), seen.clone())).collect()
        };
        let orders = syncer.orders();
        let is_here = |pod: &Seen| orders.as_ref().is_none_or(|orders| pod.cluster == orders.node.cluster);
        let ordered = orders.iter().filter_map(|orders| orders.namespaces.get(namespace));
        let pods = originals(Kind::POD);
        let used: BTreeSet<_> = pods
            .iter()
            .filter(|(_, pod)| is_here(pod))
            .flat_map(|(_, pod)| &pod.uses)
            .chain(ordered.clone().flat_map(|wanted| &wanted.data))
            .map(|(kind, name)| (*kind, name))
            .collect();

        let mut pairs = Vec::from_iter(namespace.is_empty().then(|| blank.clone()));
        for kind in place.kinds() {
            let is_wanted = |name: &String, seen: &Seen| match kind {
                Kind::POD => is_here(seen),
                Kind::CONFIG_MAP | Kind::SECRET => used.contains(&(kind, name)),
                Kind::SERVICE => (namespace, name.as_str()) != ("default", "kubernetes"),
                _ => true,
            };
            let mut sides: BTreeMap<_, [_; 2]> = BTreeMap::new();
            sides.extend(
                originals(kind)
                    .into_iter()
                    .filter(|(name, seen)| is_wanted(name, seen))
                    .map(|(name, seen)| (name, [Some(seen), None])),
            );
            for ((_, name), seen) in place.copies(kind).read().iter() {
                sides.entry(name.clone()).or_default()[1] = Some(seen.clone());
            }
            // A pod's own step keeps those.
            sides.retain(|name, _| kind != Kind::SECRET || !name.starts_with(keys::TOKENS_PREFIX));
            for (_, name) in ordered.clone().flat_map(|wanted| &wanted.still_used).filter(|(its, _)| *its == kind) {
                if !used.contains(&(kind, name)) {
                    sides.remove(name);
                }
            }
            pairs.extend(sides.into_iter().map(|(name, [original, copy])| {
                let pod = original.as_ref().filter(|_| kind == Kind::POD);
                let tokens = pod.and_then(|pod| place.find(Kind::SECRET, &tokens_name(pod, copy.as_deref())));
                Self { kind, name, original, copy, tokens, ..blank.clone() }
            }));
        }
        pairs
    }
}

/// A copy that was taken back after a restore keeps the Secret of its first original.
pub(crate) fn tokens_name(original: &Seen, copy: Option<&Seen>) -> String {
    copy.and_then(|copy| copy.tokens.clone()).unwrap_or_else(|| translate::tokens_name(&original.uid))
}

pub(crate) struct Step {
    pub(crate) syncer: Arc<Syncer>,
    pub(crate) pair: Pair,
    written: [AtomicU64; 2],
}

impl Step {
    pub(crate) fn new(syncer: &Arc<Syncer>, pair: Pair) -> Self {
        Self { syncer: syncer.clone(), pair, written: Default::default() }
    }

    /// The versions that it has left the original and the copy at.
    pub(crate) fn written(&self) -> [u64; 2] {
        self.written.each_ref().map(|version| version.load(Ordering::Relaxed))
    }

    pub(crate) fn target(&self) -> Target<'_> {
        self.syncer.target(&self.pair.namespace)
    }

    pub(crate) fn original_path(&self) -> String {
        self.pair.kind.path(&self.pair.namespace, translate::guest_name(self.pair.kind, &self.pair.name))
    }

    pub(crate) fn copy_path(&self) -> String {
        self.pair.kind.path(&self.pair.place.name, &self.pair.name)
    }

    /// `below` is empty, or a subresource such as `/status`.
    pub(crate) async fn write_original(&self, verb: Verb, below: &str, body: &Value) -> kube::Result<Value> {
        self.write(0, &self.syncer.guest, verb, &(self.original_path() + below), body).await
    }

    /// The original's author is told of a refusal.
    pub(crate) async fn write_copy(&self, verb: Verb, below: &str, body: &Value) -> kube::Result<Value> {
        let path = match verb {
            Verb::Create => self.pair.kind.path(&self.pair.place.name, ""),
            _ => self.copy_path() + below,
        };
        let mut body = body.clone();
        if matches!(verb, Verb::Create | Verb::Replace) {
            self.sign(&mut body);
        }
        let written = self.write(1, &self.syncer.host, verb, &path, &body).await;
        if let Err(error @ kube::Error::Api(status)) = &written
            && is_refusal(error)
        {
            self.warn(&self.target().reword(&status.message)).await;
        }
        written
    }

    /// Says on a virtual cluster's copy which data it was made from.
    pub(crate) fn sign(&self, copy: &mut Value) {
        if let Some(original) = self.pair.original.as_ref().filter(|_| self.syncer.orders.is_none()) {
            let session = self.syncer.evidence().history.session.clone();
            copy["metadata"]["annotations"][keys::MADE_FROM] = json!(format!("{session}/{}", original.version));
        }
    }

    /// Whether nothing of the original may be sent now, since the namespace is not known to be its owner's there.
    pub(crate) fn is_withheld(&self) -> bool {
        let orders = self.syncer.orders();
        orders.is_some_and(|orders| !orders.namespaces.get(&*self.pair.namespace).is_some_and(|it| it.is_owners))
    }

    async fn write(&self, side: usize, remote: &Remote, verb: Verb, path: &str, body: &Value) -> kube::Result<Value> {
        let object = remote.call(verb, path, body).await?;
        let version = match object["metadata"]["resourceVersion"].as_str() {
            // What is deleted may never show its last version.
            _ if verb == Verb::Delete => 0,
            Some(version) => seen::version(version),
            // A binding does not say.
            None => self.pair.versions()[side] + 1,
        };
        self.written[side].store(version, Ordering::Relaxed);
        Ok(object)
    }

    /// Creates the copy, or replaces it unless it was made from the same.
    pub(crate) async fn put_copy(&self, mut wanted: Value, stamp: &str) -> kube::Result<()> {
        wanted["metadata"]["annotations"][keys::STAMP] = json!(stamp);
        match &self.pair.copy {
            None => self.write_copy(Verb::Create, "", &wanted).await.map(drop),
            Some(copy) if copy.stamp == stamp => Ok(()),
            Some(copy) => {
                wanted["metadata"]["resourceVersion"] = json!(copy.version.to_string());
                wanted["metadata"]["finalizers"] = copy.json()["metadata"]["finalizers"].clone();
                self.write_copy(Verb::Replace, "", &wanted).await.map(drop)
            }
        }
    }

    pub(crate) async fn delete_copy(&self, grace: Option<u64>) -> kube::Result<Next> {
        if let Some(copy) = &self.pair.copy {
            self.write_copy(Verb::Delete, "", &deletion(&copy.uid, grace)).await?;
        }
        Ok(Next::Done)
    }

    /// An Event on the original, once for each message.
    pub(crate) async fn warn(&self, message: &str) {
        let Pair { namespace, kind, name, original: Some(original), .. } = &self.pair else { return };
        let subject = ObjectReference {
            api_version: Some(kind.api_version.into()),
            kind: Some(kind.name.into()),
            namespace: Some(namespace.to_string()),
            name: Some(name.clone()),
            uid: Some(original.uid.clone()),
            ..Default::default()
        };
        let name = format!("{}.{}", original.uid, digest(message));
        let announcement = Announcement { name, subject, reason: REFUSED.into(), message: message.into() };
        if let Err(error) = announcement.make(self.syncer.guest.0.clone()).await {
            tracing::warn!(error = explain(&error), "cannot write an Event");
        }
    }
}

pub(crate) fn deletion(uid: &str, grace: Option<u64>) -> Value {
    json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid}, "gracePeriodSeconds": grace})
}

pub(crate) fn is_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}
