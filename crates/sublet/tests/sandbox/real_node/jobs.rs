//! `sublet run` with real containers.

use crate::harness::*;

#[test]
#[ignore = "needs root"]
fn run_streams_output_gives_a_gang_its_addresses_and_exits_as_the_command_does() {
    let cluster = Cluster::with_real_node("real-run");
    let team = Team::on(&cluster, "alpha", json!({"podSecurity": "restricted", "defaultClass": "training"}));
    team.editor.run("create secret generic token --from-literal=TOKEN=open").ok();
    let run = |flags: &str, script: &str| {
        let mut command = team.sublet_command(&format!("run --gpu-model stand-in {flags} busybox:1.36 -- sh -c"));
        run(command.arg(script), "")
    };

    let script = r#"echo "$TOKEN $(cat /keys/TOKEN) $TEXT $(id -u)"; head -c 100000000 /dev/zero > /dev/shm/batch && printf 'no end'; exit 3"#;
    let alone = run("--name alone --secret token --secret token:/keys -e 'TEXT=$(TOKEN) $$'", script);
    assert_eq!((alone.code, alone.stdout.as_str()), (Some(3), "open open $(TOKEN) $$ 1000\nno end"), "{alone:?}");
    assert_eq!(team.sublet("logs alone").stdout, alone.stdout);

    let meet = "if [ $PET_NODE_RANK = 0 ]; then nc -l -p $PET_MASTER_PORT -e dd of=/tmp/heard status=none; cat /tmp/heard; \
                else until echo hello from 1 of $PET_NNODES | nc $PET_MASTER_ADDR $PET_MASTER_PORT 2> /dev/null; do sleep 0.2; done; fi";
    assert_eq!(run("--nodes 2", meet).ok(), "[0] hello from 1 of 2");

    let slow = run("--time-limit 2s", "trap 'exit 9' TERM; while :; do sleep 0.1; done");
    assert!(slow.code == Some(9) && slow.stderr.contains("reached its time limit"), "{slow:?}");
}

#[test]
#[ignore = "needs root"]
fn the_kubelets_words_are_shown_and_an_exit_with_0_on_the_signal_is_no_success() {
    let cluster = Cluster::with_real_node("real-endings");
    let team = Team::on(&cluster, "alpha", json!({"defaultClass": "training", "maxRunSeconds": {"interactive": 3}}));
    let submit = |flags: &str, script: &str| {
        run(team.sublet_command(&format!("run -d --gpu-model stand-in {flags} busybox:1.36 -- sh -c")).arg(script), "")
            .ok()
    };
    for (name, secret, words) in
        [("variable", "absent", "CreateContainerConfigError"), ("file", "absent:/keys", "FailedMount")]
    {
        submit(&format!("--name {name} --secret {secret}"), "true");
        eventually(|| match team.sublet(&format!("why {name}")) {
            why if why.stdout.contains(words) && why.stdout.contains("secret \"absent\" not found") => Ok(()),
            why => Err(why),
        });
        team.sublet(&format!("cancel {name}")).ok();
    }

    submit("--name polite --class interactive", "trap 'exit 0' TERM; while :; do sleep 0.1; done");
    let ended = |job: &Value| job["state"] == "Failed" || job["state"] == "Succeeded";
    let job =
        eventually(|| Some(team.sublet("jobs job/polite -o json").json()[0].take()).filter(ended).ok_or("it runs"));
    assert_eq!(
        json!([job["state"], job["detail"]]),
        json!(["Failed", "It has run for 3 s, the longest that interactive work may"])
    );
}
