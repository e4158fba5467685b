use serde_json::{Value, json};

use crate::{Catalogue, Device, Inventory, LAST_CAPACITY, Labels, Need, NodeHardware, Quantity, Unknown, Version};

/// Labels and capacity are `key=value` words. `type` and `gke-…` are short for the clouds' keys.
fn pairs(text: &str) -> Labels {
    let key = |key: &str| match key {
        "type" => super::INSTANCE_TYPE.to_owned(),
        key if key.starts_with("gke-") => format!("cloud.google.com/{key}"),
        key if key.contains('/') => key.to_owned(),
        key => format!("nvidia.com/{key}"),
    };
    text.split_whitespace().map(|pair| pair.split_once('=').unwrap()).map(|(k, v)| (key(k), v)).collect()
}

fn inventory_with(labels: &str, capacity: &str, catalogue: &Catalogue) -> Inventory {
    let capacity = pairs(capacity).iter().map(|(name, count)| (name.into(), count.parse().unwrap())).collect();
    Inventory::new(&pairs(labels), &capacity, catalogue)
}

fn inventory(labels: &str, capacity: &str) -> Inventory {
    inventory_with(labels, capacity, &Catalogue::default())
}

fn device(labels: &str, capacity: &str) -> Device {
    inventory(labels, capacity).devices().next().unwrap().1.clone()
}

/// As `COUNT SHARING PRODUCT MEMORY = CARDS`.
fn describe(inventory: &Inventory) -> String {
    let Some((_, Device { count, sharing, card, memory, .. })) = inventory.devices().next() else {
        return "none".into();
    };
    let memory = memory.map_or("?".into(), Quantity::rounded);
    format!("{count} {} {} {memory} = {}", sharing.name(), card.product, inventory.total())
}

fn read(labels: &str, capacity: &str) -> String {
    describe(&inventory(labels, capacity))
}

const SHARED_L4: &str =
    "gke-accelerator=nvidia-l4 gke-gpu-sharing-strategy=time-sharing gke-max-shared-clients-per-gpu=8";
const CUT_A100: &str = "gke-accelerator=nvidia-tesla-a100 gke-gpu-partition-size=1g.5gb";

#[test]
fn on_gke_the_shares_and_partitions_of_a_card_are_one_gpu() {
    assert_eq!(read(SHARED_L4, "gpu=8"), "8 time-sliced NVIDIA-L4 2.7Gi = 1");
    assert_eq!(read(CUT_A100, "gpu=7"), "7 mig NVIDIA-A100-SXM4-40GB 4.7Gi = 1");
    let both = format!("{CUT_A100} gke-gpu-sharing-strategy=time-sharing gke-max-shared-clients-per-gpu=3");
    assert_eq!(read(&both, "gpu=42"), "42 time-sliced NVIDIA-A100-SXM4-40GB 1.5Gi = 2");
    let quarters = "gke-accelerator=nvidia-rtx-pro-6000 gke-gpu-partition-size=1g.24gb.gfx";
    assert_eq!(read(quarters, "gpu=8"), "8 mig NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition 23Gi = 2");
    let mps = device(&SHARED_L4.replace("time-sharing", "mps"), "gpu=8");
    assert_eq!((mps.sharing.name(), mps.needs_host_ipc), ("mps", true));
    assert!(!device("gpu.replicas=2 gpu.sharing-strategy=mps", "gpu=2").needs_host_ipc);
}

#[test]
fn feature_discovery_beside_gkes_plugin_does_not_hide_the_division() {
    let l4 = "gpu.product=NVIDIA-L4 gpu.count=1 gpu.replicas=1 gpu.memory=23034 gpu.sharing-strategy=none";
    let a100 = "gpu.product=NVIDIA-A100-SXM4-40GB gpu.count=1 gpu.replicas=1 gpu.memory=40960";
    for (cloud, discovered, capacity) in [(SHARED_L4, l4, "gpu=8"), (CUT_A100, a100, "gpu=7")] {
        assert_eq!(read(&format!("{cloud} {discovered}"), capacity), read(cloud, capacity));
        assert_eq!(read(&format!("{cloud} {discovered}"), "gpu=0"), read(cloud, capacity));
    }
}

