use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{Outcome, Value, direct, eventually, eventually_eq, json, run};

static KUBECTL: LazyLock<PathBuf> = LazyLock::new(|| sublet_sandbox::programs::pinned().unwrap().join("kubectl"));

/// kubectl, as one user and in one namespace.
#[derive(Clone)]
pub struct Kubectl {
    pub(super) dir: PathBuf,
    flags: String,
}

impl Kubectl {
    pub(super) fn new(dir: &Path) -> Self {
        Self { dir: dir.into(), flags: String::new() }
    }

    pub fn with(&self, flags: &str) -> Self {
        Self { dir: self.dir.clone(), flags: format!("{} {flags}", self.flags) }
    }

    /// With no other credential.
    pub fn with_token(&self, token: &str) -> Self {
        let (config, file) =
            (super::read_objects(self.kubeconfig()).remove(0), self.dir.join("state/token.kubeconfig"));
        std::fs::write(&file, super::Edit::set(config, "/users/0/user", json!({"token": token})).to_string()).unwrap();
        self.with(&format!("--kubeconfig '{}'", file.display()))
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&*KUBECTL);
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.dir.join("state/kubectl"));
        command.env("KUBERC", "off").args(shlex::split(&format!("{} {arguments}", self.flags)).unwrap());
        command
    }

    /// Shell commands, in which `kubectl` and `sublet` are the cluster's admin.
    pub fn script(&self, script: &str) -> Outcome {
        let [kubectl, sublet] =
            [&KUBECTL, Path::new(env!("CARGO_BIN_EXE_sublet"))].map(|it| it.parent().unwrap().display());
        let path = format!("{kubectl}:{sublet}:{}", std::env::var("PATH").unwrap());
        let (mut shell, kubectl) = (Command::new("bash"), self.command(""));
        shell.envs(kubectl.get_envs().map(|(key, value)| (key, value.unwrap()))).env("PATH", path);
        run(shell.args(["-ec", script]), "")
    }

    pub fn with_input(&self, arguments: &str, input: &str) -> Outcome {
        run(&mut self.command(arguments), input)
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        self.with_input(arguments, "")
    }

    pub fn apply(&self, object: &Value) -> Outcome {
        self.with_input("apply -f -", &object.to_string())
    }

    pub fn create(&self, object: &Value) -> Outcome {
        direct::create(&self.kubeconfig(), &self.flags, object, false)
            .unwrap_or_else(|| self.with_input("create -o json -f -", &object.to_string()))
    }

    /// kubectl reads the object's version first, so a controller's write in between is a conflict, and is tried again.
    #[track_caller]
    pub fn replace(&self, object: &Value) -> Outcome {
        eventually(|| match self.with_input("replace -f -", &object.to_string()) {
            outcome if outcome.stderr.contains("(Conflict)") => Err(outcome),
            outcome => Ok(outcome),
        })
    }

    /// Passes all of admission and stores nothing. On success it prints the object as it would be.
    pub fn dry_run(&self, object: &Value) -> Outcome {
        direct::create(&self.kubeconfig(), &self.flags, object, true)
            .unwrap_or_else(|| self.with_input("create --dry-run=server -o json -f -", &object.to_string()))
    }

    /// Waits for nothing, and ignores failures.
    pub(super) fn delete_all(&self, kinds: &str) {
        if direct::delete_all(&self.kubeconfig(), &format!("{} {kinds}", self.flags)).is_none() {
            let _ = self.run(&format!("delete {kinds} --all --wait=false"));
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.dir.join("state/paused").exists()
    }

    fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    pub fn patch(&self, what: &str, patch: Value) -> Outcome {
        run(self.command(&format!("patch {what} --type=merge -p")).arg(patch.to_string()), "")
    }

    /// Null for an object that does not exist.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        if let Some(found) = direct::get(&self.kubeconfig(), &format!("{} {what}", self.flags)) {
            return found;
        }
        let text = self.run(&format!("get {what} --ignore-not-found -o json")).ok();
        serde_json::from_str(&text).unwrap_or_default()
    }

    #[track_caller]
    pub fn list(&self, what: &str) -> Vec<Value> {
        self.get(what)["items"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn names(&self, what: &str) -> Vec<String> {
        self.list(what).iter().map(|item| item["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    pub fn can(&self, what: &str) -> bool {
        let outcome = self.run(&format!("auth can-i {what}"));
        assert!(outcome.stdout.starts_with("yes") || outcome.stdout.starts_with("no"), "{outcome:#?}");
        outcome.code == Some(0)
    }

    /// Waits until the field at a JSON Pointer has a value.
    #[track_caller]
    pub fn sees(&self, what: &str, pointer: &str, value: impl Into<Value>) {
        eventually_eq(|| self.get(what).pointer(pointer).cloned().unwrap_or_default(), value.into());
    }

    #[track_caller]
    pub fn sees_gone(&self, what: &str) {
        self.sees(what, "", Value::Null);
    }

    /// Waits until a condition about the current spec has this reason, and returns its message.
    #[track_caller]
    pub fn sees_condition(&self, what: &str, kind: &str, reason: &str) -> String {
        eventually(|| {
            let object = self.get(what);
            let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
            let expected = json!([kind, reason, object["metadata"]["generation"]]);
            let found = conditions.find(|c| json!([c["type"], c["reason"], c["observedGeneration"]]) == expected);
            found.map(|c| c["message"].as_str().unwrap().to_owned()).ok_or(object["status"].clone())
        })
    }

    #[track_caller]
    pub fn sees_ready(&self, tenant: &str) {
        self.sees_condition(&format!("tenant {tenant}"), "Ready", "InForce");
    }
}
