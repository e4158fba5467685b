//! `sublet console`, in headless Chromium and through its API. Screenshots are left with the sandbox's logs.

use jiff::{Span, Timestamp};
use sublet_api::UsageRecord;

use crate::harness::*;

const HOSTILE: &str = "<img src=x onerror=alert(1)>";

/// Alpha borrows, beta has just reclaimed and holds a card idle, and gamma has been refused.
fn story(cluster: &Cluster) -> [Team; 3] {
    let admin = cluster.admin();
    let h100 = json!({"nodeSelector": {"matchLabels": {"nvidia.com/gpu.family": "hopper"}}, "minRunSeconds": 0});
    admin.apply(&pool("h100", h100)).ok();
    let teams = [("alpha", 8), ("beta", 16), ("gamma", 8)].map(|(name, guaranteed)| {
        let members = json!([{"user": format!("{name}-editor")}, {"group": name}]);
        Team::on(cluster, name, json!({"members": members, "gpus": {"pools": {"h100": {"guaranteed": guaranteed}}}}))
    });
    let [gina, bo, mei] = [("gina", 0), ("bo", 1), ("mei", 2)]
        .map(|(user, at)| teams[at].user(&format!("{user} --as-group {}", teams[at].name)));
    let slice = |name, memory| {
        gpu_pod(name, 1)
            .class("interactive")
            .annotate("sublet.dev/gpu-memory", memory)
            .annotate("sublet.dev/pool", "default")
    };
    mei.create(&list([
        deployment("embeddings", &gpu_pod("", 2).class("batch-inference")),
        slice("lab", "16Gi"),
        slice("demo", "3Gi"),
    ]))
    .ok();
    bo.create(&list([gpu_pod("notebook", 2).class("interactive"), slice("probe", "8Gi"), slice("viewer", "4Gi")])).ok();
    eventually_eq(|| teams[1].running().len() + teams[2].running().len(), 6);
    for (name, size, gpus) in [("pretrain", 1, 8), ("ablation", 1, 4), ("sweep", 1, 8)] {
        let before = teams[0].running().len();
        gina.create(&gang_job(name, size, &gpu_pod("", gpus))).ok();
        eventually_eq(|| teams[0].running().len(), before + size as usize);
    }
    bo.create(&gang_job("finetune", 2, &gpu_pod("", 4))).ok();
    eventually_eq(|| teams[1].running().len(), 5);
    mei.create(&gang_job(
        "distill",
        2,
        &gpu_pod("", 4).class("batch-inference").annotate("sublet.dev/borrow", "false"),
    ))
    .ok();
    mei.create(&job("eval", &gpu_pod("", 1).annotate("sublet.dev/gpu-memory", "80Gi"))).forbidden("did you mean 80GB");

    let (notebook, now) = (bo.get("pod notebook"), Timestamp::now());
    let (node, since) = (notebook["spec"]["nodeName"].as_str().unwrap(), now - Span::new().minutes(47));
    let holder = json!({"uid": notebook["metadata"]["uid"], "slots": 1, "idleSince": format!("{since:.0}")});
    let lease = json!({"renewTime": format!("{now:.6}"), "leaseDurationSeconds": 3600});
    admin
        .with("-n sublet-system")
        .create(&object("coordination.k8s.io/v1", "Lease", &format!("agent-{node}"), lease))
        .ok();
    admin.create(&object("sublet.dev/v1alpha1", "GpuNode", node, json!({"devices": [{"pods": [holder]}]}))).ok();
    let mut days: Vec<_> =
        (1..30).rev().map(|back| (sublet_usage::day_of(now) - Span::new().days(back), back)).collect();
    while let Some(&(first, _)) = days.first() {
        let of_month = days.extract_if(.., |(date, _)| date.month() == first.month()).map(|(date, back)| {
            let gpus: f64 = [14.0, 17.0, 9.0, 12.0, 8.0, 3.0, 4.5, 11.0, 20.0, 7.0, 15.0][back as usize % 11];
            let [own, borrowed, unused] = [gpus.min(8.0), gpus - 8.0, 8.0 - gpus].map(|gpus| gpus.max(0.0) * 86_400.0);
            json!({"date": date, "rows": [{"own": own, "borrowed": borrowed, "unused": unused}]})
        });
        let spec = json!({"format": 1, "tenant": "alpha", "days": of_month.collect::<Value>()});
        admin
            .create(&object("sublet.dev/v1alpha1", "UsageRecord", &UsageRecord::month_name("alpha", first), spec))
            .ok();
    }
    teams
}

