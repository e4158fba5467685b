//! A seeded storm of faults amid gangs and reclaims, under the independent checker's eyes. The tests play each kind of
//! fault once, and `make soak` as many as `SOAK_FAULTS`.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::harness::*;

const NODES: usize = 3;
/// Their guarantees and highest limits, which the checker goes by. The first is never changed.
const TENANTS: [(&str, u32, u32); 3] = [("steady", 4, 6), ("edited", 8, 10), ("deleted", 0, 12)];
/// After this many faults all is mended, and all work has to end.
const SQUALL: usize = 20;
/// How much a process's heap may grow between the first and the last rest at which it is measured.
const MAX_GROWTH: f64 = 1.3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    EditTenant,
    DeleteTenant,
    LoseNode,
    DropWatches,
    DeleteLedger,
    KillLeader,
    PauseLeader,
    RestartApiServer,
}

use Fault::*;

/// A leader outlives the first five.
const FAULTS: [Fault; 8] =
    [EditTenant, DeleteTenant, LoseNode, DropWatches, DeleteLedger, KillLeader, PauseLeader, RestartApiServer];

struct Storm {
    random: Rng,
    /// Each Job since the last rest, with the number of its pods that a lost node took along.
    jobs: BTreeMap<String, u64>,
    submitted: usize,
    reclaimed: usize,
    lost_node: Option<String>,
    is_deleted: bool,
    leader: Serve,
    webhook: Serve,
    relay: Relay,
    watcher: InvariantWatcher,
    admin: Kubectl,
    cluster: Cluster,
}

fn budget(name: &str, guaranteed: u32, limit: u32) -> Value {
    tenant(name, json!({"gpus": {"guaranteed": guaranteed, "limit": limit}}))
}

impl Storm {
    fn new(seed: u64) -> Self {
        let cluster = Cluster::without_sublet("soak");
        let (admin, relay, port) = (cluster.admin(), Relay::start(&cluster), Serve::prepare(&cluster));
        admin.run("delete nodes --all").ok();
        let nodes = (0..NODES).map(|i| node(&format!("n{i}"), "soak", 4));
        let settings = settings(json!({"defaultPool": {"minRunSeconds": 0}, "queue": {"bindTimeoutSeconds": 10}}));
        let tenants = TENANTS.map(|(name, guaranteed, limit)| budget(name, guaranteed, limit));
        admin.apply(&list(nodes.chain([settings]).chain(tenants))).ok();
        let (webhook, leader) =
            (Serve::with_roles(&cluster, port, "webhook"), Serve::leader(&cluster, &relay.kubeconfig));
        TENANTS.iter().for_each(|(name, ..)| admin.sees_ready(name));
        let (random, watcher, jobs) = (Rng::with_seed(seed), InvariantWatcher::start(&cluster), BTreeMap::new());
        let (submitted, reclaimed, lost_node, is_deleted) = Default::default();
        Self {
            random,
            jobs,
            submitted,
            reclaimed,
            lost_node,
            is_deleted,
            leader,
            webhook,
            relay,
            watcher,
            admin,
            cluster,
        }
    }

    /// A Job for each tenant that exists.
    fn submit(&mut self) {
        let jobs = TENANTS[..3 - usize::from(self.is_deleted)].iter().map(|(tenant, guaranteed, _)| {
            self.submitted += 1;
            // The borrower's are large and long, so that they are in the owners' way.
            let (least, time) = if *guaranteed == 0 { (2, 3000..5000) } else { (1, 300..2000) };
            let (name, size) = (format!("j{}", self.submitted), self.random.u32(least..=3));
            let pod = gpu_pod("", self.random.u32(least..=2)).on_nodes("soak");
            let pod = pod.run_for(&format!("{}ms", self.random.u32(time)));
            let pod = pod.label("sublet.dev/gang", &name).label("sublet.dev/gang-size", &size.to_string());
            self.jobs.insert(name.clone(), 0);
            let job = gang_job(&name, size, &pod.annotate("sandbox.sublet.dev/stop-in", "200ms"));
            job.set("/spec/backoffLimit", 100).set("/metadata/namespace", format!("tenant-{tenant}"))
        });
        let jobs = list(jobs.collect::<Vec<_>>());
        eventually(|| self.admin.apply(&jobs).result());
    }

    fn inject(&mut self, fault: Fault) {
        if self.leader.exited().is_some() {
            // An outage has outlasted its Lease, and a kubelet would start it again.
            self.replace_leader();
        }
        if matches!(fault, KillLeader | PauseLeader | RestartApiServer) {
            let mut left = self.random.usize(1..5);
            self.relay.hold_from(move |_| (left -= 1, left == 0).1);
        }
        self.submit();
        match fault {
            EditTenant => {
                let (name, most, highest) = TENANTS[1];
                let guaranteed = self.random.u32(0..=most);
                self.admin.apply(&budget(name, guaranteed, self.random.u32(guaranteed.max(6)..=highest))).ok();
            }
            DeleteTenant => {
                self.mend();
                self.admin.run("delete tenant deleted").ok();
                self.is_deleted = true;
            }
            LoseNode => {
                self.mend();
                self.lose_node();
            }
            DropWatches => {
                self.relay.stall_pods();
                self.submit();
                self.relay.drop_connections();
            }
            DeleteLedger => _ = self.admin.run("delete configmap ledger -n sublet-system --ignore-not-found").ok(),
            KillLeader => {
                self.leader.kill();
                self.replace_leader();
            }
            PauseLeader => {
                self.leader.pause();
                let paused = self.replace_leader();
                paused.resume();
                assert_eq!(paused.exit_status(), Some(1));
            }
            RestartApiServer => {
                self.cluster.restart_api_server();
                self.relay.open();
                self.relay.drop_connections();
            }
        }
    }

