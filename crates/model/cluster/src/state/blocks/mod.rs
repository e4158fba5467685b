//! Each tenant's own cluster. A guarantee is cut into blocks, each of which lies within one node. A block is tied to a
//! node only while it holds guaranteed work. Work is guaranteed only where, with it in place, all untied blocks can
//! still be had from what is free or borrowed.
//!
//! Nothing is stored but one number on each pod: the cards that its tenant has tied to its node. The untied blocks are
//! what is left of the guarantee, cut anew. So work that lies outside its blocks just splits one of them.

mod rooms;
mod sizes;

use std::collections::BTreeSet;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use sublet_api::Compute;
use sublet_gpu::{Gpus, blocks_of};
use typed_index_collections::TiVec;

pub(super) use self::rooms::Amount;
use self::rooms::NodeRooms;
use self::sizes::Sizes;
use super::accounts::{Accounts, Balance};
use super::allocation::Charge;
use super::nodes::Nodes;
use crate::ids::{AccountId, NodeId, PoolId};
use crate::objects::{Capacity, Node};

/// No machine has this many cards. A pool with a node that claims to has no blocks.
const MAX_CARDS: u32 = 128;

/// Where guaranteed work may lie. Each allows what the one before it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reach {
    /// In its tenant's blocks.
    Blocks,
    /// Outside them too, if no other tenant loses a block by it.
    Spare,
    Anywhere,
}

#[derive(Clone, Default)]
struct PoolBlocks {
    /// This is 0 in a pool that has no blocks, where a guarantee is only a number.
    largest: u32,
    /// The nodes are counted by their available cards.
    nodes: Sizes,
    untied: Sizes,
    /// The pool has this many cards fewer than are guaranteed.
    missing: u64,
    /// These accounts have a part of their guarantee by a reservation.
    reserving: Vec<AccountId>,
}

#[derive(Clone, Default)]
struct TenantBlocks {
    guaranteed: Gpus,
    /// Reservations bring this part of it.
    reserved: Gpus,
    /// This is the sum of its rooms' footprints.
    taken: Gpus,
    /// Its work takes the CPU or memory of so many more cards than it has. In a pool with a reservation
    /// that counts against its untied blocks, since it would otherwise claim that room a second time from the reservation.
    excess: Gpus,
    /// It has a room on each of these nodes that is not full, or that could grow.
    open: BTreeSet<NodeId>,
}

impl TenantBlocks {
    fn untied(&self) -> u32 {
        self.guaranteed.saturating_sub(self.taken + self.excess).whole_cards()
    }

    /// What is left of the guarantee that it has without its reservations.
    fn untied_of_its_own(&self) -> u32 {
        self.guaranteed.saturating_sub(self.reserved + self.taken + self.excess).whole_cards()
    }
}

#[derive(Clone)]
pub struct Blocks {
    nodes: TiVec<NodeId, (PoolId, NodeRooms)>,
    pools: TiVec<PoolId, PoolBlocks>,
    tenants: HashMap<(AccountId, PoolId), TenantBlocks>,
}

impl Blocks {
    pub(super) fn new(nodes: &Nodes, accounts: &Accounts, is_usable: impl Fn(&Node) -> bool) -> Self {
        let mut this = Self { nodes: TiVec::new(), pools: TiVec::new(), tenants: HashMap::new() };
        for info in nodes.ids().map(|id| &nodes[id]) {
            let cards = if is_usable(&info.node) { info.node.inventory.total().cards_touched() } else { 0 };
            let compute = Compute::RESOURCES.map(|name| info.node.allocatable.get(name).copied().unwrap_or_default());
            this.nodes.push((info.pool, NodeRooms::new(cards, compute)));
        }
        let mut guarantees: TiVec<PoolId, Vec<u32>> = vec![Vec::new(); nodes.pools.len()].into();
        let mut reserving = Vec::new();
        for (id, account) in accounts.iter().filter(|(_, account)| account.children.is_empty()) {
            for (&pool, balance) in account.pools.iter().filter(|(_, balance)| balance.guaranteed > Gpus::ZERO) {
                guarantees[pool].push(balance.guaranteed.whole_cards());
                let Balance { guaranteed, reserved, .. } = *balance;
                this.tenants.insert((id, pool), TenantBlocks { guaranteed, reserved, ..Default::default() });
                if balance.is_reserved() {
                    reserving.push((id, pool));
                }
            }
        }
        for (pool, guarantees) in nodes.pools.iter().zip(guarantees) {
            let cards: Vec<_> = pool.nodes.iter().map(|&node| this.nodes[node].1.cards).collect();
            this.pools.push(if pool.can_grow { PoolBlocks::default() } else { PoolBlocks::new(&cards, &guarantees) });
        }
        for (id, pool) in reserving {
            this.pools[pool].reserving.push(id);
        }
        this
    }

