//! Children's guarantees fit inside their parent's, pool by pool. Whoever changed is to blame.

use std::collections::BTreeMap;

use super::{Faults, Trial, renames};
use crate::Fault;

pub(super) fn faults<'a>(trial: &Trial<'a>) -> Faults<'a> {
    let succeeded = renames::succeeded(trial);
    let mut shares: BTreeMap<(&str, &str), Vec<(&str, u32)>> = BTreeMap::new();
    for (name, spec) in trial.by_age() {
        let Some(parent) = spec.parent.as_ref().filter(|_| spec.share.is_none()) else { continue };
        if succeeded.contains_key(name) {
            continue;
        }
        for (pool, asked) in spec.gpus.guarantees() {
            shares.entry((parent, pool)).or_default().push((name, asked));
        }
    }
    let mut faults = Faults::new();
    for ((parent, pool), children) in shares {
        divide(trial, parent, pool, &children, &mut faults);
    }
    faults
}

fn divide<'a>(trial: &Trial<'a>, parent: &'a str, pool: &str, children: &[(&'a str, u32)], faults: &mut Faults<'a>) {
    let Some(kept) = trial.chosen(parent).map(|spec| spec.gpus.guaranteed_in(pool)) else { return };
    let already = |child: &str, asked: u32| {
        let good = trial.last_good(child).filter(|good| good.parent.as_deref() == Some(parent));
        u64::from(good.map_or(0, |good| good.gpus.guaranteed_in(pool).min(asked)))
    };
    let mut held: u64 = children.iter().map(|&(child, asked)| already(child, asked)).sum();
    let lowered = trial.last_good(parent).is_some_and(|good| good.gpus.guaranteed_in(pool) > kept);
    if held > kept.into() && lowered && trial.is_hopeful(parent) {
        faults.insert(parent, Fault::BelowChildren { pool: pool.into(), kept, held });
        return;
    }
    for &(child, asked) in children.iter().filter(|(child, _)| trial.is_hopeful(child)) {
        held -= already(child, asked);
        let left = u64::from(kept).saturating_sub(held);
        if u64::from(asked) <= left {
            held += u64::from(asked);
        } else {
            held += already(child, asked);
            let (pool, parent) = (pool.into(), parent.into());
            faults.insert(child, Fault::AboveParent { pool, parent, asked, left });
        }
    }
}
