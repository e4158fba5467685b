//! Seeded mutations of good input, for the parsers that are our own. The debug build panics on any overflow.
//! `make soak` multiplies the rounds by `SOAK_FUZZ`.

use fastrand::Rng;
use sublet_gpu::{Catalogue, Quantity};

use crate::harness::*;

const AWKWARD: [&str; 32] = [
    "",
    "0",
    "-1",
    "+",
    ".",
    "1e400",
    "e-2147483648",
    "NaN",
    "inf",
    "4294967295",
    "4294967296",
    "9223372036854775807",
    "18446744073709551615",
    "340282366920938463463374607431768211455",
    "0.0000000001",
    "Ei",
    "GB",
    "TB/s",
    "g.",
    "-MIG-",
    "-SHARED",
    ",",
    ";",
    "(",
    ")",
    "\"",
    "=",
    " ",
    "\n",
    "\0",
    "é",
    "𝟡",
];

struct Fuzzer(Rng);

impl Fuzzer {
    fn new() -> Self {
        Self(Rng::with_seed(soak_setting("SEED", 1)))
    }

    fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        self.0.choice(among).unwrap().clone()
    }

    fn mutate(&mut self, text: &str) -> String {
        let (mut letters, odd) = (Vec::from_iter(text.chars()), self.pick(&AWKWARD));
        let start = self.0.usize(..=letters.len());
        let end = letters.len().min(start + self.0.usize(..4));
        match self.0.u8(..4) {
            0 => return odd.into(),
            1 => _ = letters.splice(start..end, [self.0.alphanumeric()]),
            _ => _ = letters.splice(start..end, odd.chars()),
        }
        letters.into_iter().collect()
    }

    /// Changes a few of a map's values, and sometimes a key.
    fn mutate_map(&mut self, map: &mut Value) {
        let map = map.as_object_mut().unwrap();
        for _ in 0..self.0.u8(1..4) {
            let key = self.pick(&Vec::from_iter(map.keys().cloned()));
            let value = self.mutate(map[&key].as_str().unwrap());
            map.insert(if self.0.u8(..8) == 0 { self.mutate(&key) } else { key }, value.into());
        }
    }
}

fn rounds(in_a_test: u64) -> std::ops::Range<u64> {
    0..in_a_test * soak_setting("FUZZ", 1)
}

/// It answers, or names the input that it cannot use. Returns whether it has answered.
#[track_caller]
fn survives(arguments: &str, input: &str) -> bool {
    let outcome = capped(arguments, input);
    let is_clear = outcome.code == Some(2) && outcome.stderr.contains("error: ");
    assert!(matches!(outcome.code, Some(0 | 1)) || is_clear, "{}\nfor {input:.2000}", outcome.stderr);
    !is_clear
}

#[test]
fn a_quantity_is_refused_or_prints_as_the_same_amount() {
    let (mut fuzzer, mut read) = (Fuzzer::new(), 0);
    for _ in rounds(50_000) {
        let good = fuzzer.pick(&["500m", "1.5Gi", "12e6", "+8", "8Ei", "1n", ".5E-3"]);
        let text = (0..fuzzer.0.u8(1..4)).fold(good.to_owned(), |text, _| fuzzer.mutate(&text));
        let Ok(quantity) = text.parse::<Quantity>() else { continue };
        assert_eq!(quantity.to_string().parse(), Ok(quantity), "{text:?}");
        assert!(quantity <= Quantity::MAX && quantity.rounded().parse::<Quantity>().unwrap() <= quantity, "{text:?}");
        read += 1;
    }
    assert!(read > 1000);
}

