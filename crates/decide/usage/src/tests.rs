use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sublet_api::{SettingsSpec, TenantSpec, UsageRecord, UsageRecordSpec, UsageSettings};
use sublet_cluster::state::ClusterState;
use sublet_cluster::views::{Holding, Holdings, holdings};
use sublet_cluster::{Node, Pod, PodReader, Snapshot, Time};
use sublet_gpu::Gpus;

use crate::*;

/// What the API server would hold, by name.
#[derive(Default)]
struct Store {
    records: BTreeMap<String, UsageRecordSpec>,
    watermark: Option<Timestamp>,
}

impl Store {
    /// Only the first `writes` of the flush are made.
    fn flush(&mut self, meter: &mut Meter, mut writes: usize) {
        let mut may_write = || writes.checked_sub(1).map(|left| writes = left).is_some();
        let (changes, time) = meter.take_changes();
        for Change { finished, current } in changes {
            for day in finished.chunks(1).filter(|_| may_write()) {
                let month = self.records.entry(UsageRecord::month_name(&current.tenant, day[0].date)).or_default();
                (month.tenant, month.days) = (current.tenant.clone(), with_days(month.days.clone(), day));
            }
            may_write().then(|| self.records.insert(UsageRecord::current_name(&current.tenant), current));
        }
        self.watermark = may_write().then_some(time).or(self.watermark);
    }

    fn read(&self) -> Stored {
        let (current, months) = self.records.values().cloned().partition(|record| record.through.is_some());
        Stored { watermark: self.watermark, labels: Vec::new(), current, months }
    }

    fn report(&self, by: &str, now: Timestamp) -> Report {
        let by = by.split(',').map(|name| name.parse().unwrap()).collect();
        Query { since: "2020-01-01".parse().unwrap(), until: day_of(now), by, rolled_up: BTreeMap::new() }
            .report(self.read(), now)
    }
}

fn at(time: &str) -> Timestamp {
    format!("{time}Z").parse().unwrap()
}

const ALWAYS: Range<Timestamp> = Timestamp::MIN..Timestamp::MAX;

/// Tenant `a`'s pods, each by its submitter, its GPUs and its tenure.
#[derive(Default)]
struct Work {
    pods: Vec<(String, Gpus, Range<Timestamp>)>,
    guaranteed: u32,
    reservations: Vec<(i64, Range<Timestamp>)>,
    settings: UsageSettings,
}

impl Work {
    fn of(user: &str, gpus: u32) -> Self {
        Self { pods: vec![(user.into(), Gpus::cards(gpus), ALWAYS)], ..Self::default() }
    }

    fn with_timelines(&self, act: impl FnOnce(&Timelines)) {
        let mut reader = PodReader::default();
        let mut pod = |(index, (user, ..)): (usize, &(String, _, _))| {
            let metadata = json!({"uid": index.to_string(), "annotations": {"sublet.dev/submitter": user}});
            reader.read(&json!({"metadata": metadata, "spec": {"nodeName": "n"}})).unwrap()
        };
        let pods: Vec<_> = self.pods.iter().enumerate().map(&mut pod).collect();
        let entry = |pod: &Pod| &self.pods[pod.uid.parse::<usize>().unwrap()];
        let holding = |pod| Holding {
            pod,
            tenant: Some("a"),
            pool: "default",
            node_pool: "default",
            model: entry(pod).0.chars().rev().take(63).collect(),
            gpus: entry(pod).1,
            borrowed: Gpus::ZERO,
        };
        let guarantees = vec![("a", "default", Gpus::cards(self.guaranteed))];
        let dated =
            |(gpus, period): &(i64, Range<Timestamp>)| ("a", "default", *gpus, period.start.into()..period.end.into());
        let reservations = self.reservations.iter().map(dated).collect();
        let holdings =
            Holdings { pods: pods.iter().map(holding).collect(), guarantees, reservations, ..Holdings::default() };
        act(&timelines(&holdings, &self.settings, |pod| entry(pod).2.clone()));
    }

    fn look(&self, meter: &mut Meter, now: Timestamp) {
        self.with_timelines(|timelines| meter.look(now, Some(timelines)));
        meter.settle(now);
    }

    fn recover(&self, meter: &mut Meter, now: Timestamp) {
        self.with_timelines(|timelines| meter.recover(now, timelines, |_| true));
    }
}

fn run(meter: &mut Meter, now: &mut Timestamp, seconds: i64) {
    *now += SignedDuration::from_secs(seconds);
    meter.look(*now, None);
    meter.settle(*now);
}

