use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sublet_api::{Amounts, Pools, SettingsSpec, TenantSpec, UsageKey, UsageRecord, UsageRecordSpec, UsageRow};
use sublet_planner::{Ledger, Node, PodReader, Snapshot, Surroundings, Time, holdings};

use crate::*;

/// What the API server would hold, by name.
#[derive(Default)]
struct Store {
    records: BTreeMap<String, UsageRecordSpec>,
    vouched: Option<Timestamp>,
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
        self.vouched = may_write().then_some(time).or(self.vouched);
    }

    fn read(&self) -> Stored {
        let (current, months) = self.records.values().cloned().partition(|record| record.through.is_some());
        Stored { vouched: self.vouched, current, months }
    }

    fn report(&self, by: &str, now: Timestamp) -> Report {
        let by = by.split(',').map(|name| name.parse().unwrap()).collect();
        Query { since: "2020-01-01".parse().unwrap(), until: day_of(now), by }.report(self.read(), now)
    }
}

fn at(time: &str) -> Timestamp {
    format!("{time}Z").parse().unwrap()
}

fn holding(users: impl IntoIterator<Item = (String, f64)>) -> Rates {
    let row = |(user, own)| UsageRow {
        key: UsageKey { user, ..UsageKey::default() },
        amounts: Amounts { own, ..Amounts::default() },
    };
    [("a".into(), users.into_iter().map(row).collect())].into()
}

fn run(meter: &mut Meter, now: &mut Timestamp, seconds: i64) {
    for _ in 0..seconds / 10 {
        *now += SignedDuration::from_secs(10);
        meter.look(*now, None);
    }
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
        now: Time(0),
        settings: &settings,
        tenants: [("parent", &parent), ("child", &child)].into(),
        pools: &Pools::default(),
        nodes: vec![&node],
        pods: pods.iter().collect(),
        surroundings: Surroundings::NONE,
        ledger: Ledger::default(),
        batch: 0,
    };
    let row = |class: &str, user: &str, mut amounts: Value| {
        let key = json!({"pool": "default", "model": "NVIDIA-A100-SXM4-80GB", "class": class, "user": user, "currency": "EUR"});
        amounts.as_object_mut().unwrap().extend(key.as_object().unwrap().clone());
        amounts["labels"] = json!({"project": class});
        amounts
    };
    assert_eq!(
        json!(rates(&holdings(&snapshot), &settings.usage)),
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
    meter.look(now, Some(holding([("ida".into(), 2.0)])));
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
    meter.look(now, Some(holding([("ida".into(), 2.0)])));
    store.flush(&mut meter, usize::MAX);
    run(&mut meter, &mut now, 1800);
    assert_eq!(store.report("tenant", now).gaps.len(), 1);
    meter.renew_all();
    store.flush(&mut meter, 1);
    let report = store.report("tenant", now);
    assert_eq!((report.rows[0].gpu_hours, report.gaps.len()), (1.0, 0));
}

#[test]
fn through_any_crashes_and_pauses_each_second_is_counted_once_or_is_in_a_gap() {
    for seed in 0..200 {
        let (mut random, start) = (fastrand::Rng::with_seed(seed), at("2026-12-31T23:50:00"));
        let (mut now, mut store, mut meter) = (start, Store::default(), Meter::resume(Vec::new(), None, start));
        // Always one GPU, under changing names.
        let rates = |random: &mut fastrand::Rng| Some(holding([(random.u8(..3).to_string(), 1.0)]));
        meter.look(now, rates(&mut random));
        store.flush(&mut meter, usize::MAX);
        for _ in 0..20 {
            run(&mut meter, &mut now, random.i64(0..=90));
            match random.u8(..5) {
                0 => meter.look(now, rates(&mut random)),
                1 => store.flush(&mut meter, usize::MAX),
                2 => meter.take_changes().0.into_iter().for_each(|change| meter.put_back(change)),
                3 => {
                    now += SignedDuration::from_secs(random.i64(11..200));
                    meter.look(now, None);
                }
                _ => {
                    store.flush(&mut meter, random.usize(..3));
                    now += SignedDuration::from_secs(random.i64(1..200));
                    meter = Meter::resume(store.read().current, store.vouched, now);
                }
            }
        }
        store.flush(&mut meter, usize::MAX);
        let report = store.report("tenant", now);
        let missed: f64 = report.gaps.iter().map(|gap| gap.until.duration_since(gap.from).as_secs_f64()).sum();
        let counted = report.rows.first().map_or(0.0, |row| row.gpu_hours * 3600.0);
        assert!((counted + missed - now.duration_since(start).as_secs_f64()).abs() < 0.01, "seed {seed}: {report:?}");
    }
}

#[test]
fn a_month_fits_in_etcd_however_many_submit_and_loses_only_detail() {
    let (mut now, mut store) = (at("2026-12-01T00:00:00"), Store::default());
    let mut meter = Meter::resume(Vec::new(), None, now);
    for _ in 0..31 {
        let mut rates = holding((0..600).map(|user| (format!("{user:0>200}"), 1.0 / 7.0)));
        for (row, model) in rates.values_mut().flatten().zip(0..) {
            (row.key.model, row.amounts.borrowed, row.amounts.cost) = (format!("{model:0>63}"), 1.0 / 7.0, 1.0 / 7.0);
        }
        meter.look(now, Some(rates));
        run(&mut meter, &mut now, 86_400);
        store.flush(&mut meter, usize::MAX);
    }
    let month = &store.records[&UsageRecord::month_name("a", "2026-12-01".parse().unwrap())];
    assert!(month.days.len() == 31 && json!(month).to_string().len() < 1_300_000);
    assert!((store.report("tenant", now).rows[0].own_gpu_hours - 600.0 / 7.0 * 31.0 * 24.0).abs() < 0.001);
    assert_eq!(store.report("user", now).rows[0].key["user"], "(other)");
}

#[test]
fn a_name_is_used_again_only_after_thirteen_more_months() {
    let query = Query { since: "2000-01-01".parse().unwrap(), until: "2030-01-01".parse().unwrap(), by: Vec::new() };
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