    /// Whether a guarantee in the pool is more than a number.
    pub fn are_kept_in(&self, pool: PoolId) -> bool {
        self.pools[pool].largest > 0
    }

    /// The cards by which a pool is smaller than its guarantees.
    pub fn missing_cards(&self, pool: PoolId) -> u64 {
        self.pools[pool].missing
    }

    /// The cards of the untied blocks that cannot be had now.
    pub fn shortfall(&self, pool: PoolId) -> u64 {
        self.pools[pool].left_over().cards()
    }

    /// The largest of an account's untied blocks of a size that the pool has too few of.
    pub fn block_at_risk(&self, account: AccountId, pool: PoolId) -> Option<u32> {
        let tenant = self.tenants.get(&(account, pool)).filter(|_| self.are_kept_in(pool))?;
        let left_over = self.pools[pool].left_over();
        blocks_of(tenant.untied(), self.pools[pool].largest).map(|(size, _)| size).rfind(|size| left_over.has(*size))
    }

    /// The cards by which the blocks of a pool are short, if an account's reservation may be the one to lack them. That is
    /// also so where it would have to leave its blocks to a standing guarantee.
    pub fn missing_for_reservation(&self, account: AccountId, pool: PoolId) -> Option<u64> {
        let tenant = self.tenants.get(&(account, pool)).filter(|_| self.are_kept_in(pool))?;
        let (PoolBlocks { untied, nodes, largest, .. }, shortfall) = (&self.pools[pool], self.shortfall(pool));
        let mut others = untied.clone();
        others.recut(tenant.untied(), 0, *largest);
        if self.block_at_risk(account, pool).is_some() || others.left_over(nodes.clone()).cards() < shortfall {
            return Some(shortfall);
        }
        // The rest of a card that it uses in part is in no untied block, and others' slices may lie there.
        let is_shared =
            |node: &NodeId| self.free_rest(account, *node) > Gpus::ZERO && self.nodes[*node].1.shares_a_card();
        tenant.open.iter().any(is_shared).then_some(1)
    }

    /// All of an account's blocks as pairs of a size and a count, with the smallest first.
    pub fn of(&self, account: AccountId, pool: PoolId) -> impl Iterator<Item = (u32, u32)> {
        let tenant = self.tenants.get(&(account, pool)).filter(|_| self.are_kept_in(pool));
        tenant.into_iter().flat_map(move |tenant| blocks_of(tenant.guaranteed.whole_cards(), self.pools[pool].largest))
    }

    /// No pod that is larger than this is promised anything. Returns `None` where there are no blocks.
    pub fn largest_block(&self, account: AccountId, pool: PoolId) -> Option<u32> {
        self.of(account, pool).map(|(size, _)| size).last()
    }

    /// Whether an account keeps more from others than it is guaranteed.
    pub fn is_overdrawn(&self, account: AccountId, pool: PoolId) -> bool {
        self.tenants.get(&(account, pool)).is_some_and(|tenant| tenant.taken > tenant.guaranteed)
    }

    /// The nodes on which work that cannot be evicted has taken the free rest of an account's blocks.
    pub fn spoilt_rooms(&self, account: AccountId, pool: PoolId) -> impl Iterator<Item = NodeId> {
        self.open_rooms(account, pool).filter(|&node| self.nodes[node].1.is_overbooked())
    }

    /// The nodes on which an account has a room that is not full, or that could grow.
    pub fn open_rooms(&self, account: AccountId, pool: PoolId) -> impl Iterator<Item = NodeId> {
        self.tenants.get(&(account, pool)).into_iter().flat_map(|tenant| tenant.open.iter().copied())
    }

    /// If this is false, an account's blocks do not hold so many more pods of this size, wherever they are tied.
    pub fn may_hold(&self, account: AccountId, pool: PoolId, each: Gpus, pods: u64) -> bool {
        let Some(tenant) = self.tenants.get(&(account, pool)).filter(|_| self.are_kept_in(pool)) else { return true };
        let places = |node: &NodeId| self.free_rest(account, *node).holds(each);
        tenant.untied() > 0 || tenant.open.iter().map(places).sum::<u64>() >= pods
    }

    /// The GPUs that an account's blocks on a node have left. A card that it uses in part counts as its own.
    fn free_rest(&self, account: AccountId, node: NodeId) -> Gpus {
        let Some(room) = self.nodes[node].1.room(account) else { return Gpus::ZERO };
        Gpus::cards(room.footprint.gpus().cards_touched()).saturating_sub(room.used.gpus())
    }

