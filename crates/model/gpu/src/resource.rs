//! The names under which device plugins and DRA drivers offer accelerators.

pub const GPU: &str = "nvidia.com/gpu";
pub const SHARED_GPU: &str = "nvidia.com/gpu.shared";
pub const MIG_PREFIX: &str = "nvidia.com/mig-";
pub(crate) const SHARED_SUFFIX: &str = ".shared";

/// Words that mark an accelerator in a name, from any maker.
const ACCELERATOR_WORDS: [&str; 15] = [
    "gpu",
    "tpu",
    "npu",
    "xpu",
    "ipu",
    "dcu",
    "mlu",
    "gcu",
    "neuron",
    "gaudi",
    "ascend",
    "fpga",
    "inferentia",
    "trainium",
    "mig",
];
/// Words that mark what NVIDIA's network operator and its DRA driver offer besides GPUs.
const NETWORK_WORDS: [&str; 10] =
    ["nic", "mlnx", "rdma", "roce", "sriov", "hostdev", "infiniband", "ib", "imex", "domain"];

/// Whether NVIDIA's stock device plugin offers a card or a part of one under this name.
pub fn is_gpu(name: &str) -> bool {
    name == GPU || name == SHARED_GPU || name.starts_with(MIG_PREFIX)
}

/// Whether a resource or a device class is some accelerator, known to us or not. NICs are not.
pub fn looks_like_accelerator(name: &str) -> bool {
    if !name.contains(['/', '.']) || name.starts_with("hugepages-") {
        return false;
    }
    let name = name.to_lowercase();
    let words = || name.split(|c: char| !c.is_ascii_alphabetic());
    // At either end, as in `vgpu`, `gpumem` or `mlnxnics`.
    let has = |marks: &[&str]| words().any(|word| marks.iter().any(|m| word.starts_with(m) || word.ends_with(m)));
    let is_nvidias = words().any(|word| word == "nvidia");
    // NVIDIA's plugins can also name a resource after the card, as in `nvidia.com/GH100_H100`.
    is_gpu(&name) || (has(&ACCELERATOR_WORDS) || is_nvidias) && !has(&NETWORK_WORDS)
}

/// The `3g.40gb` of `nvidia.com/mig-3g.40gb`.
pub(crate) fn mig_profile(name: &str) -> Option<&str> {
    name.strip_prefix(MIG_PREFIX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accelerators_of_any_maker_are_told_from_nics() {
        for name in [
            "amd.com/gpu",
            "google.com/tpu",
            "aws.amazon.com/neuroncore",
            "habana.ai/gaudi",
            "gpu.intel.com/i915",
            "huawei.com/Ascend910",
            "volcano.sh/vgpu-memory",
            "nvidia.com/gpumem",
            "nvidia.com/GH100_H100",
            "deviceclass.resource.kubernetes.io/gpu.nvidia.com",
        ] {
            assert!(looks_like_accelerator(name), "{name}");
        }
        for name in [
            "cpu",
            "hugepages-2Mi",
            "nvidia.com/mlnxnics",
            "nvidia.com/hostdev",
            "rdma/roce_gdr",
            "vpc.amazonaws.com/efa",
            "compute-domain-default-channel.nvidia.com",
            "example.com/dongle",
        ] {
            assert!(!looks_like_accelerator(name), "{name}");
        }
    }
}
