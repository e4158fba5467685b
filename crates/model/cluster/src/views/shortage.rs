//! Why a tenant cannot count on all of its own cluster.

use sublet_gpu::Gpus;

use crate::ids::{AccountId, PoolId};
use crate::state::ClusterState;

/// No message names another tenant, since members read them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error(
        "pool {pool} has {has} GPUs, which is {missing} fewer than are guaranteed there, so it can count on {proportion} of its {guaranteed}"
    )]
    PoolTooSmall { pool: String, has: Gpus, missing: u64, proportion: Gpus, guaranteed: Gpus },
    #[error(
        "no node in pool {pool} may be left for its block of {cards} GPUs, because of work that cannot be evicted: real-time work outside its blocks, pods of the platform, or work from before adoption, an upgrade, or a change of the guarantees or the nodes"
    )]
    BlockTaken { pool: String, cards: u32 },
    #[error(
        "its work waits within its guarantee, since pool {pool} never lets real-time work and training share a node"
    )]
    Separation { pool: String },
}

impl Shortage {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::PoolTooSmall { .. } => "bring the pool's nodes back, add some, or lower the guarantees",
            Self::BlockTaken { .. } => {
                "add a node, or restart that work so that it moves into its blocks; a required spread keeps it outside"
            }
            Self::Separation { .. } => "add a node, or remove mixRealTimeAndTraining from the pool",
        }
    }

    /// This is the reason of the Tenant's condition.
    pub fn code(&self) -> &'static str {
        match self {
            Self::PoolTooSmall { .. } => "PoolTooSmall",
            Self::BlockTaken { .. } => "BlockTaken",
            Self::Separation { .. } => "Separation",
        }
    }
}

/// A parent is asked about the blocks of its own pods. Only the queue knows of `Separation`.
pub fn shortage(state: &ClusterState, account: AccountId, pool: PoolId) -> Option<Shortage> {
    let (guaranteed, info) = (state.accounts.balance(account, pool).guaranteed, &state.nodes.pools[pool]);
    let missing = state.blocks.missing_cards(pool);
    if guaranteed == Gpus::ZERO {
        return None;
    }
    if missing > 0 {
        let proportion = state.accounts.balance(account, pool).proportion;
        return Some(Shortage::PoolTooSmall {
            pool: info.name.clone(),
            has: info.capacity,
            missing,
            proportion,
            guaranteed,
        });
    }
    let own = state.accounts.of_own_pods(account);
    Some(Shortage::BlockTaken { cards: state.blocks.block_at_risk(own, pool)?, pool: info.name.clone() })
}