    pub fn has_a_room(&self, account: AccountId, node: NodeId) -> bool {
        self.nodes[node].1.room(account).is_some()
    }

    /// The cards that an account holds or has tied on a node.
    pub fn cards_held(&self, account: AccountId, node: NodeId) -> u32 {
        self.nodes[node].1.room(account).map_or(0, |room| room.footprint.gpus().cards_touched())
    }

    /// The cards of a node that no guaranteed work has, and that are not tied.
    pub fn available(&self, node: NodeId) -> u32 {
        self.nodes[node].1.available
    }

    /// The cards that an account has to tie to a node, in all, for one more guaranteed pod there. Returns `None` if the
    /// pod cannot be guaranteed there. It does not matter whether the room is free or borrowed. Its shares and slices
    /// lie on `touched` cards, where that is known.
    pub(super) fn tie_for(
        &self,
        account: AccountId,
        node: NodeId,
        amount: Amount,
        touched: u32,
        reach: Reach,
    ) -> Option<u32> {
        let (pool, rooms) = &self.nodes[node];
        let (largest, room) = (self.pools[*pool].largest, rooms.room(account));
        let (tied, used) = room.map_or((0, amount), |room| (rooms.tied(room), room.used.plus(amount)));
        if largest == 0 || reach == Reach::Anywhere {
            return Some(tied);
        }
        let tenant = self.tenants.get(&(account, *pool))?;
        let is_safe = |tied: &u32| self.is_safe(account, tenant, node, rooms.footprint(*tied, used));
        if reach == Reach::Spare {
            return Some(tied).filter(is_safe);
        }
        // A block that also has the pod's CPU and memory is tried first, as on a cluster of one's own.
        let (held, untied) = (self.cards_held(account, node), blocks_of(tenant.untied(), largest));
        let with_one_more = || [held].into_iter().chain(untied.clone().map(move |(size, _)| held + size));
        let (for_all, for_gpus) = (rooms.cards_for(used).max(touched), used.gpus().cards_touched().max(touched));
        let roomy = with_one_more().filter(|cards| *cards >= for_all);
        let tight = with_one_more().filter(|cards| (for_gpus..for_all).contains(cards));
        let joined = joined(untied.clone(), for_gpus.saturating_sub(held)).map(|more| held + more);
        // Where its work has outgrown a block, it may give that back for a larger one.
        let has_outgrown = (1..for_all).contains(&held);
        let larger = untied.clone().map(|(size, _)| size).filter(|size| has_outgrown && *size >= for_all);
        roomy.chain(tight).chain(joined).chain(larger).filter(|cards| *cards <= rooms.cards).find(is_safe)
    }

    pub(super) fn has_cards(&self, node: NodeId) -> bool {
        self.nodes[node].1.cards > 0
    }

    /// Whether one more guaranteed pod is safe on a node, if it ties so many cards.
    pub(super) fn allows(&self, account: AccountId, node: NodeId, amount: Amount, tied: u32) -> bool {
        let (pool, rooms) = &self.nodes[node];
        let is_safe = |tenant| self.is_safe(account, tenant, node, rooms.footprint_with(account, amount, tied));
        !self.are_kept_in(*pool) || self.tenants.get(&(account, *pool)).is_some_and(is_safe)
    }

    /// Whether an account's room on a node can have this footprint, with no more blocks going short than do now.
    fn is_safe(&self, account: AccountId, tenant: &TenantBlocks, node: NodeId, footprint: Amount) -> bool {
        let (pool, rooms) = &self.nodes[node];
        let former = rooms.room(account).map(|room| room.footprint).unwrap_or_default();
        if footprint == former {
            return true;
        }
        let Some(available) = rooms.available_with(account, former, footprint) else { return false };
        let taken = (tenant.taken + footprint.gpus()).saturating_sub(former.gpus());
        let (pool_id, pool) = (*pool, &self.pools[*pool]);
        let (mut nodes, mut untied) = (pool.nodes.clone(), pool.untied.clone());
        nodes.resize(rooms.available, available);
        untied.recut(
            tenant.untied(),
            tenant.guaranteed.saturating_sub(taken + tenant.excess).whole_cards(),
            pool.largest,
        );
        let shortfall = untied.left_over(nodes).cards();
        if shortfall == 0 || shortfall > pool.left_over().cards() {
            return shortfall == 0;
        }
        let needs_a_reservation = tenant.reserved > Gpus::ZERO && taken + tenant.reserved > tenant.guaranteed;
        !needs_a_reservation || self.spares_standing_guarantees(account, pool_id, rooms.available, available)
    }

