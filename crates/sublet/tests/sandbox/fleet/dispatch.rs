//! Jobs and Deployments, on a hub with the members `big` and `small`.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::harness::*;

struct Scene {
    hub: Cluster,
    team: Team,
    big: Kubectl,
    small: Kubectl,
}

#[test]
fn work_goes_where_it_may_and_can_and_is_seen_from_the_hub() {
    let hub = Cluster::private("dispatch");
    let big = hub.with_member("big", "--gpus 16 -l region=eu");
    let small = Cluster::private("dispatch-small");
    small.admin().run("delete nodes h100-2 h100-3 h100-4 a100-mig-1 a100-mig-2").ok();
    big.admin().run("delete nodes t4-1 t4-2").ok();
    hub.try_to_join("small", &small, "--gpus 8 -l region=us").ok();
    let team = Team::on(&hub, "alpha", json!({"gpus": {"limit": 0}, "clusters": [{"name": "big"}, {"name": "small"}]}));
    let scene = Scene { big: team.there(&big), small: team.there(&small), team, hub };

    // Three clusters are too dear to start for each scene, and a scene that fails must not hide the next.
    let scenes: [fn(&Scene); 7] = [
        Scene::a_job_takes_its_data_along_and_reports_back,
        Scene::hardware_labels_and_volumes_choose_the_cluster,
        Scene::a_gang_goes_whole_and_work_that_waits_moves,
        Scene::a_deployment_is_spread_scaled_and_updated,
        Scene::a_rollouts_old_pods_keep_their_data,
        Scene::a_job_that_is_deleted_in_its_member_fails_or_starts_again,
        Scene::the_console_and_usage_cover_the_fleet,
    ];
    let mut failed = Vec::new();
    for (number, play) in (1..).zip(scenes) {
        if catch_unwind(AssertUnwindSafe(|| play(&scene))).is_err() {
            failed.push(number);
            scene.clear();
        }
    }
    assert!(failed.is_empty(), "these scenes have failed: {failed:?}");
    assert_eq!(scene.team.editor.names("pods"), [""; 0]);
}

impl Scene {
    fn clear(&self) {
        self.team.editor.run("delete jobs,deployments --all").ok();
        for member in [&self.big, &self.small] {
            eventually_eq(|| member.names("jobs,deployments,pods"), [""; 0]);
        }
        self.hub.admin().sees("memberclusters", "/items/0/status/usedGpus", 0);
        self.hub.admin().sees("memberclusters", "/items/1/status/usedGpus", 0);
    }

    fn a_job_takes_its_data_along_and_reports_back(&self) {
        let Self { team, big, .. } = self;
        team.editor.run("create configmap recipe --from-literal=epochs=3").ok();
        team.editor.run("create secret generic token --from-literal=key=one").ok();
        team.editor.run("create secret generic unused --from-literal=key=two").ok();
        team.editor.run("create serviceaccount trainer").ok();
        let sources = json!([{"configMapRef": {"name": "recipe"}}, {"secretRef": {"name": "token"}}]);
        let pod = gpu_pod("", 2).set("/spec/containers/0/envFrom", sources).set("/spec/serviceAccountName", "trainer");
        let file = only_in("big", job("train", &pod));
        team.editor.apply(&file).ok();
        let sent = team.sees_dispatch("job train", "Running", "in cluster big");
        assert_eq!(json!([sent["spec"]["managedBy"], sent["status"]["active"]]), json!(["sublet.dev/fleet", 1]));
        assert_eq!(big.names("secrets"), ["token"]);
        assert_eq!(big.get("configmap recipe")["data"]["epochs"], "3");
        assert_eq!(big.list("pods")[0]["metadata"]["annotations"]["sublet.dev/submitter"], "alpha-editor");
        eventually(|| {
            team.editor
                .run("events --for job/train")
                .result()
                .ok()
                .filter(|it| it.contains("In cluster big: Created pod"))
                .ok_or("no Event")
        });
        assert!(team.sublet("why train").ok().contains(", in cluster big: it runs"));

        // Neither its file nor its user can make the hub forget where it is.
        let copy = big.get("job train")["metadata"]["uid"].take();
        team.editor.apply(&file).ok();
        team.editor.run("annotate job train sublet.dev/placement-").ok();
        team.editor.run("label job train sublet.dev/fleet-").forbidden("cannot be added or removed");
        team.editor.patch("job train", json!({"spec": {"suspend": true}})).ok();
        big.sees("pods", "/items/0", Value::Null);
        team.sees_dispatch("job train", "Suspended", "big");
        team.editor.patch("job train", json!({"spec": {"suspend": false}})).ok();
        team.sees_dispatch("job train", "Running", "big");
        assert_eq!(big.get("job train")["metadata"]["uid"], copy);

        team.sublet("cancel train").ok();
        eventually_eq(|| big.names("jobs,pods,secrets"), [""; 0]);

        let brief = gpu_pod("", 1).run_for("100ms");
        let failing =
            job("bad", &brief.clone().annotate("sandbox.sublet.dev/exit-code", "3")).set("/spec/backoffLimit", 0);
        let indexed = gang_job("good", 2, &brief).set("/spec/completionMode", "Indexed");
        let passing = job("passing", &brief).set("/spec/ttlSecondsAfterFinished", 0);
        team.editor.create(&list([failing, indexed, passing].map(|job| only_in("big", job)))).ok();
        team.editor.run("wait --for=condition=Complete job/good --timeout 60s").ok();
        assert_eq!(team.editor.get("job good")["status"]["completedIndexes"], "0,1");
        let followed = team.sublet("logs -f bad");
        assert!(followed.code == Some(3) && followed.stderr.contains("is in cluster big"), "{followed:?}");
        team.editor.sees("job bad", "/status/failed", 1);
        team.editor.sees_gone("job passing");
        big.sees_gone("job passing");
        self.clear();
    }

