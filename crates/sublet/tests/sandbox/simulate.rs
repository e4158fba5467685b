//! `sublet simulate`, which needs no cluster.

use crate::harness::*;

fn simulate(flags: &str, trace: &str) -> Outcome {
    run(sublet_command(&format!("simulate --trace - {flags}")).current_dir(repository("")), trace)
}

#[test]
fn an_admin_tries_a_budget_on_a_trace() {
    let (folder, trace) =
        (tempfile::tempdir().unwrap(), std::fs::read_to_string(repository("examples/jobs.csv")).unwrap());
    let svg = folder.path().join("plot.svg");
    let report = simulate(&format!("--tenants examples/tenants.yaml -o json --svg {svg:?}"), &trace).json();
    let [sublet, quotas, first_come] = [0, 1, 2].map(|policy| &report["policies"][policy]);
    let number = |outcome: &Value, field: &str| outcome[field].as_f64().unwrap();
    assert!(number(sublet, "mean_wait_seconds") < number(quotas, "mean_wait_seconds"), "{report}");
    assert!(number(sublet, "fairness") > number(first_come, "fairness"), "{report}");
    assert!(number(sublet, "evictions") > 0.0 && sublet["never_ran"] == 0, "{report}");
    assert!(std::fs::read_to_string(svg).unwrap().contains(">gamma</text>"));
    assert!(simulate("--nodes 3", &trace).ok().contains("Nodes: 3. GPUs: 24."));
}

#[test]
fn guarantees_in_several_pools_add_up() {
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    let t4 = pool("t4", json!({"nodeSelector": {"matchLabels": {"card": "t4"}}}));
    let budget = json!({"gpus": {"guaranteed": 8, "pools": {"t4": {"guaranteed": 2}}}});
    std::fs::write(&file, list([t4, tenant("a", budget)]).to_string()).unwrap();
    let outcome = simulate(&format!("--tenants {:?} -o json", file.path()), "tenant,submit_s,duration_s,gpus\na,0,1,1");
    assert!(outcome.stderr.contains("--nodes names no pools"), "{outcome:#?}");
    assert_eq!(outcome.json()["policies"][0]["tenants"][0]["guaranteed"], 10);
}

#[test]
fn a_bad_trace_is_refused_with_its_line() {
    let head = "tenant,submit_s,duration_s,gpus,class\n";
    for (flags, rows, reason) in [
        ("", "a,0,1h,1", "<stdin>:2: duration_s is \"1h\"; write a plain number"),
        ("", "a,0,1,1\na,0,1,0", "<stdin>:3: gpus is \"0\""),
        ("", "a,0,1,1\nTotal,0,1,1", "<stdin>:3: this row is a total"),
        ("", "a,0,1,1,urgent", "<stdin>:2: class has to be"),
        ("--tenants examples/tenants.yaml", "delta,0,1,1", "<stdin>:2: --tenants holds no Tenant \"delta\""),
        ("--nodes 0", "a,0,1,1", "give --nodes a number from 1"),
        ("--format openb", "a,0,1,1", "needs --nodes"),
    ] {
        simulate(flags, &format!("{head}{rows}")).bad_input(reason);
    }
}

#[test]
#[ignore = "needs SUBLET_CORPUS"]
fn openb_packs_as_published() {
    let [nodes, pods] =
        ["node_list_gpu_node", "pod_list_default"].map(|name| corpus(&format!("traces/openb/openb_{name}.csv")));
    let report =
        sublet(&format!("simulate --format openb --nodes {nodes:?} --trace {pods:?} --seed 42 -o json"), "").json();
    let percent = |report: &Value| report["allocation_percent"].as_f64().unwrap();
    // The ranges of the published runs, of which FGD's begins at 95.27.
    assert!(percent(&report) >= 95.27 && (92.87..=93.25).contains(&percent(&report["best_fit"])), "{report}");
    assert!(percent(&report["whole_cards"]) > percent(&report["whole_cards"]["best_fit"]), "{report}");
}

#[test]
#[ignore = "needs SUBLET_CORPUS"]
fn the_first_weeks_of_philly_wait_less_than_under_static_quotas() {
    let trace = std::fs::read_to_string(corpus("traces/philly/philly_jobs.csv")).unwrap();
    let is_early =
        |line: &&str| line.split(',').nth(1).unwrap().parse().map_or(true, |seconds: u32| seconds < 14 * 86_400);
    let trace = trace.lines().filter(is_early).collect::<Vec<_>>().join("\n");
    let report =
        simulate(&format!("--format philly -o json --nodes {:?}", corpus("traces/philly/philly_vc.csv")), &trace)
            .json();
    let [sublet, quotas] = [0, 1].map(|policy| &report["policies"][policy]);
    assert_eq!((&report["gpus"], &sublet["never_ran"]), (&json!(2816), &json!(0)));
    assert!(sublet["mean_wait_seconds"].as_f64() < quotas["mean_wait_seconds"].as_f64(), "{report}");
}

#[test]
fn a_trace_has_limits_and_people_and_meets_a_calendar_by_its_date() {
    let folder = tempfile::tempdir().unwrap();
    let (calendar, nodes) = (folder.path().join("calendar.json"), folder.path().join("nodes.csv"));
    let dated = |kind: &str, mut spec: Value| {
        (spec["start"], spec["end"]) = (json!("2027-03-02T09:00:00+01:00"), json!("2027-03-02T09:00:00Z"));
        let object =
            json!({"apiVersion": "sublet.dev/v1alpha1", "kind": kind, "metadata": {"name": "x"}, "spec": spec});
        std::fs::write(&calendar, object.to_string()).unwrap();
    };
    std::fs::write(&nodes, "nodes,labels\n1,rack=7 zone=a").unwrap();
    let trace = "tenant,submit_s,duration_s,gpus,limit_s,user\na,0,9000,8,600,ann\na,1,60,8,60,bob";
    let flags = format!("--tenants {calendar:?} --nodes {nodes:?} --estimates 9 -o json");

    dated("MaintenanceWindow", json!({"nodeSelector": {"matchLabels": {"rack": "7"}}}));
    assert!(simulate(&flags, trace).stderr.contains("give --start its date"));
    let report = simulate(&format!("{flags} --start 2027-03-02T08:00:00Z"), trace).json();
    assert_eq!(report["policies"][0]["p95_wait_seconds"], 4199.0);
    let estimates = ["promised", "late", "median_error_seconds"].map(|field| report["estimates"][field].as_f64());
    assert_eq!(estimates, [Some(2.0), Some(0.0), Some(0.0)], "{report}");

    dated("GpuReservation", json!({"tenant": "a", "gpus": 1}));
    let flags = format!("{flags} --start 2027-03-02T08:00:00Z");
    simulate(&flags, trace).bad_input("8 are promised to the guarantee of tenant a");
}