#[test]
fn the_page_tells_the_story_live_by_keyboard_and_keeps_hostile_text_as_text() {
    let cluster = Cluster::private("console");
    let (console, mut browser) = (Console::start(cluster.sublet_command("console")), Browser::start());
    let photograph =
        |browser: &mut Browser, name: &str| browser.photograph(&cluster.dir.join(format!("logs/{name}.png")));
    browser.open(&console.url);
    browser.sees("#tenants", "No tenants that you can see");
    browser.sees("#queue", "Nothing is waiting");
    browser.sees("#idle", "No node agent reports");
    assert_eq!(browser.evaluate("location.hash"), "");
    photograph(&mut browser, "empty");

    let [alpha, beta, _gamma] = story(&cluster);
    browser.sees("#queue", "distill");
    browser.sees("#queue", "NoRoom");
    assert!(browser.sees("#events", "Reclaimed").contains("Fix: save checkpoints"));
    browser.sees("#events", "did you mean 80GB?");
    browser.sees("#idle", "notebook");
    browser.sees("#tenants", "borrows");
    browser.evaluate(
        "document.querySelector('#tenants button').click(); document.querySelector('#tenants button').click()",
    );
    browser.sees("#history", "Borrowed");
    assert!(browser.evaluate("['borrowed', 'idle'].every((mark) => document.querySelector(`#map .${mark}`))") == true);
    browser.resize(1360, 1030);
    photograph(&mut browser, "light");

    browser.evaluate("document.getElementById('theme').focus()");
    browser.press("Enter");
    assert_eq!(browser.evaluate("getComputedStyle(document.body).backgroundColor"), "rgb(14, 17, 22)");
    browser.press("/");
    browser.write("h100-");
    browser.press("Tab ArrowRight Enter");
    browser.sees("#node", "h100-2");
    photograph(&mut browser, "dark");

    browser.press("n");
    browser.write("busybox");
    browser.press("Tab");
    browser.write("echo $HOME");
    browser.press("Tab Tab Tab Tab Tab");
    browser.write(HOSTILE);
    browser.press("Enter");
    browser.sees("#refusal", HOSTILE);
    photograph(&mut browser, "form");
    browser.evaluate("document.querySelector('[name=gpuMemory]').select()");
    browser.write("3Gi");
    browser.press("Enter");
    browser.sees("#toast", "is submitted");
    let made = alpha
        .admin
        .list("jobs")
        .into_iter()
        .find(|job| job["metadata"]["name"].as_str().unwrap().starts_with("busybox-"));
    assert_eq!(
        made.unwrap()["spec"]["template"]["spec"]["containers"][0]["command"],
        json!(["sh", "-c", "echo $$HOME"])
    );

    let mallory = beta.user(&format!("'{HOSTILE}' --as-group beta"));
    let owner = json!([{"apiVersion": "example.com/v1", "kind": "Thing", "name": "</td><script>alert(2)</script>", "uid": "1", "controller": true}]);
    mallory
        .create(&gpu_pod("odd", 1).set("/metadata/ownerReferences", owner).set("/spec/nodeSelector/no", "node"))
        .ok();
    assert!(browser.sees("#queue", HOSTILE).contains("</td><script>alert(2)</script>"));
    browser.sees("#events", HOSTILE);
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main script').length"), 0);
    browser.resize(420, 900);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    photograph(&mut browser, "narrow");
    browser.complaints.retain(|complaint| !complaint.contains("status of 403"));
    assert_eq!(browser.complaints, [""; 0]);

    drop(console);
    browser.sees("#banner", "What you see is out of date");
}

