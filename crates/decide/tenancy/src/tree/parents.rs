use super::{Faults, Trial};
use crate::Fault;

/// Blames the links that are new, so that a good tree survives one bad edit.
pub(super) fn cycles<'a>(trial: &Trial<'a>) -> Faults<'a> {
    let fault = |name: &'a str, parent: &Option<String>| {
        if trial.last_good(name).is_some_and(|good| good.parent == *parent) {
            return None;
        }
        let lineage = trial.lineage(name);
        let closes = trial.chosen(lineage.last()?)?.parent.as_deref() == Some(name);
        let path = lineage.into_iter().chain([name]).map(String::from);
        closes.then(|| Fault::ParentCycle(path.collect()))
    };
    trial.hopeful().filter_map(|(name, t)| Some((name, fault(name, &t.spec.parent)?))).collect()
}

pub(super) fn missing<'a>(trial: &Trial<'a>) -> Faults<'a> {
    let fault = |parent: &String| match trial.chosen(parent) {
        Some(_) => None,
        None if trial.tenants.contains_key(parent.as_str()) => Some(Fault::ParentNotReady(parent.clone())),
        None => Some(Fault::ParentMissing(parent.clone())),
    };
    trial.hopeful().filter_map(|(name, t)| Some((name, fault(t.spec.parent.as_ref()?)?))).collect()
}
