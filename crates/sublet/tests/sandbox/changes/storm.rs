//! A seeded storm of an admin's changes, on a hub with two members and a virtual cluster, while work runs. The test
//! plays each kind of change once, and `make soak` as many as `SOAK_CHANGES`.
//!
//! Nothing here uses Sublet's code. The model is what the admin has written, and the witness is the pods' own history.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::watcher::PodWatcher;
use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    MoveNamespace,
    RenameTeam,
    RenameVirtualTeam,
    Reparent,
    DeleteAndRevert,
    DropClustersAndRevert,
    AuditAndRevert,
    SwitchIsolation,
    Snapshot,
    Restore,
    LoseMemberCluster,
    LeaveAndJoin,
    Failover,
    Reinstall,
}

use Change::*;

const CHANGES: [Change; 14] = [
    MoveNamespace,
    RenameTeam,
    RenameVirtualTeam,
    Reparent,
    DeleteAndRevert,
    DropClustersAndRevert,
    AuditAndRevert,
    SwitchIsolation,
    Snapshot,
    Restore,
    LoseMemberCluster,
    LeaveAndJoin,
    Failover,
    Reinstall,
];
const MEMBERS: [&str; 2] = ["one", "two"];
const SHARE: &str = "--gpus 24";
/// Each is a Tenant, and its one member has the same name.
const PARENTS: [&str; 2] = ["north", "south"];
const NAMESPACES: [&str; 3] = ["red-home", "blue-home", "proj"];

/// A team, as the admin has last written it.
struct Written {
    user: &'static str,
    name: String,
    parent: &'static str,
    namespaces: Vec<&'static str>,
}

fn budget(guaranteed: u32) -> Value {
    let gpus = json!({"guaranteed": guaranteed});
    json!({"gpus": gpus, "clusters": MEMBERS.map(|name| json!({"name": name, "gpus": gpus}))})
}

impl Written {
    fn spec(&self) -> Value {
        let spec = budget(2).set("/parent", self.parent).set("/namespaces", json!(self.namespaces));
        spec.set("/members", users(&[self.user]))
    }

    fn object(&self) -> Value {
        tenant(&self.name, self.spec())
    }
}

fn virtual_spec() -> Value {
    json!({"isolation": "virtualCluster", "namespaces": ["lab-home"], "members": users(&["lab-editor"])})
}

fn pod_of(work: &str) -> Value {
    gpu_pod("", 1).label("work", work)
}

struct Storm {
    random: Rng,
    step: usize,
    teams: [Written; 2],
    /// The present value of the Secret `key` in each namespace, and all who may ever have read that value.
    secrets: BTreeMap<&'static str, (String, BTreeSet<&'static str>)>,
    claims: BTreeSet<String>,
    watcher: PodWatcher,
    /// `None` only while it is being renamed.
    guest: Option<Guest>,
    serve: Serve,
    admin: Kubectl,
    members: [Cluster; 2],
    hub: Cluster,
}

impl Storm {
    fn new(seed: u64) -> Self {
        let hub = Cluster::without_sublet("storm");
        let (serve, admin) = (Serve::install(&hub), hub.admin());
        let members = MEMBERS.map(|name| hub.with_member(name, SHARE));
        let teams = [
            Written { user: "rita", name: "red".into(), parent: "north", namespaces: vec!["red-home", "proj"] },
            Written { user: "bob", name: "blue".into(), parent: "north", namespaces: vec!["blue-home"] },
        ];
        let parent = |name| tenant(name, budget(4).set("/members", users(&[name])).set("/namespaces", json!([])));
        admin.apply(&list(PARENTS.map(parent).into_iter().chain(teams.iter().map(Written::object)))).ok();
        let (guest, watcher) = (Some(Guest::on(&hub, "lab", virtual_spec())), PodWatcher::default());
        watcher.watch("hub", &hub);
        MEMBERS.into_iter().zip(&members).for_each(|(name, member)| watcher.watch(name, member));
        let (random, secrets, claims) = (Rng::with_seed(seed), BTreeMap::new(), BTreeSet::new());
        let mut this = Self { random, step: 0, teams, secrets, claims, watcher, guest, serve, admin, members, hub };
        this.start_lasting_work();
        this
    }