    /// The old one's last writes arrive after the new one has begun.
    fn replace_leader(&mut self) -> Serve {
        let late = self.relay.open();
        let successor = Serve::taking_over(&self.cluster, || Serve::leader(&self.cluster, &self.relay.kubeconfig));
        late.deliver();
        std::mem::replace(&mut self.leader, successor)
    }

    /// Kubernetes would collect its pods a minute later.
    fn lose_node(&mut self) {
        let node = format!("n{}", self.random.usize(..NODES));
        self.admin.run(&format!("delete node {node}")).ok();
        for pod in self.admin.list(&format!("pods -A --field-selector spec.nodeName={node},status.phase!=Succeeded")) {
            let [namespace, name, job] = ["/namespace", "/name", "/labels/job-name"]
                .map(|field| pod["metadata"].pointer(field).unwrap().as_str().unwrap());
            self.admin.run(&format!("delete pod {name} -n {namespace} --force --wait=false --ignore-not-found")).ok();
            self.jobs.entry(job.into()).and_modify(|lost| *lost += 1);
        }
        self.lost_node = Some(node);
    }

    fn mend(&mut self) {
        let (name, guaranteed, limit) = TENANTS[2];
        let node = self.lost_node.take().map(|name| node(&name, "soak", 4));
        self.admin.apply(&list(node.into_iter().chain([budget(name, guaranteed, limit)]))).ok();
        self.is_deleted = false;
    }

    /// Every Job has to end well, and to have paid no retry but for a lost node.
    fn rest(&mut self) {
        self.mend();
        let mut unfinished = usize::MAX;
        // The deadline is for each step forward.
        while unfinished > 0 {
            unfinished = within(A_STALLED_JOB, || {
                if self.leader.exited().is_some() {
                    self.replace_leader();
                }
                let jobs = self.admin.list("jobs -A");
                let left = jobs.iter().filter(|job| job["status"]["succeeded"] != job["spec"]["completions"]).count();
                let waiting = || self.admin.run("get pods -A --field-selector status.phase!=Succeeded -o wide").stdout;
                if left < unfinished { Ok(left) } else { Err(waiting()) }
            });
        }
        self.watcher.confirms();
        let jobs = self.admin.list("jobs -A");
        assert_eq!(jobs.len(), self.jobs.len());
        for job in jobs {
            let lost = self.jobs[job["metadata"]["name"].as_str().unwrap()];
            assert!(job["status"]["failed"].as_u64().unwrap_or(0) <= lost, "it lost {lost} pods: {job:#}");
        }
        self.reclaimed = self.admin.list("events -A --field-selector reason=Reclaimed,involvedObject.kind=Pod").len();
        for (name, ..) in TENANTS {
            self.admin
                .run(&format!("delete --raw /apis/batch/v1/namespaces/tenant-{name}/jobs?propagationPolicy=Background"))
                .ok();
            self.admin.sees_ready(name);
        }
        self.admin.sees("pods -A", "/items/0", Value::Null);
        self.jobs.clear();
    }
}

#[test]
fn a_storm_breaks_no_limit_and_loses_no_pod_or_namespace() {
    let (count, seed) = (soak_setting("FAULTS", FAULTS.len() as u64) as usize, soak_setting("SEED", 1));
    let mut storm = Storm::new(seed);
    let namespaces = |storm: &Storm| storm.admin.run("get namespaces -o jsonpath={..uid}{..deletionTimestamp}").ok();
    let (first_namespaces, mut faults) = (namespaces(&storm), Vec::new());
    while faults.len() < count {
        // One leader lives through the last two fifths, so that a leak in it would show.
        let mut next = FAULTS[..if faults.len() * 5 < count * 3 { 8 } else { 5 }].to_vec();
        storm.random.shuffle(&mut next);
        faults.extend(next);
    }
    let (mut heaps, mut tally) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, u32>::new());
    for squall in faults[..count].chunks(SQUALL) {
        for fault in squall {
            storm.inject(*fault);
            *tally.entry(*fault).or_default() += 1;
        }
        storm.rest();
        for (role, id) in [("webhook", storm.webhook.id()), ("leader", storm.leader.id())] {
            heaps.entry((role, id)).or_default().push(mebibytes(id, "RssAnon:"));
        }
        println!(
            "{} faults, {} Jobs, {} pods reclaimed",
            tally.values().sum::<u32>(),
            storm.submitted,
            storm.reclaimed
        );
    }
    assert_eq!(namespaces(&storm), first_namespaces);
    assert!(storm.reclaimed > 0 || count < SQUALL, "the load is too light");
    println!("Seed {seed}: {tally:?}");
    for ((role, _), heap) in heaps.into_iter().filter(|(_, heap)| heap.len() > 2) {
        println!("The {role}'s heap at each rest, in MiB: {heap:.1?}");
        assert!(heap[heap.len() - 1] < heap[1] * MAX_GROWTH, "it grows");
    }
}
