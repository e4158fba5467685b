//! The simulator's files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use sublet_api::{TenantSpec, WorkloadClass};
use sublet_cluster::packing::{Size, WHOLE};
use sublet_manifest::{Column, Row, Table};
use sublet_simulator::{Job, Scenario, guarantees_by_use, nodes_for, openb};

use super::Simulate;
use crate::config;

const TENANT: Column = &["tenant", "vc"];
const SUBMITTED: Column = &["submit_s"];
const DURATION: Column = &["duration_s"];
const GPUS: Column = &["gpus", "num_gpu", "gpu"];
const CLASS: Column = &["class"];
const NODES: Column = &["nodes", "node_num"];
const CPU: Column = &["cpu_milli"];
const MEMORY: Column = &["memory_mib"];
const SHARE: Column = &["gpu_milli"];

const MAX_NODES: u64 = 20_000;
const MAX_TENANTS: usize = 10_000;
const MAX_GPUS: u64 = 4096;
/// Enough for seconds since 1970, and too few for milliseconds.
const MAX_SECONDS: u64 = 10_000_000_000;
const MAX_UNITS: u64 = 1 << 40;

pub(super) fn scenario(flags: &Simulate) -> Result<Scenario> {
    let trace = Table::read(&flags.trace, &[TENANT, SUBMITTED, DURATION, GPUS])?;
    let jobs = trace.rows().map(|row| job(&row)).collect::<Result<Vec<_>>>()?;
    let is_total = |job: &Job| job.tenant.eq_ignore_ascii_case("total");
    if let Some(last) = trace.rows().last().filter(|_| jobs.iter().position(is_total) == Some(jobs.len() - 1)) {
        return Err(last.error("this row is a total, and no job; remove it").into());
    }
    let mut names = BTreeSet::new();
    let is_one_too_many = |job: &Job| names.insert(job.tenant.clone()) && names.len() > MAX_TENANTS;
    if let Some(row) = jobs.iter().position(is_one_too_many).and_then(|place| trace.rows().nth(place)) {
        return Err(too_many_tenants(&row));
    }
    let mut scenario = Scenario { lost_seconds: flags.lost_seconds, ..Scenario::default() };
    if !flags.tenants.is_empty() {
        let (tree, cluster) = config::resolve(&config::read(&flags.tenants, false)?)?;
        config::warn_of_narrowing(&tree);
        scenario.settings = cluster.environment.settings;
        scenario.tenants =
            tree.iter().filter_map(|(name, found)| Some((name.into(), found.in_force.clone()?))).collect();
    }
    for (name, spec) in scenario.tenants.iter_mut().filter(|(_, spec)| !spec.gpus.pools.is_empty()) {
        (spec.gpus.guaranteed, spec.gpus.pools) = (spec.gpus.guaranteed_in_all(), BTreeMap::new());
        eprintln!(
            "warning: a replay has one pool, so tenant {name} is guaranteed {} GPUs in that",
            spec.gpus.guaranteed
        );
    }
    let is_unknown =
        |(job, _): &(&Job, Row)| !scenario.tenants.is_empty() && !scenario.tenants.contains_key(&job.tenant);
    if let Some((job, row)) = jobs.iter().zip(trace.rows()).find(is_unknown) {
        return Err(row
            .error(format!("--tenants holds no Tenant {:?}; add it, or correct the name", job.tenant))
            .into());
    }

    let roots = scenario.tenants.values().filter(|spec| spec.parent.is_none());
    let guaranteed: u64 = roots.map(|spec| u64::from(spec.gpus.guaranteed)).sum();
    let alike = |count: u64| {
        ensure!(
            (1..=MAX_NODES).contains(&count),
            "that makes {count} nodes; give --nodes a number from 1 to {MAX_NODES}"
        );
        Ok((vec![flags.gpus_per_node; count as usize], BTreeMap::new()))
    };
    let (nodes, mut owned) = match &flags.nodes {
        Some(nodes) if let Some(count) = nodes.to_str().and_then(|count| count.parse().ok()) => alike(count)?,
        Some(file) => nodes(file, flags.gpus_per_node)?,
        None if guaranteed > 0 => alike(guaranteed.div_ceil(flags.gpus_per_node.into()))?,
        None => alike(nodes_for(&jobs, flags.gpus_per_node) as u64)?,
    };
    scenario.nodes = nodes;
    if guaranteed > scenario.gpus() {
        eprintln!("warning: the guarantees come to {guaranteed} GPUs, and the nodes have only {}", scenario.gpus());
    }
    if scenario.tenants.is_empty() {
        if owned.is_empty() {
            owned = guarantees_by_use(&jobs, scenario.gpus());
        }
        for name in owned.keys().chain(jobs.iter().map(|job| &job.tenant)) {
            let spec: &mut TenantSpec = scenario.tenants.entry(name.clone()).or_default();
            spec.gpus.guaranteed = owned.get(name).copied().unwrap_or(0);
        }
    }
    Ok(Scenario { jobs, ..scenario })
}

