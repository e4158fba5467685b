//! What an account is guaranteed and holds in one pool.

use sublet_gpu::Gpus;

#[derive(Clone, Copy, Default)]
pub struct Balance {
    /// This is with the reservations in force, and with those that are about to start.
    pub guaranteed: Gpus,
    /// This is the same without the latter. People are told this, and billed by it.
    pub stated: Gpus,
    /// This is the guarantee without any reservation.
    pub standing: Gpus,
    /// The tenant's own reservations bring this part of `guaranteed`. It is kept for the account of its own pods.
    pub reserved: Gpus,
    /// The tenant's GPU-hours are spent, so its guarantee covers no more than is guaranteed already.
    pub(super) is_spent: bool,
    /// This is the guarantee, less its part of what the pool lacks.
    pub proportion: Gpus,
    pub used: Gpus,
    /// This part of `used` is guaranteed work.
    pub in_guarantee: Gpus,
    /// This part of `used` can never become borrowed.
    pub non_preemptible: Gpus,
    /// This part of `guaranteed` is never lent.
    pub(super) kept: Gpus,
    /// This is a guarantee in a pool that has since been dedicated to others. It covers only what still runs there.
    pub(super) lapsing: Gpus,
    /// This is the sum of `unlent` over the account's children.
    pub(super) unlent_below: Gpus,
}

impl Balance {
    /// How much running work is safe from reclaims.
    pub fn protected(&self) -> Gpus {
        self.guaranteed + self.lapsing
    }

    /// Work that was guaranteed before a reservation took this part of the guarantee keeps it.
    pub fn given(&self) -> Gpus {
        (self.standing + self.reserved).saturating_sub(self.guaranteed)
    }

    /// A reservation that is about to start brings this part of the guarantee.
    pub fn early(&self) -> Gpus {
        self.guaranteed.saturating_sub(self.stated)
    }

    pub fn is_reserved(&self) -> bool {
        self.reserved > Gpus::ZERO
    }

    /// How much of the guarantee counts when idle GPUs are shared out.
    pub fn claim(&self) -> Gpus {
        if self.is_spent { self.guaranteed.min(self.in_guarantee) } else { self.guaranteed }
    }

    /// How much running work is covered by number.
    pub fn covered(&self) -> Gpus {
        self.proportion.min(self.claim()) + self.lapsing
    }

    pub fn borrowed(&self) -> Gpus {
        self.used.saturating_sub(self.stated)
    }

    /// The idle GPUs that have to stay idle, for the account or its descendants.
    pub fn unlent(&self) -> Gpus {
        self.unlent_below.max(self.kept.saturating_sub(self.used))
    }
}
