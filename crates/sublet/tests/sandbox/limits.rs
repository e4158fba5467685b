//! Each stated limit on an input, from both sides, under a cap on memory and time.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::time::Duration;

use crate::harness::*;
use base64::prelude::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const LARGEST_FILE: usize = 16 << 20;
const TRACE: &str = "tenant,submit_s,duration_s,gpus\n";

fn check(text: &str) -> Outcome {
    capped(&format!("check -f - --tenants {:?} --tenant alpha -o json", repository("examples/tenants.yaml")), text)
}

fn simulate(flags: &str, rows: &str) -> Outcome {
    capped(&format!("simulate --trace - -o json {flags}"), &format!("{TRACE}{rows}"))
}

fn holding(value: &str) -> String {
    format!("apiVersion: example.com/v1\nkind: Thing\nmetadata: {{name: a}}\nspec: {value}\n")
}

#[test]
fn a_manifest_may_be_as_large_and_as_deep_as_stated() {
    let padded = |size: usize| holding(&"x".repeat(size - holding("").len()));
    assert_eq!(check(&padded(LARGEST_FILE)).ok(), "[]");
    check(&padded(LARGEST_FILE + 1)).bad_input("<stdin>: it is larger than 16 MiB; split it");

    let nested = |levels: usize| holding(&("[".repeat(levels - 1) + &"]".repeat(levels - 1)));
    assert_eq!(check(&nested(64)).ok(), "[]");
    for levels in [65, 1 << 20] {
        check(&nested(levels)).bad_input("<stdin>:4: cannot be read as YAML or JSON");
    }
}

#[test]
fn a_manifest_may_have_as_many_values_and_aliases_as_stated() {
    let values = |count: usize| holding(&format!("[{}]", "1,".repeat(count - 11)));
    assert_eq!(check(&values(1_000_000)).ok(), "[]");
    check(&values(1_000_001)).bad_input("<stdin>:4: cannot be read as YAML or JSON");

    let copies = |value: &str, count| holding(&format!("[&a {value}, {}]", "*a,".repeat(count)));
    let thousand = format!("[{}]", "1,".repeat(998));
    assert_eq!(check(&copies(&thousand, 100)).ok(), "[]");
    check(&copies(&thousand, 101)).bad_input("cannot be read as YAML or JSON");
    // Few values, but each is long.
    check(&copies(&"x".repeat(1 << 20), 50_000)).bad_input("cannot be read as YAML or JSON");
}

#[test]
fn all_files_together_may_be_as_large_as_stated() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let check_files = |texts: &[&str]| {
        for (text, number) in texts.iter().zip(0..) {
            std::fs::write(folder.path().join(format!("{number}.yaml")), text).unwrap();
        }
        let tenants = repository("examples/tenants.yaml");
        capped(&format!("check -f {:?} --tenants {tenants:?} --tenant alpha -o json", folder.path()), "")
    };
    // Here keys do not count.
    let half = holding(&format!("[{}]", "1,".repeat(500_000 - 6)));
    assert_eq!(check_files(&[&half, &half]).ok(), "[]");
    check_files(&[&half, &half, "a: 1"]).bad_input("2.yaml: with it, the files have more than 1000000 values");
    let largest: &str = &holding(&"x".repeat(LARGEST_FILE - holding("").len()));
    assert_eq!(check_files(&[largest; 4]).ok(), "[]");
    check_files(&[largest; 5]).bad_input("4.yaml: with it, the files have more than 64 MiB");
}

#[test]
fn many_tenants_and_deep_families_are_rendered_within_the_cap() {
    let render = |tenants: Vec<Value>| {
        let files = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&files, list(tenants).to_string()).unwrap();
        let mut command = capped_command(1024, &format!("render -o json -f {:?}", files.path()));
        // The output can be larger than this test should hold.
        let output = command.stdout(std::process::Stdio::null()).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let chain = |length: u64, spec: Value| {
        let link = |i| if i == 0 { spec.clone() } else { json!({"parent": format!("t{}", i - 1)}) };
        (0..length).map(|i| tenant(&format!("t{i}"), link(i))).collect()
    };
    let flat = (0..soak_setting("TENANTS", 1000)).map(|i| tenant(&format!("t{i}"), json!({}))).collect();
    assert_eq!(render(flat), (Some(0), String::new()));
    assert_eq!(render(chain(soak_setting("DEPTH", 100), json!({}))), (Some(0), String::new()));
    let members: Value = (0..1000).map(|i| json!({"user": format!("{i:0200}")})).collect();
    let (code, said) = render(chain(300, json!({"members": members})));
    assert!(code == Some(2) && said.contains("the Tenants come to more than 48 MiB"), "{said}");
}

#[test]
fn a_trace_may_have_as_many_rows_and_nodes_as_stated() {
    // `make soak` replays all million. Here the last row proves that they are read.
    simulate("", &("a,0,1,1\n".repeat(999_999) + "a,0,1,0")).bad_input("<stdin>:1000001: gpus is \"0\"");
    let rows = soak_setting("ROWS", 10_000);
    let bursts: String = (0..rows / 1000).map(|second| format!("a,{second},1,1\n").repeat(1000)).collect();
    assert_eq!(simulate("--nodes 125", &bursts).json()["policies"][0]["jobs"], rows);
    simulate("", &"a\n".repeat((LARGEST_FILE - TRACE.len()) / 2)).bad_input("it has more than 1000000 rows");
    simulate("", &"a".repeat(LARGEST_FILE)).bad_input("it is larger than 16 MiB");
    assert_eq!(simulate("--nodes 20000", "a,0,1,4096").json()["policies"][0]["never_ran"], 0);
    simulate("--nodes 20001", "a,0,1,1").bad_input("a number from 1 to 20000");
    simulate("", "a,0,1,4097").bad_input("from 1 to 4096");
}