#[test]
fn a_machine_is_known_by_its_type_also_while_it_offers_nothing() {
    for (labels, cards, product) in [
        ("gke-accelerator=nvidia-h100-mega-80gb type=a3-megagpu-8g", 8, "NVIDIA-H100-80GB-HBM3"),
        ("gke-accelerator=nvidia-gb300 type=a4x-maxgpu-4g-metal", 4, "NVIDIA-GB300"),
        ("gke-accelerator=nvidia-l4-vws type=g2-standard-24", 2, "NVIDIA-L4"),
        ("gke-accelerator=nvidia-tesla-t4 gke-accelerator-count=4 type=n1-standard-8", 4, "Tesla-T4"),
        ("type=g4dn.metal", 8, "Tesla-T4"),
        ("type=g5.12xlarge", 4, "NVIDIA-A10G"),
        ("type=g6e.16xlarge", 1, "NVIDIA-L40S"),
        ("type=g7e.12xlarge", 2, "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"),
        ("type=p4de.24xlarge", 8, "NVIDIA-A100-SXM4-80GB"),
        ("type=p5.4xlarge", 1, "NVIDIA-H100-80GB-HBM3"),
        ("type=p6-b300.48xlarge", 8, "NVIDIA-B300-SXM6-AC"),
        ("type=Standard_NC4as_T4_v3", 1, "Tesla-T4"),
        ("type=Standard_NC64as_T4_v3", 4, "Tesla-T4"),
        ("type=standard_nc48ads_a100_v4", 2, "NVIDIA-A100-80GB-PCIe"),
        ("type=Standard_NC80adis_H100_v5", 2, "NVIDIA-H100-NVL"),
        ("type=Standard_ND96asr_v4", 8, "NVIDIA-A100-SXM4-40GB"),
        ("type=Standard_ND96amsr_A100_v4", 8, "NVIDIA-A100-SXM4-80GB"),
        ("type=Standard_ND96isr_H100_v5", 8, "NVIDIA-H100-80GB-HBM3"),
        ("type=Standard_ND128isr_NDR_GB200_v6", 4, "NVIDIA-GB200"),
    ] {
        let offered = format!("gpu={cards}");
        let discovered = inventory(&format!("gpu.product={product}"), &offered);
        assert_eq!(inventory(labels, &offered), discovered, "{labels}");
        assert_eq!(inventory(labels, ""), discovered, "{labels}");
        let card = device(labels, "").card;
        assert!(card.facts.memory.is_some() && card.capability.is_some() && !card.family.is_empty(), "{labels}");
    }
    for labels in [
        "type=m5.xlarge",
        "type=Standard_D4s_v3",
        "type=Standard_ND96isr_MI300X_v5",
        "type=g4ad.xlarge karpenter.k8s.aws/instance-gpu-name=v520 karpenter.k8s.aws/instance-gpu-manufacturer=amd",
        "type=ct6e-standard-4t gke-accelerator-count=4",
        "type=Standard_NC99999999999999999999999_v3",
    ] {
        assert_eq!(read(labels, ""), "none", "{labels}");
    }
}

#[test]
fn the_drivers_memory_goes_before_the_clouds_round_figure() {
    let p5 = device("type=p5.48xlarge karpenter.k8s.aws/instance-gpu-memory=81920", "gpu=8");
    assert_eq!(p5.memory, Some(Quantity::from_mebibytes(81559)));
    assert_eq!((p5.card.family.as_str(), p5.card.capability), ("hopper", Some(Version(9, 0))));
    for prefix in ["karpenter.k8s.aws/instance-gpu", "eks.amazonaws.com/instance-gpu"] {
        let newer = format!("type=p9.48xlarge {prefix}-name=x9 {prefix}-count=8 {prefix}-memory=307200");
        assert_eq!(read(&newer, "gpu=8"), "8 whole NVIDIA-X9 300Gi = 8");
    }
}

