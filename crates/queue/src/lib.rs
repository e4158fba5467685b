//! Runs the planner whenever a pod, a node, a tenant or a pool changes, and carries out its plan.
//! Keeps nothing that it could not read again from the cluster. Only the leader runs this.

mod releases;
mod usage;
mod view;

use std::sync::Arc;

use kube::Client;
use sublet_api::Pools;
use sublet_planner::Snapshot;
use sublet_runtime::{Pulse, Watches};
use tokio::time::{Instant, timeout_at};

use crate::releases::Releases;
use crate::usage::Reporter;
use crate::view::View;

/// Never returns.
pub async fn run(client: Client, pulse: Pulse) {
    let watches = Watches::default();
    let mut view = View::open(&client, &watches).await;
    let mut releases = Releases::new(&client);
    let reporter = Reporter::start(&client, view.tenants.clone());
    loop {
        view.catch_up().await;
        pulse.beat();
        pass(&view, &mut releases, &reporter);
        releases.send().await;
        let wake = releases.next_retry().unwrap_or(Instant::now() + Pulse::INTERVAL);
        timeout_at(wake, watches.changed()).await.ok();
    }
}

fn pass(view: &View, releases: &mut Releases, reporter: &Reporter) {
    let (pods, nodes, tenants) = (view.pods.read(), view.nodes.read(), view.tenants.read());
    releases.forget_settled(&pods);
    let assumed: Vec<Arc<_>> = pods.iter().filter_map(|(key, pod)| releases.as_planned(key, pod)).collect();
    let pools = Pools::new(view.pools.read().values());
    let plan = sublet_planner::plan(&Snapshot {
        tenants: tenants.iter().map(|((_, name), tenant)| (name.as_str(), &tenant.spec)).collect(),
        pools: &pools,
        catalogue: view.nodes.catalogue(),
        nodes: nodes.values().collect(),
        pods: assumed.iter().map(Arc::as_ref).collect(),
    });
    reporter.report(&plan);
    releases.record(&plan.releases, &pods);
}