    fn hardware_labels_and_volumes_choose_the_cluster(&self) {
        let team = &self.team;
        let card = |model: &str| {
            gpu_pod("", 1)
                .class("interactive")
                .annotate("sublet.dev/gpu-model", model)
                .annotate("sublet.dev/gpu-memory", "1Gi")
        };
        let in_region =
            |region: &str, job| for_fleet(job).annotate("sublet.dev/cluster-selector", &format!("region={region}"));
        team.editor.create(&for_fleet(job("j", &card("B200")))).forbidden("[no-such-hardware]");
        team.editor.create(&in_region("eu", job("j", &card("T4")))).forbidden("in cluster big, ");
        team.editor.create(&in_region("asia", job("j", &card("H100")))).forbidden("[fleet-no-cluster]");

        self.small.create(&claim("data", "standard", "1Gi")).ok();
        let volume = |name| json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
        let by_label = pod("", json!({"limits": {"nvidia.com/gpu.shared": 1}}))
            .class("interactive")
            .set("/spec/nodeSelector/nvidia.com~1gpu.product", "Tesla-T4");
        self.small.with("--as alpha-editor").create(&job("taken", &pod("", json!({})))).ok();
        let template =
            json!({"metadata": {"labels": {"sublet.dev/fleet": "true"}}, "spec": job("", &card("T4"))["spec"]});
        team.editor
            .create(&object(
                "batch/v1",
                "CronJob",
                "nightly",
                json!({"schedule": "0 0 1 1 *", "jobTemplate": template}),
            ))
            .ok();
        team.editor.run("create job by-schedule --from cronjob/nightly").ok();
        let jobs = [
            for_fleet(job("by-model", &card("A100"))),
            for_fleet(job("by-label", &by_label)),
            in_region("us", job("by-region", &gpu_pod("", 1))),
            for_fleet(job("by-volume", &gpu_pod("", 1).set("/spec/volumes", volume("data")))),
            for_fleet(job("no-volume", &gpu_pod("", 1).set("/spec/volumes", volume("absent")))),
            in_region("us", job("taken", &gpu_pod("", 1))),
        ];
        team.editor.create(&list(jobs)).ok();
        team.sees_dispatch("job no-volume", "NoCluster", "small refuses it: it has no PersistentVolumeClaim absent");
        team.sees_dispatch("job taken", "NoCluster", "it has a Job taken of its own");
        assert!(team.sublet("why taken").stdout.contains("no cluster can take it now"));
        eventually_eq(|| self.small.names("jobs"), ["by-label", "by-region", "by-schedule", "by-volume", "taken"]);
        eventually_eq(|| self.big.names("jobs"), ["by-model"]);
        team.editor.run("delete job taken").ok();
        self.small.run("delete job taken").ok();
        self.clear();
    }

    fn a_gang_goes_whole_and_work_that_waits_moves(&self) {
        let Self { team, big, small, hub } = self;
        let gang = team.sublet("run --fleet --name gang --class training --gpus 8 --nodes 2 --detach example.com/work");
        assert_eq!(gang.ok(), "gang");
        team.editor.create(&only_in("small", job("filler", &gpu_pod("", 8)))).ok();
        team.sees_dispatch("job gang", "Running", "big");
        team.sees_dispatch("job filler", "Running", "small");
        assert_eq!((big.list("pods").len(), &big.get("service gang")["spec"]["clusterIP"]), (2, &json!("None")));

        hub.admin().apply(&settings(json!({"fleet": {"moveAfterSeconds": 1}}))).ok();
        team.editor.create(&for_fleet(job("late", &gpu_pod("", 4)))).ok();
        team.sees_dispatch("job late", "Queued", "in cluster big: ");
        let why = team.sublet("why late");
        assert!(why.code == Some(1) && why.stdout.contains("Place in its tenant's line: 1 of 1"), "{why:?}");
        team.sublet("cancel filler").ok();
        team.sees_dispatch("job late", "Running", "small");
        big.sees_gone("job late");
        assert_eq!(team.events("late", "Moved"), ["It is in small now, since it had not started in cluster big."]);
        assert_eq!(small.list("pods").len(), 1);
        hub.admin().run("delete settings default").ok();
        self.clear();
    }

