//! Health that reflects progress: a process whose loop is stuck must be restarted, even though its
//! server still answers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

const STALL: Duration = Duration::from_secs(120);

/// Each role's last beat. `None` while the role starts.
type Beats = BTreeMap<&'static str, Option<Instant>>;

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<Beats>>);

impl Health {
    /// The process is not ready until the role's first beat.
    pub fn register(&self, role: &'static str) -> Pulse {
        self.beats().insert(role, None);
        Pulse { health: self.clone(), role }
    }

    pub fn starting(&self) -> Vec<&'static str> {
        self.roles(|beat| beat.is_none())
    }

    pub fn stalled(&self) -> Vec<&'static str> {
        self.roles(|beat| beat.is_some_and(|beat| beat.elapsed() > STALL))
    }

    fn roles(&self, matches: impl Fn(Option<Instant>) -> bool) -> Vec<&'static str> {
        self.beats().iter().filter(|(_, beat)| matches(**beat)).map(|(role, _)| *role).collect()
    }

    fn beats(&self) -> MutexGuard<'_, Beats> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Pulse {
    health: Health,
    role: &'static str,
}

impl Pulse {
    /// How long an idle loop may sleep between beats.
    pub const INTERVAL: Duration = Duration::from_secs(30);

    pub fn beat(&self) {
        self.health.beats().insert(self.role, Some(Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_role_is_starting_then_healthy_then_stalled() {
        let health = Health::default();
        let pulse = health.register("queue");
        assert_eq!((health.starting(), health.stalled()), (vec!["queue"], vec![]));
        pulse.beat();
        assert_eq!((health.starting(), health.stalled()), (vec![], vec![]));
        tokio::time::advance(STALL * 2).await;
        assert_eq!(health.stalled(), ["queue"]);
    }
}