    fn start_lasting_work(&mut self) {
        self.teams.iter().for_each(|team| self.admin.sees_ready(&team.name));
        for namespace in NAMESPACES {
            self.write_secret(namespace);
            let [local, remote] =
                ["local", "remote"].map(|name| job(name, &using_secret("key", pod_of(&format!("{name}-{namespace}")))));
            self.submit(namespace, list([local, only_in("one", remote), claim("data", "none", "1Gi")]));
            self.members[0].admin().with(&format!("-n {namespace}")).create(&claim("data", "none", "1Gi")).ok();
        }
        let spread = deployment("spread", &using_secret("key", pod_of("spread"))).set("/spec/replicas", 2);
        self.submit("proj", for_fleet(spread).annotate("sublet.dev/spread", "2"));
        self.submit("proj", for_fleet(job("roaming", &pod_of("roaming"))).annotate("sublet.dev/failover", "true"));
        let inside = &self.guest().admin;
        inside.create(&list([job("lasting", &pod_of("virtual")), claim("data", "none", "1Gi")])).ok();
        eventually_eq(|| self.claim_uids().len(), NAMESPACES.len() * 2 + 1);
        self.claims = self.claim_uids();
        self.rest();
        self.guest().snapshot().ok();
    }

    fn guest(&self) -> &Guest {
        self.guest.as_ref().unwrap()
    }

    fn holder(&self, namespace: &str) -> &Written {
        self.teams.iter().find(|team| team.namespaces.contains(&namespace)).unwrap()
    }

    fn as_holder(&self, namespace: &str) -> Kubectl {
        self.admin.with(&format!("-n {namespace} --as {}", self.holder(namespace).user))
    }

    fn submit(&self, namespace: &str, object: Value) {
        eventually(|| self.as_holder(namespace).apply(&object).result());
    }

