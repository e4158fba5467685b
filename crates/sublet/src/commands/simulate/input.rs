//! The simulator's files.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use sublet_api::names::DEFAULT_POOL;
use sublet_api::{TenantSpec, WorkloadClass};
use sublet_cluster::packing::{Size, WHOLE};
use sublet_cluster::{Reservation, Time, Window};
use sublet_manifest::{Column, Config, Document, Located, Row, Table};
use sublet_simulator::{Compute, Job, NodeShape, Scenario, guarantees_by_use, invent_limits, nodes_for, openb};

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
const CPUS: Column = &["cpus", "cpu"];
const GIBIBYTES: Column = &["memory_gib"];
const POOL: Column = &["pool"];
const LIMIT: Column = &["limit_s"];
const USER: Column = &["user"];
const LABELS: Column = &["labels"];
const SHARE: Column = &["gpu_milli"];

const MAX_NODES: u64 = 20_000;
const MAX_POOLS: usize = 100;
const MAX_TENANTS: usize = 10_000;
const MAX_GPUS: u64 = 4096;
/// Enough for seconds since 1970, and too few for milliseconds.
const MAX_SECONDS: u64 = 10_000_000_000;
const MAX_CPUS_OR_GIBIBYTES: u64 = 1_000_000;
const MAX_UNITS: u64 = 1 << 40;

