//! Copies of the ancestors' marked Secrets and ConfigMaps. Only the data is copied: a source's
//! labels, annotations and owners would make GitOps tools or the garbage collector delete the copy.

use sublet_api::names::annotation;

use crate::{Blueprint, Object};

pub(super) fn objects(tenant: &Blueprint, namespace: &str) -> Vec<Object> {
    // A new Secret can change what a waiting or optional mount sees, and an audit changes nothing.
    if tenant.spec.rules.enforced_walls().is_empty() {
        return Vec::new();
    }
    let copies = tenant.sources.iter().map(|source| {
        let mut copy = Object::new(source.kind, namespace, &source.name, source.body.clone());
        let origin = format!("{}/{}", source.namespace, source.name);
        copy.annotations.insert(annotation::COPIED_FROM.into(), origin);
        copy
    });
    copies.collect()
}
