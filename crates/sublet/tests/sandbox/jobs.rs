//! `run`, `jobs`, `logs` and `cancel` with a member's rights. What needs real containers is among the real node's tests.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

#[test]
fn run_shows_its_place_and_its_eviction_and_exits_with_the_jobs_status() {
    let test_pool = TestPool::of(
        "ran",
        vec![node("ran-0", "ran", 2).label("nvidia.com/gpu.product", "Ran").set("/spec/taints", json!([]))],
    );
    let (owner, guest) =
        (test_pool.owner(2), test_pool.guest(json!({"podSecurity": "restricted", "defaultClass": "training"})));
    owner.editor.create(&test_pool.pod("own", 2)).ok();
    owner.sees_running("own");
    let mut command = guest.sublet_command("run --name train --gpus 2 --gpu-model ran busybox -- true");
    let mut run = Running(command.stderr(Stdio::piped()).spawn().unwrap());
    let mut said = BufReader::new(run.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut says = |words: &str| assert!(said.any(|line| line.contains(words)), "it never said {words:?}");
    says("Place in its tenant's line: 1 of 1.");
    let table = guest.sublet("jobs").ok();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        (&row[..5], &row[6..8]),
        (&["train", "Queued", "training", "2", "ran-guest-editor"][..], &["pool", "ran"][..])
    );
    guest.sublet("logs train").fails("No pod of it has started");

    for is_reclaimed in [true, false] {
        owner.editor.run("delete pod own").ok();
        eventually_eq(|| guest.sublet("jobs -o json").json()[0]["state"].take(), "Running");
        if is_reclaimed {
            owner.editor.create(&test_pool.pod("own", 2)).ok();
            says("Evicted: Tenant ran-owner reclaimed");
        }
    }
    guest.editor.run("annotate pods --all sandbox.sublet.dev/exit-code=7 sandbox.sublet.dev/run-for=0s").ok();
    says("exited with 7.");
    assert_eq!(run.0.wait().unwrap().code(), Some(7));
    assert_eq!(guest.sublet("logs -f train").code, Some(7));
}

#[test]
fn a_member_is_told_of_each_slip() {
    let team = Team::new("slips", json!({}));
    team.sublet("run -d --class training --gpus 1 --nodes 2 --no-borrow busybox")
        .fails("need 2 GPUs at once and may not borrow");
    team.sublet("run -d busybox").fails("--class sets that label");
    assert!(team.sublet("status").ok().contains("\nslips "));
    team.sublet("status tenant-slips").bad_input("you may read only these tenants: slips");
}

#[test]
fn a_gang_has_its_service_outlives_ctrl_c_and_goes_when_cancelled() {
    let team = Team::new("torch", json!({}));
    let arguments =
        "run --name ddp --class training --gpus 1 --nodes 2 --time-limit 1h -l project=x busybox -- torchrun train.py";
    let yaml = team.sublet(&format!("run --dry-run {}", &arguments[4..])).ok();
    assert_eq!(
        team.editor.with_input("create --dry-run=server -o name -f -", &yaml).ok(),
        "job.batch/ddp\nservice/ddp"
    );
    assert_eq!(team.editor.names("jobs"), [""; 0]);

    let mut run = Running(team.sublet_command(arguments).stderr(Stdio::piped()).spawn().unwrap());
    eventually_eq(|| team.running().len(), 2);
    assert!(
        team.editor.list("pods")[0]["metadata"]["annotations"]["sublet.dev/member-of"]
            .as_str()
            .unwrap()
            .contains(r#""size":2"#)
    );
    kill_process(Pid::from_child(&run.0), Signal::INT).unwrap();
    let said = std::io::read_to_string(run.0.stderr.take().unwrap()).unwrap();
    assert!(run.0.wait().unwrap().code() == Some(130) && said.contains("sublet cancel ddp -n tenant-torch"), "{said}");
    assert_eq!(team.running().len(), 2);
    // A simulated node has no kubelet to ask.
    team.sublet("logs ddp").fails("cannot be read");
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(team.sublet_command("logs -f ddp").stderr(closed).status().unwrap().code(), Some(141));

    let cancelled = team.sublet("cancel no-such ddp nor-this");
    assert!(cancelled.stdout.contains("ddp is cancelled in the namespace tenant-torch"), "{cancelled:?}");
    assert!(["no Job no-such", "no Job nor-this"].iter().all(|slip| cancelled.stderr.contains(slip)), "{cancelled:?}");
    team.editor.sees_gone("service ddp");
    eventually_eq(|| team.editor.names("pods,jobs"), [""; 0]);
    team.editor.create(&object("v1", "Service", "ddp", json!({"clusterIP": "None"}))).ok();
    team.sublet(arguments).bad_input("already exists; choose another name");
    assert_eq!(team.editor.names("jobs"), [""; 0]);
    let refused = team.sublet("run busybox");
    assert!(refused.code == Some(1) && refused.stderr.contains("\n[class-required]"), "{refused:?}");
    assert!(team.sublet("run -d --class interactive busybox").ok().starts_with("busybox-"));
    team.sublet("jobs -n kube-system").bad_input("name your tenant's namespace with -n");
}

#[test]
fn it_works_without_a_cluster_in_a_shell_and_as_a_kubectl_plugin() {
    let offline = sublet("run --dry-run -n team --gpus 8 busybox", "");
    assert!(offline.stderr.starts_with("warning: not fitted") && offline.ok().contains("nvidia.com/gpu: 8"));
    sublet("run --dry-run --time-limit soon busybox", "").bad_input("write one such as 90m");
    let complete = "COMP_WORDS=(sublet run --gpu-me); COMP_CWORD=2; _sublet sublet --gpu-me run; echo $COMPREPLY";
    assert_eq!(
        run(&mut Command::new("bash"), &format!("{}\n{complete}", sublet("completion bash", "").ok())).ok(),
        "--gpu-memory"
    );

    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_kubectl-sublet")).parent().unwrap();
    let kubectl = |arguments| run(Cluster::shared().admin().command(arguments).env("PATH", folder), "").ok();
    assert!(kubectl("sublet --help").contains("Usage: kubectl sublet"));
    assert!(kubectl("sublet jobs -n kube-public").starts_with("There is no Job in the namespace kube-public"));
}
