use serde_json::json;
use sublet_api::WorkloadClass;

use crate::*;

pub(crate) fn job(tenant: &str, submitted: i64, duration: i64, gpus: u32) -> Job {
    Job {
        tenant: tenant.into(),
        submitted: submitted * 1000,
        duration: duration * 1000,
        gpus,
        class: WorkloadClass::Training,
        compute: Compute::default(),
        pool: None,
        limit: None,
        user: String::new(),
    }
}

pub(crate) fn outcomes(scenario: &Scenario) -> [Outcome; 4] {
    compare(scenario, &Policy::ALL.map(|policy| replay(scenario, policy).unwrap()))
}

/// Two nodes of 8 GPUs, and two tenants that are guaranteed one each.
fn scenario(jobs: Vec<Job>) -> Scenario {
    let tenant = |name: &str| (name.into(), serde_json::from_value(json!({"gpus": {"guaranteed": 8}})).unwrap());
    Scenario {
        jobs,
        nodes: vec![NodeShape::with_gpus(8); 2],
        tenants: [tenant("a"), tenant("<b>")].into(),
        lost_seconds: 100,
        ..Scenario::default()
    }
}

/// `a` wants both nodes, and later the other tenant wants its own.
fn contest() -> Scenario {
    scenario(vec![job("a", 0, 4000, 8), job("a", 0, 4000, 8), job("<b>", 1000, 500, 8)])
}

fn mean_waits(outcome: &Outcome) -> Vec<Option<f64>> {
    outcome.tenants.iter().map(|tenant| tenant.waits.mean_wait_seconds).collect()
}

#[test]
fn sublet_lends_and_takes_back_where_the_others_do_only_one_of_those() {
    let [sublet, quotas, first_come, _] = outcomes(&contest());
    // The owner waits for the grace period, and the borrower for the owner's job.
    assert_eq!(mean_waits(&sublet), [Some(30.0), Some(250.0)]);
    assert_eq!((sublet.waits.evictions, sublet.lost_gpu_hours, sublet.use_percent), (1, 0.3, 100.0));
    assert_eq!(mean_waits(&quotas), [Some(0.0), Some(2000.0)]);
    assert_eq!((quotas.waits.evictions, quotas.use_percent), (0, 56.25));
    assert_eq!(mean_waits(&first_come), [Some(3000.0), Some(0.0)]);
    assert_eq!(first_come.tenants[0].fair_share_percent, 14.29);
    assert!(sublet.fairness > quotas.fairness && quotas.fairness > first_come.fairness);
}

#[test]
fn a_job_larger_than_a_node_runs_whole_or_never() {
    let jobs = vec![job("<b>", 0, 100, 8), job("a", 10, 100, 13), job("a", 20, 100, 17)];
    let [sublet, quotas, ..] = outcomes(&scenario(jobs));
    assert_eq!((mean_waits(&sublet), sublet.waits.never_ran), (vec![Some(0.0), Some(90.0)], 1));
    assert_eq!((mean_waits(&quotas), quotas.waits.never_ran), (vec![Some(0.0), None], 2));
}

#[test]
fn every_job_of_a_crowded_trace_runs_to_its_end() {
    let mut rng = fastrand::Rng::with_seed(1);
    let classes = [WorkloadClass::Training, WorkloadClass::BatchInference, WorkloadClass::Interactive];
    let random = |_| Job {
        class: classes[rng.usize(..3)],
        ..job(["a", "<b>"][rng.usize(..2)], rng.i64(0..20_000), rng.i64(1..1200), [1, 1, 2, 4, 8, 12][rng.usize(..6)])
    };
    let [outcome, ..] = outcomes(&scenario((0..120).map(random).collect()));
    assert_eq!((outcome.waits.jobs, outcome.waits.never_ran), (120, 0));
    assert!(outcome.waits.evictions > 0 && outcome.use_over_time.iter().all(|used| *used <= 100.0), "{outcome:?}");
}