    fn a_deployment_is_spread_scaled_and_updated(&self) {
        let Self { team, big, small, hub } = self;
        let pod = gpu_pod("", 1).set("/spec/volumes", json!([{"name": "key", "secret": {"secretName": "token"}}]));
        let file = for_fleet(deployment("serve", &pod)).annotate("sublet.dev/spread", "2").set("/spec/replicas", 3);
        team.editor.apply(&file).ok();
        team.editor.run("wait --for=condition=FleetAvailable deployment/serve --timeout 60s").ok();
        let replicas = || [big, small].map(|member| member.get("deployment serve")["spec"]["replicas"].as_u64());
        assert_eq!(BTreeSet::from(replicas()), [Some(1), Some(2)].into());
        assert!(team.sublet("why deploy/serve").ok().contains("in cluster small: it runs"));

        team.editor
            .replace(&file.set("/spec/replicas", 4).set("/spec/template/spec/containers/0/image", "example.com/new"))
            .ok();
        team.editor.patch("secret token", json!({"stringData": {"key": "new"}})).ok();
        small.sees("deployment serve", "/spec/template/spec/containers/0/image", "example.com/new");
        small.sees("secret token", "/data/key", "bmV3");
        for member in ["big", "small"] {
            team.sees_dispatch("deployment serve", "Running", &format!("in cluster {member}: 2 of 2 are available"));
        }

        hub.admin().patch("membercluster small", json!({"spec": {"drain": true}})).ok();
        eventually_eq(replicas, [Some(4), None]);
        small.sees_gone("secret token");
        hub.admin().patch("membercluster small", json!({"spec": {"drain": false}})).ok();
        eventually_eq(replicas, [Some(2), Some(2)]);
        team.editor.run("annotate deployment serve sublet.dev/cluster-selector=region=us").ok();
        eventually_eq(replicas, [None, Some(4)]);
        self.clear();
    }

    fn a_rollouts_old_pods_keep_their_data(&self) {
        let Self { team, big, .. } = self;
        let using = |secret: &str| {
            let pod = gpu_pod("", 1).set("/spec/volumes", json!([{"name": "key", "secret": {"secretName": secret}}]));
            only_in("big", deployment("roll", &pod)).set("/spec/replicas", 1)
        };
        team.editor.run("create secret generic next --from-literal=key=one").ok();
        team.editor.apply(&using("token")).ok();
        team.editor.run("wait --for=condition=FleetAvailable deployment/roll --timeout 60s").ok();
        let old = big.get("secret token");

        team.editor.apply(&using("next").set("/spec/minReadySeconds", 300)).ok();
        eventually_eq(|| big.names("pods").len(), 2);
        team.editor.patch("secret token", json!({"stringData": {"key": "rotated"}})).ok();
        team.editor.patch("secret next", json!({"stringData": {"key": "new"}})).ok();
        big.sees("secret next", "/data/key", "bmV3");
        assert_eq!(big.get("secret token"), old);

        team.editor.apply(&using("next")).ok();
        big.sees_gone("secret token");
        self.clear();
    }

    fn a_job_that_is_deleted_in_its_member_fails_or_starts_again(&self) {
        let Self { team, big, .. } = self;
        let once = only_in("big", job("once", &gpu_pod("", 1)));
        team.editor
            .create(&list([once.clone(), once.set("/metadata/name", "again").annotate("sublet.dev/failover", "true")]))
            .ok();
        ["job once", "job again"].into_iter().for_each(|job| drop(team.sees_dispatch(job, "Running", "big")));
        big.run("delete jobs once again").ok();
        team.sees_dispatch("job once", "CopyDeleted", "not run again");
        team.editor.run("wait --for=condition=Failed job/once --timeout 0").ok();
        eventually_eq(|| big.names("jobs"), ["again"]);
        assert!(team.sublet("jobs").ok().contains("Failed"));
    }

    fn the_console_and_usage_cover_the_fleet(&self) {
        let rows = || self.team.sublet("usage --by cluster,tenant -o json").json()["rows"].take();
        let clusters =
            || Vec::from_iter(rows().as_array().unwrap().iter().map(|row| json!([row["cluster"], row["tenant"]])));
        eventually_eq(clusters, [json!(["big", "alpha"]), json!(["small", "alpha"])]);
        let (console, mut browser) = (Console::start(self.hub.sublet_command("console")), Browser::start());
        browser.open(&console.url);
        let text = browser.sees("#fleet", "small");
        assert!(["big", "Ready", "H100", "T4"].iter().all(|word| text.contains(word)), "{text}");
        browser.evaluate("document.querySelector('#fleet').scrollIntoView()");
        browser.photograph(&self.hub.dir.join("logs/fleet.png"));
        assert_eq!(browser.complaints, [""; 0]);
    }
}