/// In GPU-seconds: own, borrowed and unused.
fn seconds(report: &Report) -> [f64; 3] {
    let line = &report.rows[0];
    [line.own_gpu_hours, line.borrowed_gpu_hours, line.unused_gpu_hours].map(|hours| (hours * 36_000.0).round() / 10.0)
}

#[test]
fn pods_that_come_and_go_between_two_looks_are_counted_exactly() {
    let (start, mut store) = (at("2026-12-31T10:00:00"), Store::default());
    let after = |tenths: i64| start + SignedDuration::from_millis(tenths * 100);
    let (mut meter, mut work) = (Meter::resume(Vec::new(), None, start), Work { guaranteed: 2, ..Work::default() });
    work.look(&mut meter, start);
    work.pods =
        vec![("ida".into(), Gpus::cards(2), after(2)..after(12)), ("tom".into(), Gpus::cards(1), after(7)..after(15))];
    work.look(&mut meter, after(30));
    store.flush(&mut meter, usize::MAX);
    assert_eq!(seconds(&store.report("tenant", after(30))), [2.3, 0.5, 3.7]);
}

#[test]
fn what_a_dead_watch_still_showed_is_not_billed_and_a_deleted_pod_leaves_a_gap() {
    let (start, mut store) = (at("2026-12-31T10:00:00"), Store::default());
    let after = |seconds| start + SignedDuration::from_secs(seconds);
    let (mut meter, mut work) = (Meter::resume(Vec::new(), None, start), Work::of("stays", 1));
    work.pods.extend(["ends", "vanishes"].map(|user| (user.into(), Gpus::cards(1), ALWAYS)));
    work.look(&mut meter, start);
    meter.look(after(38), None);
    meter.settle(after(10));
    store.flush(&mut meter, usize::MAX);
    assert_eq!(seconds(&store.report("tenant", after(38))), [0.0, 30.0, 0.0]);

    work.pods.pop();
    work.pods[1].2.end = after(25);
    work.recover(&mut meter, after(60));
    store.flush(&mut meter, usize::MAX);
    let report = store.report("tenant", after(60));
    assert_eq!(seconds(&report), [0.0, 60.0 + 25.0 + 10.0, 0.0]);
    assert_eq!(json!(report.gaps), json!([{"from": after(10), "until": after(60)}]));
}

#[test]
fn a_reservation_is_billed_by_its_dates_wherever_the_leader_goes_down() {
    let start = at("2026-12-31T10:00:00");
    let after = |seconds| start + SignedDuration::from_secs(seconds);
    // For 30 of 100 s, a tenant with 2 GPUs that uses 3 gets 4 more, or gives both.
    for (gpus, expected) in [(4, [230.0, 70.0, 90.0]), (-2, [140.0, 160.0, 0.0])] {
        for down in [None, Some(10), Some(20), Some(35), Some(50), Some(70)] {
            let reservations = vec![(gpus, after(20)..after(50))];
            let work = Work { guaranteed: 2, reservations, ..Work::of("ida", 3) };
            let (mut meter, mut store) = (Meter::resume(Vec::new(), None, start), Store::default());
            work.look(&mut meter, start);
            work.look(&mut meter, after(down.unwrap_or(100)));
            store.flush(&mut meter, usize::MAX);
            let mut meter = Meter::resume(store.read().current, store.watermark, after(100));
            work.recover(&mut meter, after(100));
            store.flush(&mut meter, usize::MAX);
            let report = store.report("tenant", after(100));
            assert_eq!((seconds(&report), report.gaps), (expected, Vec::new()), "{gpus} GPUs, down from {down:?}");
        }
    }
}

#[test]
fn hours_without_a_price_are_a_line_of_their_own() {
    let (mut now, mut store) = (at("2026-12-31T10:00:00"), Store::default());
    let (mut meter, mut work) = (Meter::resume(Vec::new(), None, now), Work::of("ida", 1));
    work.look(&mut meter, now);
    run(&mut meter, &mut now, 7200);
    work.settings = serde_json::from_value(json!({"prices": [{"gpuHour": 3}]})).unwrap();
    work.look(&mut meter, now);
    run(&mut meter, &mut now, 3600);
    store.flush(&mut meter, usize::MAX);
    let lines: Vec<_> = store.report("tenant", now).rows.iter().map(|it| (it.gpu_hours, it.priced, it.cost)).collect();
    assert_eq!(lines, [(1.0, true, Some(3.0)), (2.0, false, None)]);
}