#[test]
fn the_plot_has_each_policy_and_keeps_names_as_text() {
    let svg = plot(&outcomes(&contest()));
    assert_eq!((svg.matches("<polyline").count(), svg.matches("<circle").count()), (4, 12));
    assert!(svg.contains(">&lt;b&gt;</text>") && !svg.contains("NaN"), "{svg}");
}

#[test]
fn without_a_budget_the_trace_suggests_one() {
    assert_eq!(nodes_for(&contest().jobs, 8), 4);
    assert_eq!(guarantees_by_use(&contest().jobs, 34), [("a".into(), 32), ("<b>".into(), 2)].into());
}

#[test]
fn a_tenant_in_audit_is_replayed_as_it_would_be_enforced() {
    let mut audited = contest();
    audited.tenants.values_mut().for_each(|spec| spec.rules.mode = Some(sublet_api::Mode::Audit));
    assert_eq!(outcomes(&audited), outcomes(&contest()));
}

fn with_spec(scenario: &mut Scenario, tenant: &str, spec: serde_json::Value) {
    scenario.tenants.insert(tenant.into(), serde_json::from_value(spec).unwrap());
}

fn sublets_waits(scenario: &Scenario) -> Vec<Option<f64>> {
    mean_waits(&outcomes(scenario)[0])
}

#[test]
fn a_reservation_a_window_and_a_budget_count() {
    let time = |seconds| sublet_cluster::Time(0).after(seconds).to_string();
    let mut reserved = scenario(vec![job("<b>", 0, 9000, 8), job("a", 100, 500, 16)]);
    assert_eq!(sublets_waits(&reserved), [Some(0.0), Some(8900.0)]);
    let spec = json!({"tenant": "a", "gpus": 8, "start": time(1000), "end": time(2000)});
    let refusal = reserved.reserve("r", &serde_json::from_value(spec.clone()).unwrap()).unwrap_err();
    assert!(refusal.to_string().contains("8 are missing"), "{refusal}");
    let from = vec![sublet_api::Lender { tenant: "<b>".into(), gpus: 8 }];
    reserved.reserve("r", &sublet_api::GpuReservationSpec { from, ..serde_json::from_value(spec).unwrap() }).unwrap();
    assert_eq!(sublets_waits(&reserved)[1], Some(932.0));

    let mut closed = scenario(vec![job("a", 100, 500, 8)]);
    let spec = serde_json::from_value(json!({"nodeSelector": {}, "start": time(0), "end": time(1000)})).unwrap();
    closed.calendar.windows.extend(sublet_cluster::Window::new("all", &spec));
    assert_eq!(sublets_waits(&closed), [Some(900.0)]);

    let mut spent = scenario(vec![job("a", 0, 3600, 8), job("a", 86_400, 60, 8)]);
    with_spec(&mut spent, "a", json!({"gpus": {"guaranteed": 8, "hoursPerMonth": 8, "whenSpent": "wait"}}));
    assert_eq!(sublets_waits(&spent), [Some(30.0 * 86_400.0 / 2.0)]);
    with_spec(&mut spent, "a", json!({"gpus": {"guaranteed": 8, "hoursPerMonth": 0, "whenSpent": "wait"}}));
    assert_eq!(outcomes(&spent)[0].waits.never_ran, 2);
}

#[test]
fn with_true_limits_or_longer_ones_no_job_starts_after_its_latest_start() {
    for (seed, most) in [(1, 1.0), (2, 1.0), (3, 5.0)] {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut random = |at: i64| {
            job(["a", "<b>"][rng.usize(..2)], at * 400, rng.i64(60..6000), [1, 1, 1, 2, 4, 8][rng.usize(..6)])
        };
        let mut scenario = scenario((0..60).map(&mut random).collect());
        invent_limits(&mut scenario.jobs, most, seed);
        let accuracy = judge_estimates(&scenario, &replay(&scenario, Policy::Sublet).unwrap(), 60).unwrap();
        assert!(accuracy.promised > 20 && accuracy.late + accuracy.outranked == 0, "{accuracy:?}");
    }
}
