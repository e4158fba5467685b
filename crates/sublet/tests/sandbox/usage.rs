//! Usage records and `sublet usage`.

use jiff::{Span, Timestamp};
use sublet_api::UsageRecord;

use crate::harness::*;

const SUBMITTER: &str = "/metadata/annotations/sublet.dev~1submitter";

#[test]
fn the_submitter_is_the_person_and_nobody_can_put_another_in_their_place() {
    let team = Team::new("signed", json!({"members": [{"user": "ida"}, {"user": "tom"}]}));
    let (ida, tom) = (team.user("ida"), team.user("tom"));
    let forged = gpu_pod("bare", 1).annotate("sublet.dev/submitter", "tom");
    let service = deployment("web", &forged).annotate("sublet.dev/submitter", "tom");
    let nightly = object(
        "batch/v1",
        "CronJob",
        "nightly",
        json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("", &forged)["spec"]}}),
    );
    ida.apply(&list([forged, service.clone(), nightly])).ok();
    tom.run("annotate --overwrite deployment web sublet.dev/submitter=tom").ok();
    tom.replace(&service.set("/metadata/annotations", json!({})).set("/spec/replicas", 2)).ok();
    tom.run("annotate --overwrite pod bare sublet.dev/submitter=tom").forbidden("sublet.dev/ keys");
    eventually_eq(|| team.running().len(), 3);
    assert!(ida.list("pods,deployments,cronjobs").iter().all(|object| object.pointer(SUBMITTER).unwrap() == "ida"));
}

#[test]
fn usage_is_priced_as_it_stood_survives_a_crash_and_its_tenant_and_shows_the_outage() {
    let cluster = Cluster::without_sublet("usage");
    let (admin, today) = (cluster.admin(), sublet_usage::day_of(Timestamp::now()));
    let serve = Serve::install(&cluster);
    let price = |price: u32| {
        admin.apply(&settings(json!({"usage": {"labels": ["project"], "prices": [{"gpuHour": price}]}}))).ok()
    };
    price(3600);
    let (team, other) = (
        Team::on(
            &cluster,
            "alpha",
            json!({"members": [{"user": "alpha-editor"}, {"user": "=cmd|' /C calc'!A0, \"x\""}], "gpus": {"guaranteed": 1}}),
        ),
        Team::on(&cluster, "beta", json!({"gpus": {"guaranteed": 2}})),
    );
    let start = Timestamp::now();
    let mut create = team.admin.command("create -f -");
    run(
        create.args(["--as", "=cmd|' /C calc'!A0, \"x\""]),
        &job("train", &gpu_pod("", 4).label("project", "apollo")).to_string(),
    )
    .ok();
    let report = |flags: &str| cluster.sublet(&format!("usage -o json {flags}")).json();
    let seconds = |row: &Value, field: &str| row[field].as_f64().unwrap_or(0.0) * 3600.0;
    let row = || {
        report("--tenant alpha --by class,model,label:project")["rows"]
            .as_array()
            .unwrap()
            .last()
            .cloned()
            .unwrap_or_default()
    };
    let first = eventually(|| Some(row()).filter(|row| seconds(row, "gpuHours") > 1.0).ok_or("it is not in yet"));
    assert_eq!(
        [&first["class"], &first["model"], &first["label:project"]],
        ["training", "NVIDIA-H100-80GB-HBM3", "apollo"]
    );
    assert!((seconds(&first, "borrowedGpuHours") - 3.0 * seconds(&first, "ownGpuHours")).abs() < 0.1, "{first}");
    assert!((first["cost"].as_f64().unwrap() - seconds(&first, "gpuHours")).abs() < 0.1, "{first}");
    let csv = team.sublet("usage --by user -o csv").ok();
    assert!(csv.starts_with("user,gpuHours,") && csv.contains("\n\"'=cmd|' /C calc'!A0, \"\"x\"\"\","), "{csv}");
    assert!(!team.sublet("usage").ok().contains("beta"));
    team.sublet("usage --tenant beta").bad_input("you are a member of no tenant beta");

    // The last leader also left a day that it had not filed, and months of which one is too old.
    let port = serve.port;
    other.editor.create(&gpu_pod("lost", 1)).ok();
    eventually_eq(|| admin.get("usagerecord beta.current")["spec"]["rates"].to_string().contains("training"), true);
    drop(serve);
    // Nothing is left to say when it ended.
    other.editor.run("delete pod lost").ok();
    let record = |name: &str, period: &str, date| {
        let spec = json!({"format": 1, "tenant": "gone", "days": [{"date": date, "rows": [{"own": 3600}]}]});
        object("sublet.dev/v1alpha1", "UsageRecord", name, spec).label(UsageRecord::PERIOD, period)
    };
    let month = |date| record(&UsageRecord::month_name("gone", date), &UsageRecord::period(date), date);
    let (yesterday, [kept, dropped]) =
        (today.yesterday().unwrap(), [13, 16].map(|months| today - Span::new().months(months)));
    admin.create(&list([record("gone.current", "current", yesterday), month(kept), month(dropped)])).ok();
    price(0);
    admin.run("delete leases operator queue -n sublet-system").ok();
    let _serve = Serve::start(&cluster, port);
    admin.sees_gone(&format!("usagerecord {}", UsageRecord::month_name("gone", dropped)));
    admin.sees(
        &format!("usagerecord {}", UsageRecord::month_name("gone", yesterday)),
        "/spec/days/0/date",
        yesterday.to_string(),
    );
    assert_eq!(
        [report("--tenant gone"), report("--tenant gone --since 2000-01")]
            .map(|found| found["rows"][0]["gpuHours"].clone()),
        [1.0, 2.0]
    );

    admin.run("delete tenant alpha").ok();
    team.clear();
    admin.sees("usagerecord alpha.current", "/spec/rates", Value::Null);
    let (last, all) = (row(), report(""));
    let time = |value: &Value| value.as_str().unwrap().parse::<Timestamp>().unwrap();
    assert!(start < time(&all["gaps"][0]["from"]) && time(&all["gaps"][0]["from"]) < time(&all["gaps"][0]["until"]));
    assert_eq!(json!([report("--tenant alpha")["gaps"], all["tenantsWithGaps"]]), json!([[], ["beta"]]));
    assert!(
        seconds(&last, "gpuHours") > seconds(&first, "gpuHours")
            && seconds(&last, "gpuHours") / 4.0 < Timestamp::now().duration_since(start).as_secs_f64()
    );
    assert!(
        last["cost"].as_f64() >= first["cost"].as_f64() && last["cost"].as_f64().unwrap() < seconds(&last, "gpuHours"),
        "{last}"
    );
    assert_eq!(
        all["rows"].as_array().unwrap().iter().map(|row| &row["tenant"]).collect::<Vec<_>>(),
        ["alpha", "beta", "gone"]
    );
    assert!(other.sublet("usage").stderr.contains("Gap: usage from "));

    cluster.sublet("usage --since tuesday").bad_input("write a day such as");
    cluster.sublet("usage --since 2026-02 --until 2026-01").bad_input("choose an earlier day");
    admin.patch("usagerecord gone.current", json!({"spec": {"format": 2}})).ok();
    cluster.sublet("usage").bad_input("gone.current has format 2");
}