#[test]
fn a_guarantee_covers_the_higher_class_first_and_each_part_has_its_price() {
    let settings: SettingsSpec =
        serde_json::from_value(json!({"usage": {"labels": ["project"], "currency": "EUR", "prices": [
            {"model": "A10", "gpuHour": 99},
            {"model": "A100", "gpuHour": 3600, "borrowedGpuHour": 1800},
            {"gpuHour": 0, "unusedGpuHour": 900},
        ]}}))
        .unwrap();
    let spec = |spec: Value| serde_json::from_value::<TenantSpec>(spec).unwrap();
    let parent = spec(json!({"namespaces": ["parent"], "gpus": {"guaranteed": 5}}));
    let child = spec(json!({"namespaces": ["child"], "parent": "parent", "gpus": {"guaranteed": 3}}));
    let labels = json!({"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB"});
    let node = json!({"metadata": {"name": "n", "labels": labels}, "status": {"allocatable": {"nvidia.com/gpu": 8}}});
    let (node, mut reader) = (Node::from_object(&node, &settings.catalogue), PodReader::default());
    let pods = [("child", "interactive", "ida"), ("child", "training", "tom"), ("kube-system", "training", "")].map(
        |(namespace, class, user)| {
            let labels = json!({"project": class, "other": "x"});
            let metadata =
                json!({"namespace": namespace, "labels": labels, "annotations": {"sublet.dev/submitter": user}});
            let containers = json!([{"resources": {"limits": {"nvidia.com/gpu": 2}}}]);
            let spec =
                json!({"nodeName": "n", "priorityClassName": format!("sublet-{class}"), "containers": containers});
            reader.read(&json!({"metadata": metadata, "spec": spec})).unwrap()
        },
    );
    let snapshot = Snapshot {
        settings: Arc::new(settings.clone()),
        tenants: [("parent".into(), Arc::new(parent)), ("child".into(), Arc::new(child))].into(),
        nodes: vec![Arc::new(node)],
        pods: pods.map(Arc::new).into(),
        ..Snapshot::default()
    };
    let state = ClusterState::new(&Arc::new(snapshot), Time(0));
    let row = |class: &str, user: &str, mut amounts: Value| {
        let key = json!({"pool": "default", "model": "NVIDIA-A100-SXM4-80GB", "class": class, "user": user, "currency": "EUR"});
        amounts.as_object_mut().unwrap().extend(key.as_object().unwrap().clone());
        amounts["labels"] = json!({"project": class});
        amounts
    };
    let holdings = holdings(&state);
    let timelines = timelines(&holdings, &settings.usage, |_| ALWAYS);
    let rates = timelines.iter().map(|(tenant, timeline)| (*tenant, json!(timeline.rates_at(Timestamp::UNIX_EPOCH))));
    assert_eq!(
        rates.collect::<Value>(),
        json!({
            "child": [
                row("interactive", "ida", json!({"own": 1.0, "borrowed": 1.0, "cost": 1.5})),
                row("training", "tom", json!({"own": 2.0, "cost": 2.0})),
            ],
            "parent": [{"pool": "default", "currency": "EUR", "unused": 2.0, "cost": 0.5}],
        })
    );
}

#[test]
fn running_work_is_split_at_midnight_and_needs_no_write_while_it_runs() {
    let (mut now, mut store) = (at("2026-12-31T23:00:00"), Store::default());
    let mut meter = Meter::resume(Vec::new(), None, now);
    Work::of("ida", 2).look(&mut meter, now);
    store.flush(&mut meter, usize::MAX);
    run(&mut meter, &mut now, 1800);
    assert!(meter.take_changes().0.is_empty());
    run(&mut meter, &mut now, 3600);
    store.flush(&mut meter, usize::MAX);
    run(&mut meter, &mut now, 900);
    store.flush(&mut meter, usize::MAX);
    let hours: Vec<_> =
        store.report("month", now).rows.iter().map(|row| (row.key["month"].clone(), row.gpu_hours)).collect();
    assert_eq!(hours, [("2026-12".into(), 2.0), ("2027-01".into(), 1.5)]);
    assert_eq!(store.records["a.current"].days.len(), 1);

    let later = now + SignedDuration::from_mins(5);
    let report = store.report("tenant", later);
    assert_eq!((report.rows[0].gpu_hours, report.gaps[0].from, report.gaps[0].until), (3.5, now, later));
}

