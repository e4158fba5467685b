//! Health that reflects progress: a process whose loop is stuck must be restarted, even though its
//! server still answers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::time::Instant;

use crate::metrics;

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

    /// `/healthz`, `/readyz` and `/metrics`.
    pub fn routes(&self) -> Router {
        let probe = |state: &'static str, roles: fn(&Self) -> Vec<&'static str>| {
            let health = self.clone();
            get(async move || match roles(&health).as_slice() {
                [] => (StatusCode::OK, "ok\n".to_owned()),
                roles => (StatusCode::SERVICE_UNAVAILABLE, format!("{state}: {}\n", roles.join(", "))),
            })
        };
        Router::new()
            .route("/metrics", get(async || ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render())))
            .route("/healthz", probe("stalled", Self::stalled))
            .route("/readyz", probe("starting", Self::starting))
    }

    fn starting(&self) -> Vec<&'static str> {
        self.roles(|beat| beat.is_none())
    }

    fn stalled(&self) -> Vec<&'static str> {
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

    /// For work that is done, and will not beat again.
    pub fn end(self) {
        self.health.beats().remove(self.role);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_is_starting_then_healthy_then_stalled() {
        let health = Health::default();
        let pulse = health.register("queue");
        assert_eq!((health.starting(), health.stalled()), (vec!["queue"], vec![]));
        pulse.beat();
        assert_eq!((health.starting(), health.stalled()), (vec![], vec![]));
        health.beats().insert("queue", Some(Instant::now() - STALL * 2));
        assert_eq!(health.stalled(), ["queue"]);
    }
}