#[test]
fn a_machine_with_a_part_of_a_card_has_only_that_memory() {
    let g6f = "type=g6f.2xlarge karpenter.k8s.aws/instance-gpu-count=0";
    assert_eq!(read(g6f, "gpu=1"), "1 whole NVIDIA-L4-6Q 5.5Gi = 1");
    assert_eq!(read("type=Standard_NV6ads_A10_v5", "gpu=1"), "1 whole NVIDIA-A10-4Q 4Gi = 1");
}

#[test]
fn more_gpus_than_the_machine_has_cards_are_shares() {
    assert_eq!(read("type=g6.xlarge", "gpu=8"), "8 time-sliced NVIDIA-L4 2.7Gi = 1");
    assert_eq!(read("type=g6.12xlarge", "gpu.shared=8"), "8 time-sliced NVIDIA-L4 10.9Gi = 4");
    // These may be MIG slices, which have less than a seventh of the memory.
    assert_eq!(read("type=Standard_NC24ads_A100_v4", "gpu=7"), "7 time-sliced NVIDIA-A100-80GB-PCIe 9.5Gi = 1");
    assert_eq!(read("type=p4d.24xlarge", "mig-1g.5gb=56"), "56 mig NVIDIA-A100-SXM4-40GB 4.7Gi = 8");
    let discovered = "type=p4d.24xlarge gpu.product=A100-SXM4-40GB-MIG-1g.5gb gpu.count=56 gpu.memory=4864";
    assert_eq!(read(discovered, "gpu=56"), "56 mig A100-SXM4-40GB 4.7Gi = 8");
    let last_free =
        inventory("type=g6.xlarge", "gpu=8").limited_to(&[("nvidia.com/gpu".into(), Quantity::from_units(1))].into());
    assert_eq!(describe(&last_free), "1 time-sliced NVIDIA-L4 2.7Gi = 0.13");
}

