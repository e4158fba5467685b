use std::process::Command;

use super::{Cluster, Edit, Kubectl, Outcome, Value, eventually, json, read_objects, run, sublet_command, tenant};

/// A ready tenant. Unless its spec lists members, the user `NAME-editor` is its one member.
pub struct Team {
    pub name: String,
    /// Its first namespace, which `admin` and `editor` work in.
    pub namespace: String,
    pub admin: Kubectl,
    pub editor: Kubectl,
    editors_name: String,
}

impl Team {
    /// On the shared cluster, so the name has to be unique among all tests.
    #[track_caller]
    pub fn new(name: &str, spec: Value) -> Self {
        Self::on(Cluster::shared(), name, spec)
    }

    #[track_caller]
    pub fn on(cluster: &Cluster, name: &str, spec: Value) -> Self {
        let namespace = spec["namespaces"][0].as_str().map_or(format!("tenant-{name}"), String::from);
        let admin = cluster.admin().with(&format!("-n {namespace}"));
        let editors_name = format!("{name}-editor");
        let editor = admin.with(&format!("--as {editors_name}"));
        let team = Self { name: name.into(), namespace, editor, editors_name, admin };
        team.change(spec);
        team.admin.sees("serviceaccount default", "/kind", "ServiceAccount");
        team
    }

    pub fn object(&self, mut spec: Value) -> Value {
        if spec["members"].is_null() {
            spec["members"] = json!([{"user": self.editors_name}]);
        }
        tenant(&self.name, spec)
    }

    #[track_caller]
    pub fn change(&self, spec: Value) {
        let object = self.object(spec);
        if self.admin.get(&format!("tenant {}", self.name)).is_null() {
            // That is all that `kubectl apply` does for a new object.
            let applied = object.to_string();
            self.admin.create(&object.annotate("kubectl.kubernetes.io/last-applied-configuration", &applied)).ok();
        } else {
            self.admin.apply(&object).ok();
        }
        self.admin.sees_ready(&self.name);
    }

    pub fn user(&self, name: &str) -> Kubectl {
        self.admin.with(&format!("--as {name}"))
    }

    /// A command of ours, with the editor's rights and in the first namespace.
    pub fn sublet(&self, arguments: &str) -> Outcome {
        run(&mut self.sublet_command(arguments), "")
    }

    pub fn sublet_command(&self, arguments: &str) -> Command {
        let config = read_objects(self.admin.dir.join("kubeconfig"))
            .remove(0)
            .set("/users/0/user/as", self.editors_name.as_str());
        let file = self.admin.dir.join(format!("state/{}.kubeconfig", self.name));
        if !file.exists() {
            std::fs::write(&file, config.set("/contexts/0/context/namespace", self.namespace.as_str()).to_string())
                .unwrap();
        }
        let mut command = sublet_command(arguments);
        command.env("KUBECONFIG", file);
        command
    }

    pub fn running(&self) -> Vec<String> {
        self.pods(|pod| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null())
    }

    pub fn gated(&self) -> Vec<String> {
        self.pods(|pod| pod["spec"]["schedulingGates"].is_array())
    }

    fn pods(&self, keep: impl FnMut(&Value) -> bool) -> Vec<String> {
        self.admin
            .list("pods")
            .into_iter()
            .filter(keep)
            .map(|pod| pod["metadata"]["name"].as_str().unwrap().into())
            .collect()
    }

    /// The devices that the scheduler has allocated to a pod, each as `NODE/DEVICE`.
    pub fn devices(&self, pod: &str) -> Vec<String> {
        let claims = self.editor.list("resourceclaims");
        let own = claims.iter().filter(|claim| {
            claim["status"]["reservedFor"].as_array().into_iter().flatten().any(|it| it["name"] == pod)
        });
        let results = own.flat_map(|claim| claim["status"]["allocation"]["devices"]["results"].as_array().unwrap());
        results.map(|it| format!("{}/{}", it["pool"].as_str().unwrap(), it["device"].as_str().unwrap())).collect()
    }

    /// The messages of the Events about an object.
    pub fn events(&self, name: &str, reason: &str) -> Vec<String> {
        let events = self.editor.list(&format!("events --field-selector involvedObject.name={name},reason={reason}"));
        events.iter().map(|event| event["message"].as_str().unwrap().into()).collect()
    }

    /// Deletes its work, and waits until that has gone.
    #[track_caller]
    pub fn clear(&self) {
        self.admin.run("delete jobs --all").ok();
        self.admin.run(&format!("delete --raw /api/v1/namespaces/{}/pods", self.namespace)).ok();
        self.admin.sees("pods", "/items/0", Value::Null);
    }

    #[track_caller]
    pub fn sees_running(&self, pod: &str) {
        eventually(|| {
            let status = self.admin.get(&format!("pod {pod}"))["status"].take();
            if status["phase"] == "Running" { Ok(()) } else { Err(status) }
        });
    }

    /// Waits until the queue has looked at a pod and has held it back for this reason.
    #[track_caller]
    pub fn sees_waiting(&self, pod: &str, reason: &str) {
        eventually(|| {
            let next = self.admin.get(&format!("tenant {}", self.name))["status"]["usage"]["next"].take();
            let mut pods = next.as_array().into_iter().flatten();
            let waits = pods.any(|p| p["name"].as_str().unwrap().starts_with(pod) && p["reason"] == reason);
            if waits { Ok(()) } else { Err(next) }
        });
    }

    /// A quota binds only once its controller has filled in its status.
    #[track_caller]
    pub fn sees_quotas_counted(&self) {
        eventually(|| {
            match self.admin.list("resourcequotas").iter().find(|q| q["status"]["hard"] != q["spec"]["hard"]) {
                Some(quota) => Err(quota.clone()),
                None => Ok(()),
            }
        });
    }
}

/// Gives its GPUs back to the other tests.
impl Drop for Team {
    fn drop(&mut self) {
        if !self.admin.is_paused() {
            self.admin.delete_all("cronjobs,deployments,jobs,pods");
        }
    }
}