#[test]
fn no_label_of_a_node_or_annotation_of_a_pod_crashes_a_judgement() {
    let (mut fuzzer, folder) = (Fuzzer::new(), tempfile::tempdir().unwrap());
    let mut nodes = Cluster::shared().admin().list("nodes -l nvidia.com/gpu.family,!test");
    nodes.iter_mut().for_each(|node| {
        node["metadata"] = json!({"name": node["metadata"]["name"], "labels": node["metadata"]["labels"]})
    });
    let wishes = [
        ("gpu-memory", "20GB"),
        ("gpu-family", "ampere,hopper"),
        ("gpu-model", "A100-80GB"),
        ("min-cuda", "12.4"),
        ("min-compute-capability", "8.0"),
        ("min-bandwidth", "1.5TB/s"),
        ("interconnect", "nvlink"),
        ("priority", "-3"),
        ("topology", "example.com/rack"),
        ("cluster-selector", "region in (eu,us),tier!=a"),
        ("spread", "2"),
    ];
    let (file, tenants) = (folder.path().join("nodes.json"), repository("examples/tenants.yaml"));
    let (mut made, mut judged) = (0, 0);
    for _ in rounds(10) {
        let mut odd_nodes = nodes.clone();
        for node in &mut odd_nodes {
            let place = fuzzer.pick(&["/metadata/labels", "/metadata/labels", "/status/allocatable"]);
            fuzzer.mutate_map(node.pointer_mut(place).unwrap());
            sublet_cluster::Node::from_object(node, &Catalogue::default());
        }
        std::fs::write(&file, list(odd_nodes).to_string()).unwrap();
        let work = (0..100).map(|_| {
            let (key, value) = fuzzer.pick(&wishes);
            let pod = gpu_pod("p", fuzzer.pick(&[1, 1, 8])).class(fuzzer.pick(&["training", "interactive"]));
            let mut pod = pod.annotate(&format!("sublet.dev/{key}"), value).label("sublet.dev/gang", "g");
            pod = pod
                .label("sublet.dev/gang-size", "2")
                .set("/spec/containers/0/resources/requests", json!({"cpu": "2", "memory": "1Gi"}));
            let place =
                fuzzer.pick(&["/metadata/annotations", "/metadata/labels", "/spec/containers/0/resources/requests"]);
            fuzzer.mutate_map(pod.pointer_mut(place).unwrap());
            sublet_cluster::PodReader::default().read(&pod);
            if fuzzer.0.bool() { pod } else { for_fleet(deployment("d", &pod)) }
        });
        // One object that is refused as it is read keeps all others in its call from being judged.
        let arguments = format!("check -f - --tenants {tenants:?} --tenant alpha --nodes {file:?}");
        for some in Vec::from_iter(work).chunks(10) {
            made += some.len();
            if survives(&arguments, &list(some.to_vec()).to_string()) {
                judged += some.len();
            }
        }
    }
    assert!(judged * 4 >= made, "only {judged} of {made} objects were judged");
}

#[test]
fn no_trace_crashes_a_replay() {
    let (mut fuzzer, nodes) = (Fuzzer::new(), tempfile::NamedTempFile::new().unwrap());
    let openb_nodes = "cpu_milli,memory_mib,gpu,model\n64000,262144,2,T4\n96000,393216,8,V100\n";
    for round in rounds(100).map(|round| round as usize) {
        // First each cell of each table gets each extreme.
        let extreme = ["0", "18446744073709551615"].get(round / 20);
        let mut spoil = |table: &str| {
            let mut cells: Vec<_> = table.split_inclusive([',', '\n']).map(String::from).collect();
            let count = cells.len();
            let cell = &mut cells[if extreme.is_some() { round % 20 % count } else { fuzzer.0.usize(..count) }];
            let end = cell.pop().unwrap();
            *cell = format!("{}{end}", extreme.map_or_else(|| fuzzer.mutate(cell), ToString::to_string));
            cells.concat()
        };
        let jobs = "tenant,submit_s,duration_s,gpus,class\na,0,3600,8,training\nb,10.5,60,16,interactive\na,99,1,1,real-time\n";
        survives("simulate --trace - -o json", &spoil(jobs));
        std::fs::write(&nodes, spoil("nodes,gpus,tenant\n2,8,a\n1,4,b\n")).unwrap();
        survives(&format!("simulate --trace - --nodes {:?}", nodes.path()), jobs);
        let pods =
            "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\np,4000,8192,1,470,T4|V100\nq,8000,1024,2,1000,\n";
        let openb = format!("simulate --format openb --trace - --nodes {:?}", nodes.path());
        for (listed, pods) in [(spoil(openb_nodes), pods.into()), (openb_nodes.into(), spoil(pods))] {
            std::fs::write(&nodes, listed).unwrap();
            survives(&openb, &pods);
        }
    }
}
