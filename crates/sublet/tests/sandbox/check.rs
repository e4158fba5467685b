//! `sublet check`, with no cluster.

use std::path::Path;

use crate::harness::*;

/// Checks a file, a folder or, for `-`, `input`, for the tenant `a` with this spec.
pub fn check(manifests: &Path, spec: &Value, flags: &str, input: &str) -> Outcome {
    let tenants = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&tenants, tenant("a", spec.clone()).to_string()).unwrap();
    run(
        sublet_command(&format!("check --tenant a {flags} -f")).arg(manifests).arg("--tenants").arg(tenants.path()),
        input,
    )
}

pub fn entries(manifests: &Path, spec: &Value, flags: &str, input: &str) -> Vec<Value> {
    let outcome = check(manifests, spec, &format!("{flags} -o json"), input);
    let entries: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:#?}"));
    assert_eq!(outcome.code, Some(entries.iter().any(|entry| entry["allowed"] == false).into()));
    entries
}

const UNKNOWN_KIND: &str = "\
apiVersion: v1
kind: Service
metadata: {name: web}
---
apiVersion: example.com/v1
kind: Sweep
metadata: {name: sweep}
spec:
  trial:
    spec:
      hostPID: true
      initContainers:
      - {name: warm, resources: {limits: {nvidia.com/gpu: 4}}}
      containers:
      - name: main
        resources:
          limits: {nvidia.com/gpu: 2, memory: 1Gi, rdma/ib: 1}
---
apiVersion: example.com/v1
kind: Model
metadata: {generateName: model-}
spec: {resources: {limits: {nvidia.com/gpu: 1}}}
";

#[test]
fn text_shows_the_offending_line_and_json_has_an_entry_for_each_template() {
    let (stdin, spec) = (Path::new("-"), json!({"defaultClass": "training"}));
    let text = check(stdin, &spec, "", UNKNOWN_KIND);
    assert_eq!(text.code, Some(1));
    assert!(
        text.stdout.starts_with("<stdin>:11: Sweep sweep: [pod-security-host-namespaces] it violates"),
        "{text:#?}"
    );
    assert!(text.stdout.contains("\n    11 |       hostPID: true\n   fix: remove it\n"), "{text:#?}");
    assert!(text.stdout.ends_with("0 allowed, 1 refused, 1 not judged.\n"), "{text:#?}");

    let found = entries(stdin, &spec, "", UNKNOWN_KIND);
    let fields =
        |entry: &Value| json!(["file", "line", "kind", "name", "allowed", "resources"].map(|field| &entry[field]));
    assert_eq!(fields(&found[0]), json!(["<stdin>", 9, "Sweep", "sweep", false, {"nvidia.com/gpu": 4}]));
    assert_eq!(fields(&found[1]), json!(["<stdin>", 19, "Model", "model-", null, {}]));
    assert!(found[1]["warnings"][0].as_str().unwrap().contains("holds no pod template"));
    assert_eq!((found.len(), entries(stdin, &spec, "", "apiVersion: v1\nkind: Namespace\n").len()), (2, 0));

    let audited = entries(stdin, &json!({"mode": "audit"}), "", UNKNOWN_KIND);
    assert_eq!((&audited[0]["allowed"], audited[0]["warnings"].as_array().unwrap().len()), (&json!(true), 2));
}

#[test]
fn hardware_is_checked_only_with_nodes() {
    let nodes = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&nodes, Cluster::shared().admin().run("get nodes -l !test -o yaml").ok()).unwrap();
    let (stdin, pod) = (Path::new("-"), gpu_pod("p", 1).annotate("sublet.dev/gpu-memory", "80Gi").to_string());
    check(stdin, &json!({}), "", &pod).ok();
    let refused = check(stdin, &json!({}), &format!("--nodes {}", nodes.path().display()), &pod);
    assert!(refused.code == Some(1) && refused.stdout.contains("did you mean 80GB?"), "{refused:#?}");
}

#[test]
fn bad_input_is_not_a_verdict() {
    let (stdin, examples) = (Path::new("-"), repository("examples/tenants.yaml").display().to_string());
    check(stdin, &json!({}), "", "a: [").bad_input("<stdin>:1: cannot be read as YAML");
    check(stdin, &json!({"class": []}), "", "").bad_input("did you mean classes?");
    check(stdin, &json!({}), &format!("--nodes {examples}"), "").bad_input("found no Node");
    check(stdin, &json!({}), "-n other", "").bad_input("has only the namespaces tenant-a");
    sublet(&format!("check -f - --tenants {examples} --tenant delta"), "").bad_input("it has alpha, beta, gamma");
}

#[test]
fn what_a_strict_api_server_refuses_is_never_allowed() {
    let team = Team::new("strict", json!({}));
    let good = job("train", &gpu_pod("", 1)).to_string();
    assert_eq!(entries(Path::new("-"), &json!({}), "", &good)[0]["allowed"], true);
    for (right, wrong, said) in [
        (r#""resources""#, r#""resource""#, "resource: unknown field; did you mean resources?"),
        (r#""kind":"Job""#, r#""kind":"job""#, "there is no kind job; did you mean Job?"),
        (r#""template""#, r#""Template""#, "did you mean template?"),
        (r#""template""#, r#""parallelism":"2","template""#, "spec.parallelism: found \"2\", expected a whole"),
        (r#""restartPolicy":"Never""#, r#""restartPolicy":"Never","hostPID":"yes""#, "hostPID: found \"yes\""),
    ] {
        let slipped = good.replace(right, wrong);
        assert_eq!(
            team.editor.with_input("create --dry-run=server --validate=strict -f -", &slipped).code,
            Some(1),
            "{wrong}"
        );
        let outcome = check(Path::new("-"), &json!({}), "", &slipped);
        assert!(outcome.code == Some(1) && outcome.stdout.contains(said), "{outcome:#?}");
        assert!(
            outcome.stdout.contains("[malformed]") && outcome.stdout.contains("0 allowed, 1 refused"),
            "{outcome:#?}"
        );
    }
}
