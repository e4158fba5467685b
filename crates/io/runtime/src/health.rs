//! Health that reflects progress. A process whose loop has stopped must be restarted, even though its server still
//! answers. One that runs but cannot do its work says why, and a restart would not help it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::time::Instant;

use crate::metrics::{self, Gauges};
use crate::{Problem, Watches};

const STALL: Duration = Duration::from_secs(120);

static STUCK: Gauges<2> = Gauges::new(
    "sublet_stuck",
    ["role", "cause"],
    "1 while something keeps a role from its work. /healthz has the fix.",
);

#[derive(Default)]
struct Role {
    /// `None` while it starts.
    beat: Option<Instant>,
    watches: Vec<Watches>,
    /// By the part of the role that has reported them.
    problems: BTreeMap<&'static str, Vec<Problem>>,
}

impl Role {
    fn has_stalled(&self) -> bool {
        self.beat.is_some_and(|beat| beat.elapsed() > STALL)
    }

    fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<_> = self.problems.values().flatten().cloned().collect();
        problems.extend(self.watches.iter().find_map(Watches::problem));
        if self.has_stalled() {
            problems.push(Problem::new("Stalled", "it has made no progress for two minutes", "restart it"));
        }
        problems
    }
}

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<BTreeMap<&'static str, Role>>>);

impl Health {
    /// The process is not ready until the role's first beat.
    pub fn register(&self, role: &'static str) -> Heartbeat {
        self.roles().insert(role, Role::default());
        Heartbeat { health: self.clone(), role }
    }

    /// `/healthz`, `/livez`, `/readyz` and `/metrics`.
    pub fn routes(&self) -> Router {
        let probe = |failures: fn(&Self) -> Vec<String>| {
            let health = self.clone();
            get(async move || match failures(&health).as_slice() {
                [] => (StatusCode::OK, "ok\n".to_owned()),
                lines => (StatusCode::SERVICE_UNAVAILABLE, lines.join("\n") + "\n"),
            })
        };
        let health = self.clone();
        let metrics = get(async move || {
            let problems = health.problems();
            STUCK.replace(problems.iter().map(|(role, problem)| ([*role, &problem.code], 1.0)));
            ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render())
        });
        Router::new()
            .route("/metrics", metrics)
            .route("/healthz", probe(Self::stuck))
            .route("/livez", probe(Self::stalled))
            .route("/readyz", probe(Self::starting))
    }

    fn starting(&self) -> Vec<String> {
        self.those_that_are("starting", |role| role.beat.is_none())
    }

    fn stalled(&self) -> Vec<String> {
        self.those_that_are("stalled", Role::has_stalled)
    }

    fn stuck(&self) -> Vec<String> {
        self.problems().iter().map(|(role, problem)| format!("{role}: {problem}")).collect()
    }

    fn those_that_are(&self, state: &str, matches: impl Fn(&Role) -> bool) -> Vec<String> {
        self.roles().iter().filter(|(_, role)| matches(role)).map(|(name, _)| format!("{state}: {name}")).collect()
    }

    fn problems(&self) -> Vec<(&'static str, Problem)> {
        let mut all = Vec::new();
        for (&name, role) in self.roles().iter() {
            all.extend(role.problems().into_iter().map(|problem| (name, problem)));
        }
        all
    }

    fn roles(&self) -> MutexGuard<'_, BTreeMap<&'static str, Role>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone)]
pub struct Heartbeat {
    health: Health,
    role: &'static str,
}

impl Heartbeat {
    /// How long an idle loop may sleep between beats.
    pub const INTERVAL: Duration = Duration::from_secs(30);

    pub fn beat(&self) {
        self.health.roles().entry(self.role).or_default().beat = Some(Instant::now());
    }

    /// Watches whose staleness makes the role unhealthy.
    pub fn watches(&self) -> Watches {
        let watches = Watches::default();
        self.health.roles().entry(self.role).or_default().watches.push(watches.clone());
        watches
    }

    /// Replaces what one part of the role has reported before.
    pub fn report(&self, part: &'static str, problems: impl IntoIterator<Item = Problem>) {
        let problems: Vec<_> = problems.into_iter().collect();
        let before = self.health.roles().entry(self.role).or_default().problems.insert(part, problems.clone());
        for problem in problems.iter().filter(|problem| !before.iter().flatten().any(|old| old == *problem)) {
            tracing::error!(role = self.role, code = problem.code, fix = problem.fix, "stuck: {}", problem.cause);
        }
    }

    pub(crate) fn problems(&self) -> Vec<Problem> {
        self.health.roles().get(self.role).map(Role::problems).unwrap_or_default()
    }

    /// For work that is done, and will not beat again.
    pub fn end(self) {
        self.health.roles().remove(self.role);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_is_starting_then_healthy_then_stalled() {
        let health = Health::default();
        let heartbeat = health.register("queue");
        assert_eq!((health.starting(), health.stalled()), (vec!["starting: queue".to_owned()], vec![]));
        heartbeat.beat();
        assert_eq!((health.starting(), health.stalled(), health.stuck()), (vec![], vec![], vec![]));
        health.roles().get_mut("queue").unwrap().beat = Some(Instant::now() - STALL * 2);
        assert_eq!(health.stalled(), ["stalled: queue"]);
        assert_eq!(health.stuck(), ["queue: it has made no progress for two minutes [Stalled]. Fix: restart it."]);
    }

    #[test]
    fn a_problem_fails_health_and_asks_for_no_restart() {
        let health = Health::default();
        let heartbeat = health.register("queue");
        heartbeat.beat();
        heartbeat.report("ledger", [Problem::new("LedgerUnreadable", "it is odd", "delete it")]);
        assert_eq!(health.stuck(), ["queue: it is odd [LedgerUnreadable]. Fix: delete it."]);
        assert!(health.stalled().is_empty());
        heartbeat.report("ledger", None);
        assert!(health.stuck().is_empty());
    }
}
