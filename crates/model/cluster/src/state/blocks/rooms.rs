//! What guaranteed work takes up on one node.

use smallvec::SmallVec;
use sublet_gpu::{Gpus, Quantity};

use crate::ids::AccountId;
use crate::state::allocation::Charge;

/// GPUs in their smallest parts, and CPU and memory in thousandths.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Amount([u64; 3]);

impl Amount {
    pub(crate) fn new(gpus: Gpus, compute: [Quantity; 2]) -> Self {
        let [cpu, memory] = compute.map(|amount| amount.millis().try_into().unwrap_or(u64::MAX));
        Self([gpus.parts(), cpu, memory])
    }

    pub(super) fn gpus(self) -> Gpus {
        Gpus::from_parts(self.0[0])
    }

    fn with(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self([0, 1, 2].map(|part| combine(self.0[part], other.0[part])))
    }

    pub(super) fn plus(self, other: Self) -> Self {
        self.with(other, u64::saturating_add)
    }

    fn minus(self, other: Self) -> Self {
        self.with(other, u64::saturating_sub)
    }

    fn charged(self, other: Self, charge: Charge) -> Self {
        if charge == Charge::Add { self.plus(other) } else { self.minus(other) }
    }
}

/// One tenant's guaranteed work on a node, and the blocks that are tied there for it.
#[derive(Clone)]
pub(super) struct Room {
    pub(super) account: AccountId,
    pub(super) used: Amount,
    /// Each pod has recorded how many cards are tied. The room lasts as long as the pod with the most.
    ties: SmallVec<[u32; 8]>,
    /// This is what it keeps from other guarantees: its blocks, and whatever its pods take beyond those.
    pub(super) footprint: Amount,
}

#[derive(Clone, Default)]
pub(super) struct NodeRooms {
    /// No block can be tied to a node with 0, such as one that is down.
    pub(super) cards: u32,
    allocatable: Amount,
    /// Pods that are in no guarantee and cannot be evicted take this much.
    fixed: Amount,
    /// Each card brings this much with it.
    share: Amount,
    pub(super) rooms: SmallVec<[Room; 1]>,
    /// Blocks of this many cards in all can still be had from what is free or borrowed.
    pub(super) available: u32,
}

impl NodeRooms {
    pub(super) fn new(cards: u32, compute: [Quantity; 2]) -> Self {
        let mut this = Self { cards, allocatable: Amount::new(Gpus::cards(cards), compute), ..Self::default() };
        this.charge_fixed(Amount::default(), Charge::Add);
        this
    }

    pub(super) fn room(&self, account: AccountId) -> Option<&Room> {
        self.rooms.iter().find(|room| room.account == account)
    }

    pub(super) fn tied(&self, room: &Room) -> u32 {
        room.ties.iter().copied().max().unwrap_or(0).min(self.cards)
    }

    pub(super) fn footprint(&self, tied: u32, used: Amount) -> Amount {
        self.share.with(used, |share, used| used.max(share.saturating_mul(tied.into())))
    }

    /// The footprint of an account's room with one more pod, which ties so many cards.
    pub(super) fn footprint_with(&self, account: AccountId, amount: Amount, tied: u32) -> Amount {
        match self.room(account) {
            Some(room) => self.footprint(self.tied(room).max(tied), room.used.plus(amount)),
            None => self.footprint(tied, amount),
        }
    }

    /// The cards whose shares would hold an amount.
    pub(super) fn cards_for(&self, amount: Amount) -> u32 {
        let cards = amount.with(self.share, |amount, share| if share == 0 { 0 } else { amount.div_ceil(share) });
        cards.0.into_iter().max().unwrap_or(0).try_into().unwrap_or(u32::MAX)
    }

    /// The cards whose CPU or memory an account's room takes beyond those that it uses or has tied.
    pub(super) fn excess(&self, account: AccountId) -> Gpus {
        let Some(room) = self.room(account) else { return Gpus::ZERO };
        // `share` changes with other pods, and this has to be the same when it is taken off again.
        let cards =
            room.used.with(self.allocatable, |used, all| used.saturating_mul(self.cards.into()).div_ceil(all.max(1)));
        let most = cards.0.into_iter().max().unwrap_or(0).min(self.cards.into()) as u32;
        Gpus::cards(most.saturating_sub(room.footprint.gpus().cards_touched()))
    }

    pub(super) fn charge_fixed(&mut self, amount: Amount, charge: Charge) {
        self.fixed = self.fixed.charged(amount, charge);
        let Amount([_, cpu, memory]) = self.allocatable.minus(self.fixed);
        let cards = u64::from(self.cards.max(1));
        self.share = Amount([Gpus::cards(1).parts(), cpu / cards, memory / cards]);
        for position in 0..self.rooms.len() {
            let room = &self.rooms[position];
            self.rooms[position].footprint = self.footprint(self.tied(room), room.used);
        }
        self.available = self.cards_in(self.left_beside(None));
    }

    /// Returns the GPUs of the room's footprint, before and after.
    pub(super) fn charge(&mut self, account: AccountId, tied: u32, amount: Amount, charge: Charge) -> (Gpus, Gpus) {
        let position = self.rooms.iter().position(|room| room.account == account).unwrap_or_else(|| {
            let nothing = Amount::default();
            self.rooms.push(Room { account, used: nothing, ties: SmallVec::new(), footprint: nothing });
            self.rooms.len() - 1
        });
        let room = &mut self.rooms[position];
        room.used = room.used.charged(amount, charge);
        if charge == Charge::Add {
            room.ties.push(tied);
        } else if let Some(position) = room.ties.iter().position(|other| *other == tied) {
            room.ties.swap_remove(position);
        }
        let room = &self.rooms[position];
        let (before, after) = (room.footprint, self.footprint(self.tied(room), room.used));
        self.rooms[position].footprint = after;
        if self.rooms[position].ties.is_empty() {
            self.rooms.swap_remove(position);
        }
        if before != after {
            self.available = self.cards_in(self.left_beside(None));
        }
        (before.gpus(), after.gpus())
    }

    /// Whether more GPUs are tied and used than the node has, since some work has had to go into another's block.
    pub(super) fn is_overbooked(&self) -> bool {
        self.rooms.iter().map(|room| room.footprint.gpus()).sum::<Gpus>() + self.fixed.gpus() > self.allocatable.gpus()
    }

    /// Whether the rooms could not each have whole cards.
    pub(super) fn shares_a_card(&self) -> bool {
        self.rooms.iter().map(|room| room.footprint.gpus().cards_touched()).sum::<u32>() > self.cards
    }

    /// What would be available if an account's footprint grew. Returns `None` if it would reach into another's.
    pub(super) fn available_with(&self, account: AccountId, former: Amount, footprint: Amount) -> Option<u32> {
        let left = self.left_beside(Some(account));
        let fits = |part: usize| footprint.0[part] <= left.0[part].max(former.0[part]);
        (0..3).all(fits).then(|| self.cards_in(left.minus(footprint)))
    }

    /// What the rooms leave of the node, but for that of one account.
    fn left_beside(&self, account: Option<AccountId>) -> Amount {
        let others = self.rooms.iter().filter(|room| Some(room.account) != account);
        others.fold(self.allocatable.minus(self.fixed), |left, room| left.minus(room.footprint))
    }

    fn cards_in(&self, amount: Amount) -> u32 {
        let cards = amount.with(self.share, |amount, share| amount.checked_div(share).unwrap_or(u64::MAX));
        cards.0.into_iter().fold(self.cards.into(), u64::min) as u32
    }
}
