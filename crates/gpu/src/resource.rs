//! The extended resource names under which NVIDIA's device plugin offers GPUs.

pub const GPU: &str = "nvidia.com/gpu";
pub const SHARED_GPU: &str = "nvidia.com/gpu.shared";
const MIG_PREFIX: &str = "nvidia.com/mig-";
pub(crate) const SHARED_SUFFIX: &str = ".shared";

/// Whether the name stands for a card or a part of one. `nvidia.com/mlnxnics`, a NIC, does not.
pub fn is_gpu(name: &str) -> bool {
    name == GPU || name == SHARED_GPU || name.starts_with(MIG_PREFIX)
}

/// The `3g.40gb` of `nvidia.com/mig-3g.40gb`.
pub(crate) fn mig_profile(name: &str) -> Option<&str> {
    name.strip_prefix(MIG_PREFIX)
}
