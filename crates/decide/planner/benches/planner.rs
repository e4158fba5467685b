//! A whole pass of the queue, from gathering the snapshot to the plan, on a large cluster and on a tenth of it.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use serde_json::json;
use sublet_api::TenantSpec;
use sublet_cluster::{
    Calendar, Job, Lister, Listers, Named, Node, Pin, Pod, PodReader, PodState, Reservation, Snapshot, Start, Time,
    Window,
};
use sublet_planner::{Ledger, Order, RunTimes, estimate_waiting, plan};

const RUNS: usize = 9;

struct World {
    now: Time,
    tenants: BTreeMap<String, Arc<TenantSpec>>,
    nodes: Vec<Arc<Node>>,
    /// As the queue has them: each where it was made, and listed by namespace and name.
    pods: BTreeMap<(String, String), Arc<Pod>>,
    jobs: BTreeMap<(String, String), Arc<Named<Job>>>,
    calendar: Calendar,
    ledger: Ledger,
    reader: PodReader,
    rng: fastrand::Rng,
}

fn main() {
    let (small, large) = (measure(500), measure(5000));
    let cases = [
        "an empty cluster, with all to place",
        "a full one, where a pod has ended",
        "a full one, where an owner reclaims",
        "the same with ten reservations and a window to come",
        "one round of estimates there, where all work has a limit",
    ];
    for (case, (small, large)) in cases.iter().zip(small.into_iter().zip(large)) {
        println!("{case}: {large:.1} ms; at a tenth of the size {small:.1} ms, {:.2} of that", small / large);
    }
}

/// For each node there is a fifth of a tenant, and there are ten waiting pods.
fn measure(nodes: usize) -> [f64; 5] {
    let mut world = World::new(nodes);
    world.fill_lines(nodes * 10);
    let from_empty = world.time();
    // Long enough for all work to pass its minimum run time, and for room to be held for the old work.
    for _ in 0..3 {
        world.step();
        world.fill_lines(nodes * 10);
        world.now = world.now.after(700);
    }
    world.step();
    let (key, ended) = world.pods.extract_if(.., |_, pod| !pod.waits() && pod.membership.is_none()).next().unwrap();
    let after_an_end = world.time();
    world.pods.insert(key, ended);
    world.submit("t0", 8, 2, "training");
    let with_a_reclaim = world.time();
    world.fill_calendar();
    let (with_a_calendar, of_estimates) = (world.time(), world.time_estimates());
    assert!(world.step() > 0, "the idle owner reclaimed nothing");
    [from_empty, after_an_end, with_a_reclaim, with_a_calendar, of_estimates]
}

impl World {
    /// Tenants are in families of ten, and are guaranteed 80% of the GPUs.
    fn new(nodes: usize) -> Self {
        let tenant = |index: usize| {
            let mut spec = match index % 10 {
                9 => json!({"gpus": {"guaranteed": 320}}),
                _ => {
                    json!({"parent": format!("t{}", index / 10 * 10 + 9), "gpus": {"guaranteed": 32, "weight": 1 + index % 3}})
                }
            };
            spec["namespaces"] = json!([format!("tenant-t{index}")]);
            (format!("t{index}"), Arc::new(serde_json::from_value(spec).unwrap()))
        };
        let node = |index| {
            let metadata =
                json!({"name": format!("n{index}"), "labels": {"kubernetes.io/hostname": format!("n{index}")}});
            let room = json!({"cpu": 96, "memory": "768Gi", "pods": 110, "nvidia.com/gpu": 8});
            Node::from_object(&json!({"metadata": metadata, "status": {"allocatable": room}}), &Default::default())
        };
        Self {
            now: Time(0),
            tenants: (0..nodes / 5).map(tenant).collect(),
            nodes: (0..nodes).map(node).map(Arc::new).collect(),
            pods: BTreeMap::new(),
            jobs: BTreeMap::new(),
            calendar: Calendar::default(),
            ledger: Ledger::default(),
            reader: PodReader::default(),
            rng: fastrand::Rng::with_seed(1),
        }
    }

    /// There are 30 kinds of Jobs with one pod, and a gang of four for every 20 of them. Tenant `t0` stays idle.
    fn fill_lines(&mut self, waiting: usize) {
        let running = self.pods.values().filter(|pod| !pod.waits()).count();
        while self.pods.len() < running + waiting {
            let tenant = format!("t{}", self.rng.usize(1..self.tenants.len()));
            let (gpus, class) =
                ([1, 1, 1, 2, 3, 4, 8][self.rng.usize(..7)], ["training", "batch-inference"][self.rng.usize(..2)]);
            let size = if self.rng.usize(..21) == 0 { 4 } else { 1 };
            self.submit(&tenant, gpus, size, class);
        }
    }

