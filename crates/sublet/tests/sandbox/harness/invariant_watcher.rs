use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use sublet_checker::Objects;

use super::{Cluster, Value, eventually};

/// Has the independent checker judge every state that the pods pass through, against the Tenants and
/// nodes as they were when it began. It ends with its cluster.
pub struct InvariantWatcher(Arc<Mutex<Observed>>);

#[derive(Default)]
struct Observed {
    pods: BTreeMap<String, Value>,
    breaches: BTreeSet<String>,
    split_gangs: Vec<String>,
    states: usize,
}

impl InvariantWatcher {
    pub fn start(cluster: &Cluster) -> Self {
        let (admin, observed) = (cluster.admin(), Arc::<Mutex<Observed>>::default());
        let (tenants, nodes, own, kubeconfig) =
            (admin.list("tenants"), admin.list("nodes"), observed.clone(), cluster.kubeconfig());
        std::thread::spawn(move || {
            while kubeconfig.exists() {
                let mut watch = admin.command("get --raw '/api/v1/pods?watch=1&resourceVersion=0'");
                let mut watch = watch.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
                own.lock().unwrap().pods.clear();
                for line in BufReader::new(watch.stdout.take().unwrap()).lines().map_while(Result::ok) {
                    own.lock().unwrap().take(serde_json::from_str(&line).unwrap_or_default(), &tenants, &nodes);
                }
                watch.wait().unwrap();
            }
        });
        Self(observed)
    }

    /// No limit has been passed and no node overfilled, and in the end each gang is whole.
    #[track_caller]
    pub fn confirms(&self) {
        eventually(|| {
            let observed = self.0.lock().unwrap();
            assert!(observed.breaches.is_empty() && observed.states > 0, "{:?}", observed.breaches);
            if observed.split_gangs.is_empty() { Ok(()) } else { Err(observed.split_gangs.clone()) }
        });
    }
}

impl Observed {
    fn take(&mut self, mut event: Value, tenants: &[Value], nodes: &[Value]) {
        let Some(uid) = event["object"]["metadata"]["uid"].as_str().map(String::from) else { return };
        if event["type"] == "DELETED" {
            self.pods.remove(&uid)
        } else {
            self.pods.insert(uid, event["object"].take())
        };
        let pods = &self.pods.values().cloned().collect::<Vec<_>>();
        let objects = Objects { tenants, nodes, pods, now: jiff::Timestamp::now(), keeps_classes_apart: true };
        self.breaches.extend(objects.breaches());
        (self.split_gangs, self.states) = (objects.split_gangs(), self.states + 1);
    }
}