#[test]
fn a_replay_may_have_as_many_pods_and_tenants_as_stated() {
    let gangs = "a,0,1,2000\n".repeat(25);
    assert_eq!(simulate("--nodes 20000 --gpus-per-node 1", &gangs).json()["policies"][0]["never_ran"], 0);
    for rows in [gangs + "a,0,1,1", "a,0,1,4096\n".repeat(100_000)] {
        simulate("--nodes 20000 --gpus-per-node 1", &rows)
            .bad_input("0 s into it, more than 50000 pods would wait or run");
    }
    let tenants = |count| (0..count).map(|number| format!("t{number},0,1,1\n")).collect::<String>();
    assert_eq!(simulate("--nodes 1250", &tenants(10_000)).json()["policies"][0]["tenants"][9999]["jobs"], 1);
    simulate("", &tenants(10_001)).bad_input("<stdin>:10002: it names more than 10000 tenants");
}

#[test]
fn a_snapshot_may_be_as_large_as_stated() {
    const KEY: &str = "/registry/a";
    let entry =
        |size: usize| format!("{}\n", json!({"key": KEY, "value": BASE64_STANDARD.encode(vec![0; size - KEY.len()])}));
    let head = format!("{}\n", json!({"subletSnapshot": 1, "tenant": "alpha", "taken": "2026-01-01T00:00:00Z"}));
    let saved = |entries: &[String]| {
        let mut file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        [&head].into_iter().chain(entries).for_each(|line| file.write_all(line.as_bytes()).unwrap());
        file
    };
    let restore = |path: &std::path::Path| run(&mut capped_command(2560, &format!("restore alpha -f {path:?}")), "");
    // The line of each refusal proves that all before it was accepted.
    restore(saved(&[entry(1536 << 10), entry((1536 << 10) + 1)]).path()).bad_input("line 3: this is no object");
    restore(saved(&[entry(4 << 20)]).path()).bad_input("line 2: this line is damaged");
    let (mut file, mebibyte) = (saved(&[]), entry(1 << 20));
    [&mebibyte; 1024].into_iter().chain([&entry(KEY.len())]).for_each(|line| file.write_all(line.as_bytes()).unwrap());
    restore(file.path()).bad_input("line 1026: a snapshot can hold 1 GiB of objects");
    restore("/dev/zero".as_ref()).bad_input("/dev/zero is larger than any snapshot");
}

#[test]
fn the_webhook_takes_as_large_reviews_and_as_many_connections_as_stated() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let cluster = Cluster::without_sublet("limits");
    let serve = Serve::capped_webhook(&cluster, Serve::prepare(&cluster), 512);
    let authorities = Https::authorities_of_webhook(&cluster);
    let connect = || Https::new(&authorities, serve.port);
    let review = |size: usize| {
        let (start, end) = (r#"{"request": {"uid": "1", "namespace": "default"}, "padding": ""#, r#""}"#);
        format!("{start}{}{end}", "x".repeat(size - start.len() - end.len()))
    };
    let largest = &review(7 << 20);
    assert_eq!(connect().request("/validate", largest).unwrap().0, 200);
    let mut too_large = connect();
    too_large.announce("/validate", (7 << 20) + 1).unwrap();
    assert_eq!(too_large.answer().unwrap(), (413, "a review can have 7 MiB".into()));

    // Callers who never send their last byte. Were all of them read at once, they would pass the cap.
    let announced = |_| {
        let mut connection = connect();
        connection.announce("/validate", largest.len()).unwrap();
        connection
    };
    let stalled: Vec<_> = (0..100).map(announced).collect();
    std::thread::scope(|scope| {
        let stall = |mut connection: Https| connection.send(&largest[1..]).and_then(|()| connection.answer()).ok();
        let callers: Vec<_> = stalled.into_iter().map(|connection| scope.spawn(move || stall(connection))).collect();
        assert_eq!(connect().request("/validate", &review(64 << 10)).unwrap().0, 200);
        // It hangs up on those that it has not begun to read.
        let answers: BTreeSet<_> = callers.into_iter().filter_map(|caller| caller.join().unwrap()).collect();
        assert_eq!(answers, [(408, "the review could not be read in time".into())].into());
    });

    let open = |_| {
        let mut connection = connect();
        assert_eq!(connection.request("/validate", &review(64 << 10)).unwrap().0, 200);
        connection
    };
    let mut connections: Vec<_> = (0..1024).map(open).collect();
    let mut waiting = connect().with_timeout(Duration::from_millis(500));
    assert_eq!(waiting.request("/readyz", "").unwrap_err().kind(), ErrorKind::WouldBlock);
    drop((waiting, connections.pop()));
    assert_eq!(connect().request("/readyz", "").unwrap().0, 200);
}

#[test]
fn a_gang_may_be_as_large_as_stated() {
    let gang = |size| check(&gang_job("j", size, &gpu_pod("", 1)).to_string());
    assert_eq!(gang(4096).json()[0]["allowed"], true);
    assert!(gang(4097).stdout.contains("4096"));
}