#[test]
fn a_record_that_is_renewed_has_no_gap_though_nothing_is_vouched_for() {
    let (mut now, mut store) = (at("2026-12-31T10:00:00"), Store::default());
    let mut meter = Meter::resume(Vec::new(), None, now);
    Work::of("ida", 2).look(&mut meter, now);
    store.flush(&mut meter, usize::MAX);
    run(&mut meter, &mut now, 1800);
    assert_eq!(store.report("tenant", now).gaps.len(), 1);
    meter.renew_all();
    store.flush(&mut meter, 1);
    let report = store.report("tenant", now);
    assert_eq!((report.rows[0].gpu_hours, report.gaps.len()), (1.0, 0));
}

#[test]
fn through_any_crashes_and_pauses_each_second_of_a_running_pod_is_counted_once() {
    for seed in 0..200 {
        let (mut random, start) = (fastrand::Rng::with_seed(seed), at("2026-12-31T23:50:00"));
        let (mut now, mut store, mut meter) = (start, Store::default(), Meter::resume(Vec::new(), None, start));
        // Always one GPU, under changing names.
        let work = |random: &mut fastrand::Rng| Work::of(&random.u8(..3).to_string(), 1);
        work(&mut random).look(&mut meter, now);
        store.flush(&mut meter, usize::MAX);
        for _ in 0..20 {
            run(&mut meter, &mut now, random.i64(0..=90));
            match random.u8(..5) {
                0 => work(&mut random).look(&mut meter, now),
                1 => store.flush(&mut meter, usize::MAX),
                2 => meter.take_changes().0.into_iter().for_each(|change| meter.put_back(change)),
                3 => {
                    now += SignedDuration::from_secs(random.i64(11..200));
                    work(&mut random).recover(&mut meter, now);
                }
                _ => {
                    store.flush(&mut meter, random.usize(..3));
                    now += SignedDuration::from_secs(random.i64(1..200));
                    meter = Meter::resume(store.read().current, store.watermark, now);
                    work(&mut random).recover(&mut meter, now);
                }
            }
        }
        store.flush(&mut meter, usize::MAX);
        let report = store.report("tenant", now);
        assert_eq!(report.gaps, [], "seed {seed}");
        let counted = report.rows.first().map_or(0.0, |row| row.gpu_hours * 3600.0);
        assert!((counted - now.duration_since(start).as_secs_f64()).abs() < 0.01, "seed {seed}: {report:?}");
    }
}

#[test]
fn a_month_fits_in_etcd_however_many_submit_and_loses_only_detail() {
    let (mut now, mut store) = (at("2026-12-01T00:00:00"), Store::default());
    let mut meter = Meter::resume(Vec::new(), None, now);
    for _ in 0..31 {
        let pods = (0..600)
            .map(|user| (format!("{user:0>200}"), Gpus::cards(1).scaled(Gpus::cards(1), Gpus::cards(7)), ALWAYS));
        let settings = serde_json::from_value(json!({"prices": [{"gpuHour": 1}]})).unwrap();
        Work { reservations: Vec::new(), pods: pods.collect(), guaranteed: 40, settings }.look(&mut meter, now);
        run(&mut meter, &mut now, 86_400);
        store.flush(&mut meter, usize::MAX);
    }
    let month = &store.records[&UsageRecord::month_name("a", "2026-12-01".parse().unwrap())];
    assert!(month.days.len() == 31 && json!(month).to_string().len() < 1_300_000);
    assert!((store.report("tenant", now).rows[0].gpu_hours - 600.0 / 7.0 * 31.0 * 24.0).abs() < 0.001);
    assert_eq!(store.report("user", now).rows[0].key["user"], "(other)");
}

#[test]
fn a_name_is_used_again_only_after_thirteen_more_months() {
    let query = Query {
        since: "2000-01-01".parse().unwrap(),
        until: "2030-01-01".parse().unwrap(),
        by: Vec::new(),
        rolled_up: BTreeMap::new(),
    };
    let months = query.months(at("2026-12-26T00:00:00"));
    let names: std::collections::BTreeSet<_> =
        months.iter().map(|first| UsageRecord::month_name("a", *first)).collect();
    assert_eq!((months[13].to_string(), names.len()), ("2025-11-01".into(), 14));
    assert!(names.iter().all(|name| UsageRecord::names_of("a").contains(name)));
    let day = |date: &str| sublet_api::UsageDay { date: date.parse().unwrap(), ..Default::default() };
    assert_eq!(
        with_days(vec![day("2025-10-05"), day("2026-12-01")], &[day("2026-12-02")]),
        ["2026-12-01", "2026-12-02"].map(day)
    );
}
