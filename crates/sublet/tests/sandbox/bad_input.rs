//! One clear sentence, and exit status 2.

use crate::harness::*;

const COMMANDS: [&str; 7] =
    ["verify", "doctor", "why pod", "install", "serve --listen 127.0.0.1:0", "uninstall", "status"];

fn with_kubeconfig(command: &str, text: &str) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    run(sublet_command(command).arg("--kubeconfig").arg(file.path()), "")
}

#[test]
fn no_cluster_and_a_wrong_kubeconfig() {
    let good = std::fs::read_to_string(Cluster::shared().kubeconfig()).unwrap();
    let good = sublet_manifest::parse("kubeconfig", &good).unwrap().remove(0).object;
    let nobody_home =
        good.clone().set("/clusters/0/cluster/server", format!("https://127.0.0.1:{}", Serve::free_port()));
    let stranger = good.clone().set("/users/0/user", json!({"token": "wrong"}));
    for command in COMMANDS {
        sublet(command, "").bad_input("pass --kubeconfig or set KUBECONFIG");
        sublet(&format!("{command} --kubeconfig /no/such/file"), "").bad_input("/no/such/file: No such file");
        with_kubeconfig(command, "clusters: [").bad_input("cannot read the kubeconfig");
        with_kubeconfig(command, "").bad_input("names no usable cluster");
        with_kubeconfig(&format!("{command} --context prod"), &good.to_string()).bad_input("prod");
        with_kubeconfig(command, &nobody_home.to_string()).bad_input("Connection refused");
        with_kubeconfig(command, &stranger.to_string()).bad_input("Unauthorized");
    }
}

#[test]
fn a_url_must_be_one_that_the_api_server_can_call() {
    let outcome = sublet("install --url http://127.0.0.1:1", "");
    assert_eq!(outcome.code, Some(2));
    outcome.fails("write https://HOST:PORT");
}

#[test]
fn a_malformed_tenant_fails_offline_as_it_does_in_the_cluster() {
    for (name, spec, offline, live) in [
        ("a", json!({"gpus": {"guaranted": 1}}), "did you mean guaranteed?", "unknown field \"spec.gpus.guaranted\""),
        ("a", json!({"gpus": {"limit": -1}}), "expected at least 0", "greater than or equal to 0"),
        ("a", json!({"gpus": {"guaranteed": 2, "limit": 1}}), "above limit", "above limit"),
        ("a", json!({"members": [{"role": "owner"}]}), "exactly one of user", "exactly one of user"),
        ("a", json!({"podSecurity": "privileged"}), "expected one of baseline, restricted", "Unsupported value"),
        ("a", json!({"quota": {"memory": "8GB"}}), "expected a quantity", "should match"),
        ("a", json!({"network": {"egress": [{"cidr": "10.0.0.1"}]}}), "address range", "address range"),
        ("a", json!({"network": {"egress": [{"tenant": "b", "namespace": "c"}]}}), "exactly one", "exactly one"),
        ("a.b", json!({}), "lower-case letters", "metadata.name"),
        (&"a".repeat(57), json!({}), "at most 56", "more than 56"),
    ] {
        let tenant = tenant(name, spec);
        sublet("render -f -", &tenant.to_string()).bad_input(offline);
        Cluster::shared().admin().dry_run(&tenant).fails(live);
    }
}

#[test]
fn render_names_the_place_of_a_fault_between_tenants() {
    let head = "apiVersion: sublet.dev/v1alpha1\nkind: Tenant\nmetadata:";
    let text = format!("{head} {{name: a}}\nspec: {{parent: b}}\n---\n{head} {{name: b}}\nspec:\n  parent: gone\n");
    sublet("render -f -", &text).bad_input("<stdin>:10: tenant b: its parent gone does not exist");
    sublet("render -f -", "# nothing\n").bad_input("found no Tenant");
    sublet("render -f /no/such.yaml", "").bad_input("/no/such.yaml: cannot be read");
}

#[test]
fn advise_takes_flags_or_answers_and_says_which_is_missing() {
    let flags = "advise ml --trusted yes --regulated no --shared-blast-radius yes";
    let advice = sublet(flags, "maybe\nn\n").ok();
    assert!(advice.starts_with("# Isolation: namespace\n# It is trusted"), "{advice}");
    assert!(sublet("render -f -", &advice).ok().contains("name: tenant-ml"));
    assert_eq!(sublet(&format!("{flags} --cluster-admin yes -o json"), "").json()["isolation"], "virtualCluster");
    sublet(flags, "").fails("pass --cluster-admin yes or --cluster-admin no");
}
