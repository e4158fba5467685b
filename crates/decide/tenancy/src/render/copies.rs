//! Copies of the ancestors' marked Secrets and ConfigMaps. Only the data is copied: a source's
//! labels, annotations and owners would make GitOps tools or the garbage collector delete the copy.

use sublet_api::names::annotation;

use crate::blueprint::Holding;
use crate::{Blueprint, Object};

pub(super) fn objects(tenant: &Blueprint, holding: &Holding) -> Vec<Object> {
    // A new Secret can change what a waiting or optional mount sees, and an audit changes nothing.
    if tenant.spec.rules.enforced_walls().is_empty() {
        return Vec::new();
    }
    // The former team's service accounts could still read them.
    if holding.is_handing_over {
        return Vec::new();
    }
    let is_free = |key: String| !holding.taken.contains(&key) && !holding.unchecked.contains(&key);
    let copies = tenant.sources.iter().filter(|source| is_free(source.key())).map(|source| {
        let mut copy = Object::new(source.kind, &holding.namespace, &source.name, source.body.clone());
        let origin = format!("{}/{}", source.namespace, source.name);
        copy.annotations.insert(annotation::COPIED_FROM.into(), origin);
        copy
    });
    copies.collect()
}