fn too_many_tenants(row: &Row) -> anyhow::Error {
    row.error(format!("it names more than {MAX_TENANTS} tenants; check that column, or merge some")).into()
}

fn job(row: &Row) -> Result<Job> {
    let milliseconds = |column| row.number(column, 0..=MAX_SECONDS).map(|seconds| (seconds * 1000.0).round() as i64);
    let class = row
        .optional(CLASS)
        .map_or(Some(WorkloadClass::Training), |name| WorkloadClass::from_name(&name.to_lowercase()));
    Ok(Job {
        tenant: row.text(TENANT)?.into(),
        submitted: milliseconds(SUBMITTED)?,
        duration: milliseconds(DURATION)?,
        gpus: row.count(GPUS, 1..=MAX_GPUS)? as u32,
        class: class.ok_or_else(|| row.error("class has to be real-time, training, batch-inference or interactive"))?,
    })
}

/// The GPUs of each node, and of each tenant that the file names.
fn nodes(file: &Path, gpus_per_node: u32) -> Result<(Vec<u32>, BTreeMap<String, u32>)> {
    let (table, mut nodes, mut owned) = (Table::read(file, &[NODES])?, Vec::new(), BTreeMap::new());
    for row in table.rows() {
        let gpus = if table.has(GPUS) { row.count(GPUS, 1..=1024)? as u32 } else { gpus_per_node };
        let count = row.count(NODES, 0..=MAX_NODES - nodes.len() as u64)?;
        nodes.extend((0..count).map(|_| gpus));
        if let Some(tenant) = row.optional(TENANT) {
            *owned.entry(tenant.into()).or_default() += gpus * count as u32;
        }
        if owned.len() > MAX_TENANTS {
            return Err(too_many_tenants(&row));
        }
    }
    ensure!(!nodes.is_empty(), "{}: it lists no node", file.display());
    Ok((nodes, owned))
}

pub(super) fn openb_nodes(file: &Path) -> Result<Vec<openb::Node>> {
    let node = |row: Row| {
        Ok(openb::Node {
            cpu: row.count(CPU, 0..=MAX_UNITS)?,
            memory: row.count(MEMORY, 0..=MAX_UNITS)?,
            gpus: row.count(&["gpu"], 0..=64)?,
            model: row.optional(&["model"]).unwrap_or_default().into(),
        })
    };
    let nodes = Table::read(file, &[CPU, MEMORY, &["gpu"]])?.rows().map(node).collect::<Result<Vec<_>>>()?;
    ensure!(nodes.len() as u64 <= MAX_NODES, "{}: it lists more than {MAX_NODES} nodes", file.display());
    ensure!(nodes.iter().any(|node| node.gpus > 0), "{}: no node in it has a GPU", file.display());
    Ok(nodes)
}

pub(super) fn openb_pods(file: &Path) -> Result<Vec<openb::Pod>> {
    let pod = |row: Row| {
        let devices = row.count(GPUS, 0..=64)?;
        let share = match devices {
            0 => 0,
            1 => row.count(SHARE, 1..=WHOLE)?,
            _ => row.count(SHARE, WHOLE..=WHOLE)?,
        };
        Ok(openb::Pod {
            name: row.optional(&["name"]).unwrap_or_default().into(),
            size: Size {
                cpu: row.count(CPU, 0..=MAX_UNITS)?,
                memory: row.count(MEMORY, 0..=MAX_UNITS)?,
                devices,
                share,
            },
            models: row.optional(&["gpu_spec"]).iter().flat_map(|models| models.split('|')).map(String::from).collect(),
        })
    };
    let pods = Table::read(file, &[CPU, MEMORY, GPUS, SHARE])?.rows().map(pod).collect::<Result<Vec<_>>>()?;
    ensure!(pods.iter().any(|pod| pod.size.devices > 0), "{}: no pod in it asks for a GPU", file.display());
    Ok(pods)
}