    fn readers(&self, namespace: &str) -> BTreeSet<&'static str> {
        [self.holder(namespace).user, self.holder(namespace).parent].into()
    }

    fn write_secret(&mut self, namespace: &'static str) {
        let value = format!("{namespace}-{}", self.step);
        self.submit(namespace, secret("key", &value));
        self.secrets.insert(namespace, (value, self.readers(namespace)));
    }

    fn claim_uids(&self) -> BTreeSet<String> {
        let in_teams = |claim: &Value| claim["metadata"]["namespace"] != "sublet-virtual";
        let claims = [&self.hub, &self.members[0]].map(|cluster| cluster.admin().list("pvc -A")).concat();
        claims.iter().filter(|claim| in_teams(claim)).map(uid).collect()
    }

    /// One change, with brief Jobs under way in the fleet and in the virtual cluster.
    fn play(&mut self, change: Change) {
        self.step += 1;
        println!("Step {}: {change:?}", self.step);
        let (name, namespace) = (format!("brief-{}", self.step), self.random.choice(NAMESPACES).unwrap());
        let brief = |work: &str| job(&name, &pod_of(work).run_for(&format!("{}ms", 500 + self.step % 4 * 700)));
        self.submit(namespace, only_in("one", brief(&name)));
        // A restore is meant to end what its snapshot lacks.
        if change != Restore {
            eventually(|| self.guest().admin.apply(&brief(&format!("virtual-{name}"))).result());
        }
        self.make(change);
        sees_complete(&self.admin.with(&format!("-n {namespace}")), &name);
        self.rest();
    }

    fn make(&mut self, change: Change) {
        let (team, member) = (self.random.usize(..2), self.random.usize(..2));
        let (name, spec) = (self.teams[team].name.clone(), self.teams[team].spec());
        match change {
            MoveNamespace => {
                let from = usize::from(self.teams[1].namespaces.contains(&"proj"));
                self.teams[from].namespaces.retain(|namespace| *namespace != "proj");
                self.teams[1 - from].namespaces.push("proj");
                self.admin.apply(&self.teams[1 - from].object()).ok();
                self.admin.apply(&self.teams[from].object()).ok();
                eventually_eq(|| self.as_holder("proj").can("get secrets"), true);
                self.write_secret("proj");
            }
            RenameTeam => {
                self.teams[team].name = format!("team-{}", self.step);
                rename(&self.admin, (&name, &self.teams[team].name), &spec);
            }
            RenameVirtualTeam => {
                let (guest, new) = (self.guest.take().unwrap(), format!("lab-{}", self.step));
                rename(&self.admin, (&guest.team.name, &new), &virtual_spec());
                self.guest = Some(guest.renamed(&new));
            }
            Reparent => {
                let former = self.teams[team].parent;
                self.teams[team].parent = PARENTS[usize::from(former == PARENTS[0])];
                self.admin.apply(&self.teams[team].object()).ok();
                self.admin.sees_ready(&name);
                self.teams[team].namespaces.clone().into_iter().for_each(|namespace| self.write_secret(namespace));
            }
            DeleteAndRevert | DropClustersAndRevert => {
                if change == DeleteAndRevert {
                    self.admin.run(&format!("delete tenant {name}")).ok();
                } else {
                    self.admin.apply(&tenant(&name, spec.set("/clusters", json!([])))).ok();
                }
                let Written { user, namespaces, .. } = &self.teams[team];
                let there = self.members[member].admin().with(&format!("-n {} --as {user}", namespaces[0]));
                eventually_eq(|| there.can("get secrets"), false);
                self.admin.apply(&self.teams[team].object()).ok();
            }
            AuditAndRevert => {
                for mode in ["audit", "enforce"] {
                    for parent in PARENTS {
                        self.admin.patch(&format!("tenant {parent}"), json!({"spec": {"mode": mode}})).ok();
                    }
                    self.admin.sees(&format!("tenant {name}"), "/status/inForce/mode", mode);
                    self.admin.sees_ready(&name);
                }
            }
            SwitchIsolation => {
                self.guest().team.change(virtual_spec().set("/isolation", "namespace"));
                self.admin.sees("pods -n sublet-virtual", "/items/0", Value::Null);
                self.guest().team.change(virtual_spec());
                self.guest().log_in("");
            }
            Snapshot => drop(self.guest().snapshot().ok()),
            Restore => drop(self.guest().restore("").ok()),
            LoseMemberCluster => {
                self.admin.run(&format!("delete membercluster {}", MEMBERS[member])).ok();
                self.admin.sees_condition(&format!("tenant {name}"), "Ready", "NotJoined");
                self.hub.try_to_join(MEMBERS[member], &self.members[member], SHARE).ok();
            }
            // The member `one` has work that may not move.
            LeaveAndJoin => {
                self.hub.sublet("fleet leave two").ok();
                self.sees_running("spread", &["one", "one"]);
                self.sees_running("roaming", &["one"]);
                self.hub.try_to_join("two", &self.members[1], SHARE).ok();
                self.excuse_moves();
            }
            Failover => self.fail_over(),
            Reinstall => {
                self.hub.sublet("uninstall").ok();
                self.serve.kill();
                self.hub.sublet(&format!("install --url https://127.0.0.1:{}", self.serve.port)).ok();
                self.serve = Serve::start(&self.hub, self.serve.port);
            }
        }
    }

    fn fail_over(&mut self) {
        let lost = usize::from(self.watcher.running("roaming") == ["two"]);
        self.admin.apply(&settings(json!({"fleet": {"failoverAfterSeconds": 1}}))).ok();
        self.members[lost].switch("pause");
        self.sees_running("roaming", &MEMBERS);
        eventually_eq(|| self.watcher.running("spread").len(), 3);
        self.admin.run("delete settings default").ok();
        self.members[lost].switch("resume");
        self.sees_running("roaming", &[MEMBERS[1 - lost]]);
        self.excuse_moves();
    }

    fn excuse_moves(&mut self) {
        let placed = || self.admin.get("deployment spread -n proj")["status"].to_string();
        eventually_eq(|| MEMBERS.map(|name| placed().contains(&format!("cluster {name}: 1 of 1"))), [true; 2]);
        self.sees_running("spread", &MEMBERS);
        self.watcher.excuse("spread");
        self.watcher.excuse("roaming");
    }

    #[track_caller]
    fn sees_running(&self, work: &str, clusters: &[&str]) {
        eventually_eq(|| self.watcher.running(work), clusters);
    }

    /// Who can read each namespace's Secret, in each cluster where work uses it. A leak fails at once.
    fn check_secrets(&self) -> Result<(), String> {
        let clusters = [("hub", &self.hub), ("one", &self.members[0]), ("two", &self.members[1])];
        let mut wrong = Vec::new();
        for (namespace, (value, entitled)) in &self.secrets {
            for (name, cluster) in clusters.iter().filter(|(name, _)| *name != "two" || *namespace == "proj") {
                for user in PARENTS.into_iter().chain(self.teams.iter().map(|team| team.user)) {
                    let read = read_secret(&cluster.admin().with(&format!("-n {namespace} --as {user}")), "key");
                    assert!(read.as_ref() != Some(value) || entitled.contains(user), "{user} reads {value} in {name}");
                    if read.as_ref() != self.readers(namespace).contains(user).then_some(value) {
                        wrong.push(format!("{user} reads {read:?} in {name}/{namespace}"));
                    }
                }
            }
        }
        if wrong.is_empty() { Ok(()) } else { Err(wrong.join("; ")) }
    }

    /// Waits until all is as written, and has the witness judge how it got there.
    fn rest(&mut self) {
        eventually(|| self.check_secrets());
        for name in self.teams.iter().map(|team| &team.name).chain([&self.guest().team.name]) {
            self.admin.sees_ready(name);
        }
        for namespace in NAMESPACES {
            self.sees_running(&format!("local-{namespace}"), &["hub"]);
            self.sees_running(&format!("remote-{namespace}"), &["one"]);
        }
        self.sees_running("spread", &MEMBERS);
        self.sees_running("virtual", &["hub"]);
        eventually_eq(|| self.watcher.running("roaming").len(), 1);
        let inside = &self.guest().admin;
        let unfinished = || {
            let jobs = inside.run("get jobs -o 'jsonpath={.items[?(@.status.active)].metadata.name}'");
            jobs.result().unwrap_or_default()
        };
        eventually_eq(unfinished, "lasting");
        for job in inside.names("jobs").iter().filter(|name| *name != "lasting") {
            sees_complete(inside, job);
        }
        self.watcher.confirms(|work| if work == "spread" { 2 } else { 1 });
        assert_eq!((self.claim_uids(), inside.names("pvc")), (self.claims.clone(), vec!["data".into()]));
    }
}

#[test]
fn a_storm_of_changes_leaks_nothing_ends_nothing_and_repeats_nothing() {
    let (count, seed) = (soak_setting("CHANGES", CHANGES.len() as u64) as usize, soak_setting("SEED", 1));
    let (mut storm, mut changes) = (Storm::new(seed), Vec::new());
    while changes.len() < count {
        let mut next = CHANGES;
        storm.random.shuffle(&mut next);
        changes.extend(next);
    }
    for change in changes.into_iter().take(count) {
        storm.play(change);
    }
    eventually_eq(|| doubts(&storm.hub), [""; 0]);
}
