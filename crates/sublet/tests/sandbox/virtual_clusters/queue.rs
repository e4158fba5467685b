//! Virtual work in the host's queue.

use super::*;

#[test]
fn a_gang_queues_borrows_and_is_reclaimed_at_no_retry_and_only_the_queue_lifts_its_gate() {
    let test_pool = TestPool::new("vgang", &[8, 8]);
    let (owner, guest) = (
        test_pool.owner(16),
        Guest::on(Cluster::shared(), "vgang-guest", json!({"maxRunSeconds": {"interactive": 1}})),
    );
    let (inside, host) = guest.namespace("ml");
    owner.editor.apply(&test_pool.pod("first", 8)).ok();
    owner.sees_running("first");

    // The class is on the Job, which the host never sees.
    let worker = unclassed_pod("", 8).on_nodes("vgang").annotate("sandbox.sublet.dev/stop-in", "1s");
    inside.apply(&gang_job("train", 2, &worker).class("training")).ok();
    let waiting = eventually(|| {
        let pods = inside.list("pods");
        if pods.len() == 2 && pods.iter().all(|pod| pod["status"]["reason"] == "Queued") { Ok(pods) } else { Err(pods) }
    });
    assert!(waiting[0]["status"]["message"].to_string().contains("To help"), "{}", waiting[0]["status"]);

    inside
        .apply(
            &test_pool
                .pod("held", 8)
                .set("/spec/schedulingGates", json!([{"name": "example.com/mine"}]))
                .set("/spec/nodeSelector/test", "none"),
        )
        .ok();
    inside.patch("pod held", json!({"spec": {"schedulingGates": null}})).ok();
    inside.sees("pod held", "/status/reason", "Queued");
    inside.run("annotate pod held note=1 sublet.dev/priority=5").ok();
    host.sees("pod held", "/metadata/annotations/sublet.dev~1priority", "5");
    assert_eq!(host.get("pod held")["spec"]["schedulingGates"], json!([{"name": "sublet.dev/queue"}]));
    inside.run("delete pod held").ok();

    owner.clear();
    let victims = sees_running(&inside, 2);
    host.sees("tenant vgang-guest", "/status/usage/borrowed", 16);
    inside.run(&format!("label pod {} seen=yes", victims[0])).ok();
    host.sees(&format!("pod {}", victims[0]), "/metadata/labels/seen", "yes");
    assert!(host.get(&format!("pod {}", victims[0]))["spec"]["nodeSelector"]["kubernetes.io/hostname"].is_string());

    owner.editor.apply(&test_pool.pod("second", 8)).ok();
    owner.sees_running("second");
    let event = sees_event(&inside, "train", "Reclaimed");
    assert!(event["message"].to_string().contains("vgang-owner"), "{event}");
    assert_eq!(event["involvedObject"]["uid"], inside.get("job train")["metadata"]["uid"]);
    victims.iter().for_each(|victim| inside.sees_gone(&format!("pod {victim}")));
    owner.clear();
    inside.sees("job train", "/status/ready", 2);
    assert_eq!(inside.get("job train")["status"]["failed"], Value::Null);
    inside.run("delete job train").ok();

    // Its own fault costs a retry, as on the host, and an end by itself counts.
    inside
        .apply(&list([
            gang_job("long", 1, &test_pool.pod("", 1).class("interactive")),
            gang_job("short.extra", 2, &test_pool.pod("", 1).run_for("1s")),
        ]))
        .ok();
    inside.sees("job long", "/status/failed", 1);
    inside.sees("job short.extra", "/status/succeeded", 2);
}