    pub(super) fn is_reserved_by_another(&self, account: AccountId, pool: PoolId) -> bool {
        self.pools[pool].reserving.iter().any(|&other| other != account)
    }

    /// Whether the other tenants' blocks, without those of reservations, are no shorter if a node's available cards fall.
    /// Where there are too few blocks, it is the reservation that has to go without.
    fn spares_standing_guarantees(&self, account: AccountId, id: PoolId, from: u32, to: u32) -> bool {
        let pool = &self.pools[id];
        let (mut standing, mut nodes) = (pool.untied.clone(), pool.nodes.clone());
        for &other in &pool.reserving {
            let tenant = &self.tenants[&(other, id)];
            standing.recut(
                tenant.untied(),
                if other == account { 0 } else { tenant.untied_of_its_own() },
                pool.largest,
            );
        }
        nodes.resize(from, to);
        standing.clone().left_over(nodes).cards() <= standing.left_over(pool.nodes.clone()).cards()
    }

    pub(super) fn charge(
        &mut self,
        account: Option<AccountId>,
        node: NodeId,
        capacity: Capacity,
        amount: Amount,
        charge: Charge,
    ) {
        let (pool_id, rooms) = &mut self.nodes[node];
        let (pool, was_available) = (&mut self.pools[*pool_id], rooms.available);
        match (capacity, account) {
            _ if pool.largest == 0 => return,
            (Capacity::Borrowed, _) => return,
            (Capacity::Guaranteed(tied), Some(account)) => {
                let tenant = self.tenants.entry((account, *pool_id)).or_default();
                let was_untied = tenant.untied();
                if !pool.reserving.is_empty() {
                    tenant.excess = tenant.excess.saturating_sub(rooms.excess(account));
                }
                let (before, after) = rooms.charge(account, tied, amount, charge);
                if !pool.reserving.is_empty() {
                    tenant.excess += rooms.excess(account);
                }
                tenant.taken = (tenant.taken + after).saturating_sub(before);
                pool.untied.recut(was_untied, tenant.untied(), pool.largest);
                if after == Gpus::ZERO {
                    tenant.open.remove(&node);
                }
            }
            _ => rooms.charge_fixed(amount, charge),
        }
        pool.nodes.resize(was_available, rooms.available);
        for room in &rooms.rooms {
            let Some(tenant) = self.tenants.get_mut(&(room.account, *pool_id)) else { continue };
            if rooms.available > 0 || room.used.gpus() < Gpus::cards(room.footprint.gpus().cards_touched()) {
                tenant.open.insert(node);
            } else {
                tenant.open.remove(&node);
            }
        }
    }
}

/// The cards of several blocks that hold a pod together, where none of them does alone.
fn joined(blocks: impl DoubleEndedIterator<Item = (u32, u32)> + Clone, needed: u32) -> Option<u32> {
    let mut sum = 0;
    for (size, count) in blocks.clone().rev() {
        for _ in 0..count.min(MAX_CARDS) {
            // The last to be added is the smallest that is enough.
            let smaller = blocks.clone().map(|(size, _)| size).take_while(|other| *other < size);
            if let Some(last) = smaller.chain([size]).find(|last| sum + last >= needed) {
                return (sum > 0).then_some(sum + last);
            }
            sum += size;
        }
    }
    None
}

impl PoolBlocks {
    /// The blocks are the largest that all tenants can have. In a pool that is too small, they are the largest that
    /// leave no more guarantees short than single cards would.
    fn new(cards: &[u32], guarantees: &[u32]) -> Self {
        let total = |all: &[u32]| all.iter().copied().map(u64::from).sum::<u64>();
        let missing = total(guarantees).saturating_sub(total(cards));
        let most = cards.iter().copied().max().unwrap_or(0);
        if most == 0 || most > MAX_CARDS {
            return Self { missing, ..Self::default() };
        }
        let mut nodes = Sizes::up_to(most);
        for &size in cards {
            nodes.add(size);
        }
        let cut_at = |largest: u32| {
            let mut untied = Sizes::up_to(most);
            for &guaranteed in guarantees {
                untied.recut(0, guaranteed, largest);
            }
            Self { largest, nodes: nodes.clone(), untied, missing, reserving: Vec::new() }
        };
        let sizes = (2..=most).rev().filter(|size| nodes.has(*size) || size.is_power_of_two());
        sizes.map(cut_at).find(|pool| pool.left_over().cards() <= missing).unwrap_or_else(|| cut_at(1))
    }

    fn left_over(&self) -> Sizes {
        self.untied.clone().left_over(self.nodes.clone())
    }
}
