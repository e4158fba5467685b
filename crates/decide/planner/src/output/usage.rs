//! What each tenant holds, borrows and lends.

use std::collections::BTreeMap;

use sublet_cluster::state::{Balance, ClusterState};
use sublet_cluster::views::shortage;
use sublet_cluster::{AccountId, PodId, PoolId, Snapshot};
use sublet_gpu::Gpus;

use crate::plan::{PoolUsage, Usage};

/// It leaves out what waits.
pub(crate) fn usage<'a>(
    snapshot: &'a Snapshot,
    state: &ClusterState,
    kept: &[(PodId, Gpus)],
) -> BTreeMap<&'a str, Usage> {
    let mut usages: BTreeMap<_, _> = snapshot.tenants.keys().map(|name| (name.as_str(), Usage::default())).collect();
    let lent = lent(state);
    for (id, account) in state.accounts.iter() {
        let Some((spec, usage)) = account.spec.as_ref().zip(usages.get_mut(account.tenant.as_str())) else { continue };
        let [stated, standing] = [|it: &Balance| it.stated, |it: &Balance| it.standing]
            .map(|part| account.pools.values().map(part).sum::<Gpus>().whole_cards());
        usage.guaranteed = spec.gpus.guaranteed_in_all().saturating_add(stated).saturating_sub(standing);
        usage.held = account.total;
        usage.borrowed = account.pools.values().map(|balance| balance.borrowed()).sum();
        usage.lent = account.pools.keys().filter_map(|&pool| lent.get(&(id, pool))).copied().sum();
        for (&pool, balance) in account.pools.iter().filter(|(_, it)| it.guaranteed + it.used > Gpus::ZERO) {
            usage.pools.push(PoolUsage {
                name: state.nodes.pools[pool].name.clone(),
                guaranteed: balance.stated.whole_cards(),
                held: balance.used,
                borrowed: balance.borrowed(),
                lent: lent.get(&(id, pool)).copied().unwrap_or_default(),
                largest_block: state.blocks.largest_block(state.accounts.of_own_pods(id), pool),
                shortage: shortage(state, id, pool),
                free: None,
            });
        }
        usage.over_limit = spec.gpus.limit.map_or(Gpus::ZERO, |limit| account.total.saturating_sub(Gpus::cards(limit)));
    }
    for &(stand_in, gpus) in kept {
        for tenant in state.account_of(stand_in).into_iter().flat_map(|account| state.accounts.lineage(account)) {
            if let Some(usage) = usages.get_mut(tenant) {
                usage.kept += gpus;
            }
        }
    }
    usages
}

/// Borrowers first take the GPUs that nobody is guaranteed. The rest is put down to the lenders, in proportion to what
/// each could lend.
fn lent(state: &ClusterState) -> BTreeMap<(AccountId, PoolId), Gpus> {
    let mut lent = BTreeMap::new();
    for (id, account) in state.accounts.iter().filter(|(_, account)| !account.children.is_empty()) {
        for (&pool, balance) in &account.pools {
            let children = || account.children.iter().map(|&child| state.accounts.balance(child, pool));
            let from_above = match id {
                AccountId::ROOT => {
                    state.nodes.pools[pool].capacity.saturating_sub(children().map(|it| it.guaranteed).sum())
                }
                _ => balance.borrowed(),
            };
            let passed_on = lent.get(&(id, pool)).copied().unwrap_or_default();
            let owed = (children().map(|it| it.borrowed()).sum::<Gpus>() + passed_on).saturating_sub(from_above);
            if owed == Gpus::ZERO {
                continue;
            }
            let lendable = || children().map(|it| it.guaranteed.saturating_sub(it.used + it.unlent()));
            let all = lendable().sum();
            for (&child, own) in account.children.iter().zip(lendable()) {
                lent.insert((child, pool), own.scaled(owed, all));
            }
        }
    }
    lent
}
