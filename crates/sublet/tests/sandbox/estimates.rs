//! What a member is told of when work will start.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use jiff::Timestamp;

use crate::harness::*;

/// A pool of two GPUs that `sublet run --gpu-model NAME` can reach.
fn pool_of_two(name: &'static str) -> TestPool {
    let node = node(&format!("{name}-0"), name, 2).label("nvidia.com/gpu.product", name).set("/spec/taints", json!([]));
    TestPool::of(name, vec![node])
}

#[track_caller]
fn sees_why(team: &Team, name: &str, words: &str) -> String {
    eventually(|| {
        let why = team.sublet(&format!("why {name}"));
        if why.stdout.contains(words) { Ok(why.stdout) } else { Err(why) }
    })
}

fn minutes_until(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<Timestamp>().unwrap().duration_since(Timestamp::now()).as_mins()
}

#[test]
fn behind_work_with_a_limit_each_command_gives_a_latest_start() {
    let test_pool = pool_of_two("timed");
    let owner = test_pool.owner(2);
    owner.editor.create(&test_pool.pod("first", 2).set("/spec/activeDeadlineSeconds", 3600)).ok();
    owner.sees_running("first");
    let flags = "--class training --gpus 1 --nodes 2 --gpu-model timed --time-limit 2h busybox";
    let mut run =
        Running(owner.sublet_command(&format!("run --name second {flags}")).stderr(Stdio::piped()).spawn().unwrap());
    assert!(sees_why(&owner, "second", "  Expected start: about ").contains(" at the latest, by the time limits"));
    let mut said = BufReader::new(run.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.any(|line| line.starts_with("Expected start: about ")));

    let why = |name: &str| serde_json::from_str::<Value>(&owner.sublet(&format!("why {name} -o json")).stdout).unwrap();
    // Only the first pod of a gang has an entry.
    let answers = owner.gated().into_iter().map(|pod| why(&pod)["findings"][0].take());
    for answer in answers.chain([owner.sublet("jobs -o json").json()[0].take()]) {
        assert_eq!(answer["estimate"]["basis"], "limits", "{answer}");
        assert!((57..62).contains(&minutes_until(&answer["estimatedStart"])), "{answer}");
        assert!((58..75).contains(&minutes_until(&answer["estimate"]["latest"])), "{answer}");
    }
    assert_eq!(why("first")["findings"][0].get("estimatedStart"), Some(&Value::Null));
    assert!(owner.sublet("jobs").ok().contains("; starts in about "));

    let asked = owner.sublet(&format!("run --dry-run --name third {flags}"));
    let after_warnings = asked.stderr.lines().find(|line| !line.starts_with("warning: ")).unwrap_or_default();
    let start = after_warnings.strip_prefix("Expected start: about ").and_then(|rest| rest.split_once(", and "));
    assert!(start.is_some_and(|(start, _)| (177..185).contains(&minutes_until(&json!(start)))), "{asked:?}");
    assert_eq!(asked.ok(), sublet(&format!("run --dry-run -n {} --name third {flags}", owner.namespace), "").ok());
    assert_eq!(
        (owner.editor.names("startestimates"), owner.editor.names("jobs")),
        (vec!["waiting".into()], vec!["second".into()])
    );
}

#[test]
fn behind_work_without_a_limit_the_start_is_unknown_and_nothing_of_its_tenant_shows() {
    let test_pool = pool_of_two("open");
    let (owner, guest) = (test_pool.owner(2), test_pool.guest(json!({"defaultClass": "training"})));
    owner.editor.create(&test_pool.pod("secret", 2)).ok();
    owner.sees_running("secret");
    guest.sublet("run -d --name second --gpu-model open busybox").ok();
    let unknown = "unknown, since work that is in its way has no time limit";
    let told = [
        sees_why(&guest, "second", unknown),
        guest.sublet("jobs").ok(),
        guest.sublet("run --dry-run --gpu-model open busybox").stderr,
        guest.editor.run("get startestimates -o yaml").ok().replace("reason: ", "unknown, since "),
    ];
    for words in told {
        assert!(words.contains(unknown) && !words.contains("secret") && !words.contains("open-owner"), "{words}");
    }
    assert_eq!(guest.sublet("jobs -o json").json()[0].get("estimatedStart"), Some(&Value::Null));
    guest.editor.run("get startestimates -n tenant-open-owner").forbidden("cannot list");
}

#[test]
fn a_dry_run_that_cannot_ask_says_why_and_still_prints_its_job() {
    let team = Team::new("unasked", json!({"defaultClass": "training", "gpus": {"maxPerUser": 1}}));
    for (outcome, reason) in [
        (sublet("run --dry-run busybox", ""), "there is no cluster to ask"),
        (team.sublet("run --dry-run --fleet busybox"), "the member cluster is chosen only when it is submitted"),
        (team.sublet("run --dry-run --nodes 2 busybox"), "it would be refused: [gang-over-user-cap]"),
        (team.sublet("run --dry-run --gpus 0 busybox"), "no queue of this cluster would hold it back"),
        (team.sublet("run --dry-run -n kube-system busybox"), "it cannot be tried out (jobs.batch is forbidden"),
    ] {
        assert!(outcome.stderr.contains(&format!("Expected start: unknown, since {reason}")), "{outcome:?}");
        assert!(outcome.ok().contains("kind: Job"));
    }
}