#[test]
fn each_viewer_has_only_their_own_rights_and_other_origins_have_none() {
    let (cluster, test_pool) = (Cluster::shared(), TestPool::new("seen", &[4]));
    let (owner, guest) = (
        test_pool.owner(2),
        test_pool.guest(
            json!({"members": [{"user": "seen-guest-editor"}, {"serviceAccount": "tenant-seen-guest/default"}]}),
        ),
    );
    owner.editor.create(&list([test_pool.pod("secret-runs", 2), test_pool.pod("secret-waits", 4)])).ok();
    owner.editor.create(&unclassed_pod("secret-refused", 1)).forbidden("class-required");
    guest.editor.create(&list([test_pool.pod("mine-runs", 1), test_pool.pod("mine-waits", 4)])).ok();
    let admins = Console::start(cluster.sublet_command("console"));
    let held = |state: &Value| {
        state["nodes"].as_array().unwrap().iter().find(|node| node["name"] == "seen-0").map(|node| node["held"].clone())
    };
    let has_all = |state: Value, names: &[&str]| {
        Some(state.clone()).filter(|state| names.iter().all(|name| state.to_string().contains(name))).ok_or(state)
    };
    eventually(|| has_all(admins.get("state", &admins.key()), &["secret-waits", "secret-refused", "mine-waits"]));

    let key = admins.key();
    for (headers, expected) in [
        (&[][..], 401),
        (&["Authorization: Bearer 00000000000000000000000000000000"], 401),
        (&[&key, "Host: evil.example"], 403),
        (&[&key, "Origin: http://evil.example"], 403),
        (&[&key, "Origin: http://127.0.0.1:1"], 403),
        (&[&key, "Sec-Fetch-Site: cross-site"], 403),
    ] {
        let (status, body) = http(admins.port, "GET /api/v1/state", headers, "").unwrap();
        let reason = if expected == 401 { "open the whole address" } else { "only its own page" };
        assert!(status == expected && body.contains(reason), "{headers:?}: {status} {body}");
    }
    cluster.sublet("console --listen 0.0.0.0:0").bad_input("only on loopback");

    // As in the cluster: with its own role, and the viewer's token.
    cluster.admin().run("create clusterrolebinding seen --clusterrole sublet:console --user seen-owner-editor").ok();
    eventually_eq(|| owner.editor.can("list gpunodes"), true);
    let (proxied, local) = (
        Console::start(owner.sublet_command("console --behind-proxy")),
        Console::start(guest.sublet_command("console")),
    );
    let token = format!("X-Forwarded-Access-Token: {}", guest.admin.run("create token default").ok());
    let mine = json!({"tenant": "seen-guest", "gpus": 1.0, "borrowed": true, "idle": false});
    let others = json!({"tenant": null, "gpus": 2.0, "borrowed": false, "idle": false});
    for (console, credential, expected) in
        [(&local, local.key(), json!([mine])), (&proxied, token.clone(), json!([mine, others]))]
    {
        eventually_eq(|| held(&console.get("state", &credential)), Some(expected));
        let all = || json!([console.get("state", &credential), console.get("nodes/seen-0", &credential)]);
        let all = eventually(|| has_all(all(), &["mine-runs", "mine-waits", "NoRoom"]));
        prints_as_released("console", &json!({"state": all[0], "node": all[1]}));
        let all = all.to_string();
        assert!(!all.contains("secret") && !all.contains("seen-owner"), "{all}");
        assert_eq!(http(console.port, "GET /api/v1/tenants/seen-owner/history", &[&credential], "").unwrap().0, 404);
        console.get("tenants/seen-guest/history", &credential);
    }
    for (credential, reason) in
        [("Accept: */*", "passed on no token"), ("Authorization: Bearer forged", "Unauthorized")]
    {
        let (status, body) = http(proxied.port, "GET /api/v1/state", &[credential], "").unwrap();
        assert!(status == 401 && body.contains(reason), "{status} {body}");
    }

    let post = |namespace: &str, kind: &str, job: Value| {
        http(
            proxied.port,
            &format!("POST /api/v1/namespaces/{namespace}/jobs"),
            &[&token, &format!("Content-Type: {kind}")],
            &job.to_string(),
        )
        .unwrap()
    };
    let job = json!({"image": "busybox", "name": "posted", "class": "training"});
    for (namespace, kind, job, status, words) in [
        ("tenant-seen-owner", "application/json", job.clone(), 403, "cannot create resource"),
        ("tenant-seen-guest", "text/plain", job.clone(), 415, "application/json"),
        ("tenant-seen-guest", "application/json", job.clone().set("/gpu", 1), 422, "unknown field `gpu`"),
        ("tenant-seen-guest", "application/json", job.clone().set("/gpus", 99), 403, "Fix: "),
        ("tenant-seen-guest", "application/json", job.clone(), 201, "posted"),
        ("tenant-seen-guest", "application/json", job, 409, "choose another name"),
    ] {
        let answer = post(namespace, kind, job);
        assert!(answer.0 == status && answer.1.contains(words), "{answer:?}");
    }
    guest.admin.sees(
        "job posted",
        "/metadata/annotations/sublet.dev~1submitter",
        "system:serviceaccount:tenant-seen-guest:default",
    );
}
