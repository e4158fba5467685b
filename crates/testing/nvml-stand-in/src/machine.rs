//! The file that the stand-in reads.

use std::fs;

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Machine {
    pub(crate) cards: Vec<Device>,
    /// Sets of cards that are all linked to each other.
    pub(crate) nvlinks: Vec<Vec<usize>>,
}

/// A card, or a MIG slice of one. Memory is in MiB.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Device {
    pub(crate) memory: u64,
    pub(crate) processes: Vec<Process>,
    pub(crate) slices: Vec<Device>,
    pub(crate) is_lost: bool,
    pub(crate) needs_reset: bool,
    pub(crate) ecc_errors: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Process {
    /// The command line of a real process. It counts for as long as that runs.
    command: String,
    pub(crate) memory: u64,
    pub(crate) utilization: u32,
}

impl Device {
    pub(crate) fn running(&self) -> Vec<(u32, &Process)> {
        let all = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
            let command = fs::read_to_string(entry.path().join("cmdline")).ok()?.replace('\0', " ");
            let process = self.processes.iter().find(|process| process.command == command.trim_end())?;
            Some((entry.file_name().to_str()?.parse().ok()?, process))
        });
        all.collect()
    }
}
