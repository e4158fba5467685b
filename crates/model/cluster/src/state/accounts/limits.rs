//! Whether an account's guarantees, limits and caps have room for more.

use sublet_api::{Compute, WaitReason, Wall};
use sublet_gpu::{Gpus, Quantity};

use super::Accounts;
use crate::ids::{AccountId, NodeId, PoolId};
use crate::objects::Person;
use crate::state::{Allocation, Reach};

/// The right by which work starts. `credit` is what the pods hold that the work replaces, and it may pass the
/// guarantee by that much.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaMode {
    /// The work becomes guaranteed. With `mixes_classes`, real-time work and training may share a node for it.
    Guaranteed {
        reach: Reach,
        mixes_classes: bool,
        credit: Gpus,
    },
    /// The work borrows its place, but by number it is within the guarantee of its own account or of an ancestor's.
    Covered {
        account: AccountId,
        credit: Gpus,
    },
    Borrowing,
}

impl QuotaMode {
    pub const IN_BLOCKS: Self = Self::guaranteed(Reach::Blocks);

    pub const fn guaranteed(reach: Reach) -> Self {
        Self::Guaranteed { reach, mixes_classes: false, credit: Gpus::ZERO }
    }

    pub fn covered_by(account: AccountId) -> Self {
        Self::Covered { account, credit: Gpus::ZERO }
    }

    pub fn is_guaranteed(self) -> bool {
        matches!(self, Self::Guaranteed { .. })
    }

    pub fn credit(self) -> Gpus {
        match self {
            Self::Guaranteed { credit, .. } | Self::Covered { credit, .. } => credit,
            Self::Borrowing => Gpus::ZERO,
        }
    }
}

/// Why an allocation is not allowed.
pub struct Rejection {
    pub reason: WaitReason,
    /// This account has too little left. It is the root where no tenant's budget is the cause.
    pub account: AccountId,
    /// The account is short in this pool, or else in all.
    pub pool: Option<PoolId>,
}

impl From<WaitReason> for Rejection {
    fn from(reason: WaitReason) -> Self {
        Self { reason, account: AccountId::ROOT, pool: None }
    }
}

impl Accounts {
    pub(in crate::state) fn check_limits(
        &self,
        own: AccountId,
        person: Person,
        allocation: &Allocation,
        compute: [Quantity; 2],
    ) -> Result<(), Rejection> {
        let (pool, gpus) = (allocation.pool, allocation.gpus);
        // This comes first, since nothing is held for work that its person's cap stops.
        for (id, spec) in self.specs(own).filter(|&(id, _)| allocation.has_gpus() && self[id].enforces_gpus) {
            if let Some(limit) = spec.gpus.max_per_user.filter(|it| self[id].held_by(person) + gpus > Gpus::cards(*it))
            {
                let reason = WaitReason::UserCap { tenant: self[id].tenant.clone(), limit };
                return Err(Rejection { reason, account: id, pool: None });
            }
        }
        for (id, spec) in self.specs(own) {
            let account = &self[id];
            let reject = |pool, reason| Err(Rejection { reason, account: id, pool });
            let tenant = || account.tenant.clone();
            for (i, limit) in [spec.rules.quota.cpu, spec.rules.quota.memory].into_iter().enumerate() {
                if let Some(limit) = limit
                    && !compute[i].is_zero()
                    && account.compute[i] + compute[i] > limit
                    && spec.rules.enforces(Wall::Compute)
                {
                    return reject(
                        None,
                        WaitReason::Quota { tenant: tenant(), resource: Compute::RESOURCES[i], limit },
                    );
                }
            }
            if !allocation.has_gpus() || !account.enforces_gpus {
                continue;
            }
            if let Some(limit) = spec.gpus.limit.filter(|limit| account.total + gpus > Gpus::cards(*limit)) {
                return reject(None, WaitReason::GpuLimit { tenant: tenant(), limit });
            }
            let name = &self.pool_names[pool];
            if let Some(limit) = spec.gpus.pools.get(name).and_then(|budget| budget.limit)
                && self.balance(id, pool).used + gpus > Gpus::cards(limit)
            {
                return reject(Some(pool), WaitReason::PoolLimit { tenant: tenant(), pool: name.clone(), limit });
            }
        }
        Ok(())
    }

    /// The account whose guarantee has no room for this much more, if the mode needs that.
    pub fn lacks_guarantee(&self, own: AccountId, pool: PoolId, gpus: Gpus, mode: QuotaMode) -> Option<AccountId> {
        let (account, held, most) = match mode {
            QuotaMode::Guaranteed { .. } => {
                let balance = self.balance(own, pool);
                (own, balance.in_guarantee, balance.guaranteed)
            }
            QuotaMode::Covered { account, .. } => {
                let balance = self.balance(account, pool);
                (account, balance.used, balance.proportion)
            }
            QuotaMode::Borrowing => return None,
        };
        (gpus > Gpus::ZERO && held + gpus > most + mode.credit()).then_some(account)
    }

    /// Without a node, it checks that the scheduler may put this much on an empty one.
    pub(in crate::state) fn check_node_cap(
        &self,
        own: AccountId,
        node: Option<NodeId>,
        gpus: Gpus,
    ) -> Result<(), WaitReason> {
        for (id, spec) in self.specs(own) {
            let Some(limit) = spec.gpus.max_per_node.filter(|_| self[id].enforces_gpus) else { continue };
            let held = node.and_then(|node| self[id].by_node.get(&node).copied()).unwrap_or_default();
            if held + gpus > Gpus::cards(limit) {
                return Err(WaitReason::NodeCap { tenant: self[id].tenant.clone(), limit });
            }
        }
        Ok(())
    }
}