    fn submit(&mut self, tenant: &str, gpus: u32, size: u32, class: &str) {
        let id = self.rng.u64(..).to_string();
        let cpus = gpus * [4, 8, 12][self.rng.usize(..3)];
        let namespace = format!("tenant-{tenant}");
        let gang =
            (size > 1).then(|| json!({"gang": id, "stage": 0, "size": size, "role": "", "roleSize": size}).to_string());
        let job = json!({"metadata": {"namespace": namespace, "name": id, "uid": id}, "spec": {"parallelism": size}});
        self.jobs.insert((namespace.clone(), id.clone()), Named::after(&job, Job::from_object(&job).unwrap()));
        for name in (0..size).map(|member| format!("p{id}-{member}")) {
            let limits = json!({"nvidia.com/gpu": gpus, "cpu": cpus, "memory": format!("{}Gi", gpus * 64)});
            let pod = json!({
                "metadata": {
                    "namespace": namespace, "name": name, "uid": name,
                    "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": id, "uid": id, "controller": true}],
                    "creationTimestamp": self.now.to_string(), "annotations": {"sublet.dev/member-of": gang},
                },
                "spec": {
                    "priorityClassName": format!("sublet-{class}"),
                    "schedulingGates": [{"name": "sublet.dev/queue"}],
                    "containers": [{"resources": {"limits": limits}}],
                },
            });
            self.pods.insert((tenant.into(), name), Arc::new(self.reader.read(&pod).unwrap()));
        }
    }

    /// Gathers it from the caches, as the queue does.
    fn snapshot(&self) -> Arc<Snapshot> {
        Arc::new(Snapshot {
            tenants: self.tenants.clone(),
            nodes: self.nodes.clone(),
            calendar: Arc::new(self.calendar.clone()),
            pods: self.pods.values().cloned().collect(),
            listers: Listers { jobs: Lister::from_sorted(self.jobs.values().cloned().collect()), ..Listers::default() },
            ..Snapshot::default()
        })
    }

    /// The median milliseconds of a snapshot and its plan.
    fn time(&self) -> f64 {
        let mut times = [(); RUNS].map(|()| {
            let start = Instant::now();
            std::hint::black_box(plan(&self.snapshot(), &self.ledger, self.now, usize::MAX));
            start.elapsed()
        });
        times.sort();
        times[RUNS / 2].as_secs_f64() * 1000.0
    }

    fn fill_calendar(&mut self) {
        for day in 1..=10 {
            let period = self.now.after(day * 86_400)..self.now.after(day * 86_400 + 3600);
            let (name, tenant, pool) = (format!("r{day}"), format!("t{day}"), "default".into());
            self.calendar.reservations.push(Reservation { name, tenant, pool, gpus: 64, from: Vec::new(), period });
        }
        let period = self.now.after(43_200)..self.now.after(46_800);
        self.calendar.windows.push(Window { name: "all".into(), selector: Default::default(), period });
    }

    /// It has like work to go by, so it makes all its runs.
    fn time_estimates(&mut self) -> f64 {
        let (mut snapshot, mut run_times) = (Snapshot::clone(&self.snapshot()), RunTimes::default());
        for pod in &mut snapshot.pods {
            Arc::make_mut(pod).time_limit = Some(self.rng.u32(3600..86_400));
        }
        for pod in snapshot.pods.iter().filter(|pod| !pod.waits()).take(5000) {
            run_times.note(pod, self.now);
        }
        let (snapshot, start) = (Arc::new(snapshot), Instant::now());
        std::hint::black_box(estimate_waiting(&snapshot, &self.ledger, &run_times, self.now));
        start.elapsed().as_secs_f64() * 1000.0
    }

    /// Carries out a plan at once. Returns how many pods it evicted.
    fn step(&mut self) -> usize {
        let (snapshot, now) = (self.snapshot(), self.now);
        let (mut started, mut evicted) = (HashMap::new(), HashSet::new());
        let plan = plan(&snapshot, &self.ledger, now, usize::MAX);
        for order in &plan.orders {
            match order {
                Order::Release { pod, pin: Some(Pin::Hostname(node)), terms, .. } => {
                    started.insert(pod.uid.clone(), (node.clone(), terms.clone()));
                }
                Order::Evict { .. } => evicted.extend(order.pods().map(|pod| pod.uid.clone())),
                _ => {}
            }
        }
        self.ledger = plan.ledger;
        self.pods.retain(|_, pod| !evicted.contains(&pod.uid));
        drop(snapshot);
        for pod in self.pods.values_mut() {
            if let Some((node, terms)) = started.get(&pod.uid) {
                let pod = Arc::make_mut(pod);
                pod.terms = terms.clone();
                (pod.state, pod.released) = (PodState::Bound(node.clone()), Some(now));
                pod.start = Start::Started { crashed_at: None };
            }
        }
        evicted.len()
    }
}