fn node(labels: &str, capacity: &str, last: Option<&str>) -> NodeHardware {
    let map = |text| Value::from_iter(pairs(text).iter());
    let metadata = json!({"labels": map(labels), "annotations": {LAST_CAPACITY: last}});
    let catalogue = serde_json::from_str(r#"{"accelerators": {"amd.com/gpu": {"perCard": 1}}}"#).unwrap();
    NodeHardware::from_object(&json!({"metadata": metadata, "status": {"capacity": map(capacity)}}), &catalogue)
}

#[test]
fn what_only_the_capacity_says_is_recorded_and_outlasts_the_plugin() {
    for (labels, capacity) in [
        ("type=g6.xlarge", "gpu=8"),
        ("type=g6.12xlarge", "gpu.shared=8"),
        ("type=Standard_NC24ads_A100_v4", "gpu=7"),
        ("type=p4d.24xlarge", "mig-1g.5gb=56"),
        ("gke-accelerator=nvidia-tesla-t4 type=n1-standard-8", "gpu=4"),
        (SHARED_L4, "gpu=16"),
        ("gpu.product=Tesla-T4-SHARED gpu.replicas=4", "gpu=8"),
        ("gpu.product=NVIDIA-A30 gpu.count=2 mig-1g.6gb.count=4", "gpu=1 mig-1g.6gb=4"),
        ("amd.com/gpu.vram=192G", "amd.com/gpu=8"),
        ("", "gpu=2"),
    ] {
        let up = node(labels, capacity, None);
        let (last, down) = (up.capacity_to_record.as_deref(), "gpu=0");
        assert_ne!(node(labels, down, None).inventory, up.inventory, "{labels}");
        assert_eq!(node(labels, down, last).inventory, up.inventory, "{labels}");
        assert_eq!(node(labels, down, last).capacity_to_record, None, "{labels}");
        assert_eq!(node(labels, capacity, last).capacity_to_record, None, "{labels}");
    }
}

#[test]
fn the_record_gives_way_to_the_plugin_and_to_feature_discovery() {
    let sliced = Some(r#"{"nvidia.com/gpu":8}"#);
    let whole_again = node("type=g6.xlarge", "gpu=1", sliced);
    assert_eq!(describe(&whole_again.inventory), "1 whole NVIDIA-L4 22.4Gi = 1");
    assert_eq!(whole_again.capacity_to_record.as_deref(), Some(r#"{"nvidia.com/gpu":1}"#));

    let discovered = "type=g6.xlarge gpu.product=NVIDIA-L4 gpu.count=1";
    assert_eq!(node(discovered, "gpu=0", sliced).inventory, whole_again.inventory);
    assert_eq!(node("type=g6.xlarge", "gpu=0", Some("[nonsense")).inventory, whole_again.inventory);
    for (labels, capacity) in [("type=g6.xlarge", "gpu=1"), (discovered, "gpu=1"), (discovered, "gpu=8"), ("", "")] {
        assert_eq!(node(labels, capacity, None).capacity_to_record, None, "{labels}");
    }
}

#[test]
fn the_fix_for_an_unknown_card_makes_it_known() {
    let unknown = |labels| Unknown::of("nvidia.com/gpu", &device(labels, "gpu=1"));
    let Unknown { what, fix } = unknown("gke-accelerator=nvidia-x9").unwrap();
    assert_eq!(what, "the memory of the X9 is not known");
    assert_eq!(fix, "give its memory in Settings, under cards.NVIDIA-X9");
    let catalogue = serde_json::from_str(r#"{"cards": {"NVIDIA-X9": {"memory": "300Gi"}}}"#).unwrap();
    assert_eq!(
        describe(&inventory_with("gke-accelerator=nvidia-x9", "gpu=1", &catalogue)),
        "1 whole NVIDIA-X9 300Gi = 1"
    );

    assert!(unknown("type=p9.48xlarge").unwrap().fix.contains("their node pool with nvidia.com/gpu.product"));
    assert_eq!(unknown("type=p9.48xlarge gpu.product=NVIDIA-L4"), None);
    assert_eq!(read("gke-accelerator=nvidia-x9 gke-gpu-partition-size=1g.40gb", "gpu=7"), "7 mig NVIDIA-X9 34Gi = 1");
    let (slices, name) =
        ("gpu.product=NVIDIA-A30 mig-1g.6gb.count=4 mig-1g.6gb.replicas=2", "nvidia.com/mig-1g.6gb.shared");
    let of_slice = Unknown::of(name, &device(slices, "mig-1g.6gb.shared=8")).unwrap();
    assert!(of_slice.fix.ends_with("with nvidia.com/mig-1g.6gb.memory"), "{of_slice:?}");
    let cuda = Unknown::for_need(&Need::Cuda(Version(12, 4)), "nvidia.com/gpu", &device(SHARED_L4, "gpu=8"));
    assert_eq!(cuda.unwrap().what, "the CUDA version of the L4 is not known");
}

#[test]
fn amds_labeller_gives_the_model_and_the_memory() {
    let catalogue = serde_json::from_str(r#"{"accelerators": {"amd.com/gpu": {"perCard": 1}}}"#).unwrap();
    let read = |labels: &str| inventory_with(labels, "amd.com/gpu=8", &catalogue);
    let labels = "amd.com/gpu.product-name=AMD_Instinct_MI300X_OAM amd.com/gpu.vram=192G";
    assert_eq!(describe(&read(labels)), "8 whole AMD-Instinct-MI300X-OAM 191.5Gi = 8");
    assert_eq!(read(&labels.replace("amd.com", "beta.amd.com")), read(labels));
    assert!(read(labels).get("amd.com/gpu").unwrap().card.is_model("MI300X"));
    assert_eq!(describe(&read("amd.com/gpu.vram=lots")), "8 whole amd.com/gpu ? = 8");
}
