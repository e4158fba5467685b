//! One pass over a snapshot, in this order:
//!
//! 1. `open` takes over what the ledger has decided, and `units` groups the pods.
//! 2. `layouts` follows the nodes whose MIG layout is changing. `deadlines` evicts what has run out of
//!    time, and `police` what the agents have found at fault.
//! 3. `claims` serves the work that room is being freed for.
//! 4. `turns` serves the guarantees, and then lends what is left. After each of the two, `partition`
//!    finds layouts for the work that still waits.
//! 5. `report` writes the next ledger and its orders.

mod claims;
mod deadlines;
mod harm;
mod holdings;
mod holds;
mod layouts;
mod open;
mod partition;
mod place;
mod police;
mod reclaim;
mod report;
mod shelter;
mod turns;
mod units;
mod victims;

use std::collections::{BTreeMap, BTreeSet};

pub use self::harm::{Effect, Harm, harm};
pub use self::holdings::{Holding, Holdings, holdings};
use self::layouts::Layouts;
use self::open::Open;
use self::units::{Line, Run, Work};
use crate::state::Cluster;
use crate::{Plan, Snapshot, Time};

pub fn plan<'a>(snapshot: &Snapshot<'a>) -> Plan<'a> {
    let warnings = police::warnings(snapshot);
    let mut pass = Pass::new(snapshot, &warnings);
    pass.follow_layouts();
    pass.group();
    if pass.enforce_deadlines() {
        pass.group();
    }
    if pass.start_claims() {
        pass.record_releases(usize::MAX);
        pass.group();
    }
    pass.renew_claims();
    pass.serve_guarantees();
    pass.partition(false);
    pass.lend();
    pass.partition(true);
    pass.turn_back_idle_nodes();
    let warnings = warnings.iter().flat_map(|(&pod, all)| all.iter().map(move |&one| (snapshot.pods[pod], one)));
    Plan { warnings: warnings.collect(), ..pass.report(snapshot) }
}

struct Pass<'a> {
    cluster: Cluster<'a>,
    open: Open<'a>,
    now: Time,
    runs: Vec<Run>,
    /// By account.
    runs_of: BTreeMap<usize, Vec<usize>>,
    works: Vec<Work>,
    /// By account.
    lines: BTreeMap<usize, Line>,
    /// The work that starts, in order, and whether it passes the guarantee as a replacement.
    started: Vec<(usize, bool)>,
    /// The work that is seated only to hold room.
    holding: Vec<usize>,
    memo: Memo,
    layouts: Layouts,
    warnings: &'a police::Warnings<'a>,
    wake: Option<Time>,
}

/// What need not be worked out twice. Room only shrinks during the turns, so a failure stays one.
#[derive(Default)]
struct Memo {
    /// The shapes for which a pool has no room, whoever asks.
    no_room: BTreeSet<(usize, usize)>,
    /// Searches for victims that found none: the twins, the pools and the family.
    no_victims: BTreeSet<((usize, usize), Vec<usize>, usize)>,
    /// The runs that someone else's guarantee could evict, or that are leaving anyway.
    loose_runs: Option<Vec<usize>>,
    /// Searches for room to hold that are left in this phase.
    hold_searches: usize,
}

impl Memo {
    /// For when held room is let go.
    fn forget_failures(&mut self) {
        self.no_room.clear();
        self.no_victims.clear();
    }
}

impl<'a> Pass<'a> {
    fn new(snapshot: &'a Snapshot<'a>, warnings: &'a police::Warnings<'a>) -> Self {
        let mut cluster = Cluster::new(snapshot);
        let open = Open::take_over(&mut cluster);
        Self {
            cluster,
            open,
            now: snapshot.now,
            runs: Vec::new(),
            runs_of: BTreeMap::new(),
            works: Vec::new(),
            lines: BTreeMap::new(),
            started: Vec::new(),
            holding: Vec::new(),
            memo: Memo::default(),
            layouts: Layouts::default(),
            warnings,
            wake: None,
        }
    }

    /// Whether a time has come. If not, the queue is woken then.
    fn is_due(&mut self, time: Time) -> bool {
        if time > self.now {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }
}