pub(super) fn scenario(flags: &Simulate) -> Result<Scenario> {
    let trace = Table::read(&flags.trace, &[TENANT, SUBMITTED, DURATION, GPUS])?;
    let count = flags.nodes.as_ref().and_then(|nodes| nodes.to_str()?.parse::<u64>().ok());
    let listed =
        flags.nodes.as_ref().filter(|_| count.is_none()).map(|file| nodes(file, flags.gpus_per_node)).transpose()?;
    let cluster = Known::of(listed.as_ref().map_or(&[], |(nodes, _)| nodes));
    let mut jobs = trace.rows().map(|row| job(&row, &cluster)).collect::<Result<Vec<_>>>()?;
    for job in &mut jobs {
        job.submitted += flags.start.map_or(0, Timestamp::as_millisecond);
    }
    if let Some(most) = flags.invent_limits {
        invent_limits(&mut jobs, most.into(), flags.seed);
    }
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
    let files = if flags.tenants.is_empty() { Config::default() } else { config::read(&flags.tenants, false)? };
    if !files.is_empty() {
        let (tree, config) = config::resolve(&files)?;
        config::warn_of_narrowing(&tree);
        scenario.pools = config.environment.pools.specs().map(|(name, spec)| (name.into(), spec.clone())).collect();
        scenario.settings = config.environment.settings;
        scenario.tenants =
            tree.iter().filter_map(|(name, found)| Some((name.into(), found.in_force.clone()?))).collect();
    }
    for (name, spec) in
        scenario.tenants.iter_mut().filter(|(_, spec)| cluster.pools.is_empty() && !spec.gpus.pools.is_empty())
    {
        (spec.gpus.guaranteed, spec.gpus.pools) = (spec.gpus.guaranteed_in_all(), BTreeMap::new());
        eprintln!(
            "warning: --nodes names no pools, so tenant {name} is guaranteed {} GPUs in the one pool",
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
    let guaranteed: u64 = roots.map(|spec| u64::from(spec.gpus.guaranteed_in_all())).sum();
    let alike = |count: u64| {
        ensure!(
            (1..=MAX_NODES).contains(&count),
            "that makes {count} nodes; give --nodes a number from 1 to {MAX_NODES}"
        );
        Ok((vec![NodeShape::with_gpus(flags.gpus_per_node); count as usize], BTreeMap::new()))
    };
    let (nodes, mut owned) = match (listed, count) {
        (Some(listed), _) => listed,
        (_, Some(count)) => alike(count)?,
        _ if guaranteed > 0 => alike(guaranteed.div_ceil(flags.gpus_per_node.into()))?,
        _ => alike(nodes_for(&jobs, flags.gpus_per_node) as u64)?,
    };
    scenario.nodes = nodes;
    if guaranteed > scenario.gpus() {
        eprintln!("warning: the guarantees come to {guaranteed} GPUs, and the nodes have only {}", scenario.gpus());
    }
    if scenario.tenants.is_empty() {
        if owned.is_empty() {
            owned = shares_of_each_pool(&jobs, &scenario.nodes);
        }
        for job in &jobs {
            scenario.tenants.entry(job.tenant.clone()).or_default();
        }
        for ((name, pool), gpus) in owned {
            let spec: &mut TenantSpec = scenario.tenants.entry(name).or_default();
            if pool == DEFAULT_POOL {
                spec.gpus.guaranteed = gpus;
            } else {
                spec.gpus.pools.entry(pool).or_default().guaranteed = gpus;
            }
        }
    }
    scenario.jobs = jobs;
    add_calendar(&mut scenario, &files)?;
    Ok(scenario)
}

fn add_calendar(scenario: &mut Scenario, files: &Config) -> Result<()> {
    let trace = scenario.period();
    let warn_if_outside = |document: &Document, period: &Range<Time>| {
        if period.end <= trace.start || trace.end <= period.start {
            let message = format!("the trace runs from {} to {}; give --start its date", trace.start, trace.end);
            eprintln!("warning: {}", document.error("spec.start", message));
        }
    };
    for (name, Located { value, document, .. }) in &files.windows {
        let Some(window) = Window::new(name, &value.spec) else { continue };
        warn_if_outside(document, &window.period);
        if scenario.nodes_in(&window) == 0 {
            let message = "it selects no node; give --nodes a file with the column labels";
            eprintln!("warning: {}", document.error("spec.nodeSelector", message));
        }
        scenario.calendar.windows.push(window);
    }
    for Located { value, document, .. } in files.reservations_in_order() {
        let name = &value.name_any();
        let Some(Reservation { period, .. }) = Reservation::new(name, &value.spec) else { continue };
        warn_if_outside(document, &period);
        if trace.start < period.end {
            scenario.reserve(name, &value.spec).map_err(|it| document.error("spec", format!("it is refused: {it}")))?;
        }
    }
    Ok(())
}

/// The GPUs that each tenant is guaranteed in each pool.
type Owned = BTreeMap<(String, String), u32>;

fn shares_of_each_pool(jobs: &[Job], nodes: &[NodeShape]) -> Owned {
    let mut owned = Owned::new();
    for pool in BTreeSet::from_iter(nodes.iter().map(|node| &node.pool)) {
        let gpus = nodes.iter().filter(|node| node.pool == *pool).map(|node| u64::from(node.gpus)).sum();
        let users = jobs.iter().filter(|job| job.pool.as_ref().is_none_or(|named| named == pool));
        owned.extend(guarantees_by_use(users, gpus).into_iter().map(|(tenant, gpus)| ((tenant, pool.clone()), gpus)));
    }
    owned
}

/// What the nodes say of themselves. The trace's columns for anything else are skipped.
struct Known {
    /// This is empty if all nodes are in the default pool.
    pools: BTreeSet<String>,
    has_compute: bool,
}

impl Known {
    fn of(nodes: &[NodeShape]) -> Self {
        let mut pools: BTreeSet<_> = nodes.iter().map(|node| node.pool.clone()).collect();
        if pools.iter().eq([DEFAULT_POOL]) {
            pools.clear();
        }
        Self { pools, has_compute: nodes.iter().any(|node| node.compute != Compute::default()) }
    }
}

/// An empty cell is 0.
fn compute(row: &Row) -> Result<Compute> {
    let amount = |whole: Column, units: f64, small: Column| -> Result<u64> {
        if row.optional(whole).is_some() {
            return Ok((row.number(whole, 0..=MAX_CPUS_OR_GIBIBYTES)? * units).round() as u64);
        }
        Ok(row.optional(small).map(|_| row.count(small, 0..=MAX_CPUS_OR_GIBIBYTES * 1024)).transpose()?.unwrap_or(0))
    };
    Ok(Compute { cpu: amount(CPUS, 1000.0, CPU)?, memory: amount(GIBIBYTES, 1024.0, MEMORY)? })
}

fn too_many_tenants(row: &Row) -> anyhow::Error {
    row.error(format!("it names more than {MAX_TENANTS} tenants; check that column, or merge some")).into()
}

fn job(row: &Row, cluster: &Known) -> Result<Job> {
    let pool = row.optional(POOL).filter(|_| !cluster.pools.is_empty());
    if let Some(pool) = pool.filter(|pool| !cluster.pools.contains(*pool)) {
        return Err(row.error(format!("--nodes lists no pool {pool:?}; add it, or correct the name")).into());
    }
    let milliseconds = |column| row.number(column, 0..=MAX_SECONDS).map(|seconds| (seconds * 1000.0).round() as i64);
    let class = row
        .optional(CLASS)
        .map_or(Some(WorkloadClass::Training), |name| WorkloadClass::from_name(&name.to_lowercase()));
    Ok(Job {
        tenant: row.text(TENANT)?.into(),
        submitted: milliseconds(SUBMITTED)?,
        duration: milliseconds(DURATION)?,
        gpus: row.count(GPUS, 1..=MAX_GPUS)? as u32,
        compute: if cluster.has_compute { compute(row)? } else { Compute::default() },
        pool: pool.map(String::from),
        limit: row
            .optional(LIMIT)
            .map(|_| row.number(LIMIT, 1..=u32::MAX.into()))
            .transpose()?
            .map(|it| it.ceil() as u32),
        user: row.optional(USER).unwrap_or_default().into(),
        class: class.ok_or_else(|| row.error("class has to be real-time, training, batch-inference or interactive"))?,
    })
}

fn nodes(file: &Path, gpus_per_node: u32) -> Result<(Vec<NodeShape>, Owned)> {
    let (table, mut nodes, mut owned) = (Table::read(file, &[NODES])?, Vec::new(), BTreeMap::new());
    let mut pools = BTreeSet::new();
    for row in table.rows() {
        let gpus = if table.has(GPUS) { row.count(GPUS, 1..=1024)? as u32 } else { gpus_per_node };
        let count = row.count(NODES, 0..=MAX_NODES - nodes.len() as u64)?;
        let shape = NodeShape {
            gpus,
            compute: compute(&row)?,
            pool: row.optional(POOL).unwrap_or(DEFAULT_POOL).into(),
            labels: labels(&row)?,
        };
        if !sublet_api::is_subdomain(&shape.pool) || pools.insert(shape.pool.clone()) && pools.len() > MAX_POOLS {
            let fix = format!("write a pool's name in lower case, such as h100, and name at most {MAX_POOLS}");
            return Err(row.error(format!("{:?} cannot be a pool; {fix}", shape.pool)).into());
        }
        nodes.extend((0..count).map(|_| shape.clone()));
        if let Some(tenant) = row.optional(TENANT) {
            *owned.entry((tenant.into(), shape.pool)).or_default() += gpus * count as u32;
        }
        if owned.len() > MAX_TENANTS {
            return Err(too_many_tenants(&row));
        }
    }
    ensure!(!nodes.is_empty(), "{}: it lists no node", file.display());
    Ok((nodes, owned))
}

fn labels(row: &Row) -> Result<BTreeMap<String, String>> {
    let mut labels = BTreeMap::new();
    for pair in row.optional(LABELS).unwrap_or_default().split([' ', ',']).filter(|pair| !pair.is_empty()) {
        let wrong = || row.error(format!("{pair:?} is no label; write them as rack=7 zone=a"));
        let (key, value) = pair.split_once('=').ok_or_else(wrong)?;
        labels.insert(key.into(), value.into());
    }
    Ok(labels)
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
