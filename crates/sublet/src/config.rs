//! Tenants, pools and settings from files, for the commands that take them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::json;
use sublet_api::{Pools, Tenant};
use sublet_manifest::{Config, Located};
use sublet_tenancy::{Cluster, Fault, Tree};

const MAX_MEBIBYTES_EXPANDED: usize = 48;

pub(crate) fn read(files: &[PathBuf], recursive: bool) -> Result<Config> {
    let config = Config::new(sublet_manifest::read(files, recursive)?)?;
    let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    let kinds = "Tenant, GpuPool, Settings, GpuReservation or MaintenanceWindow";
    ensure!(!config.is_empty(), "{}: found no {kinds} of sublet.dev", names.join(", "));
    check_expansion(&config).map_err(|limit| anyhow!("{}: {limit}", names.join(", ")))?;
    for other in &config.others {
        let kind = other.object["kind"].as_str().unwrap_or_default();
        eprintln!("warning: {}", other.error("", format!("skipped a {kind}, which is not one of Sublet's kinds")));
    }
    for settings in config.settings.values() {
        for (i, exemption) in settings.value.spec.exemptions.iter().enumerate() {
            for code in exemption.codes.iter().filter(|code| !sublet_policy::can_be_waived(code)) {
                let message = format!("{code} is not the code of a rule that can be waived");
                eprintln!("warning: {}", settings.document.error(&format!("spec.exemptions[{i}].codes"), message));
            }
        }
    }
    Ok(config)
}

/// A small file can stand for very much, since each tenant inherits from all its ancestors and from the Settings, and
/// is rendered into each of its namespaces.
fn check_expansion(config: &Config) -> Result<(), String> {
    let defaults = config.settings().map_or(0, |settings| json!(settings.spec.tenant_defaults).to_string().len());
    let size = |tenant: &Located<Tenant>| json!(tenant.value.spec).to_string().len();
    let sizes: BTreeMap<_, _> = config.tenants.iter().map(|(name, tenant)| (name.as_str(), size(tenant))).collect();
    let mut total = 0;
    for (name, tenant) in &config.tenants {
        let lineage = sublet_api::lineage(name, |name| Some(&config.tenants.get(name)?.value.spec));
        let inherited = defaults + lineage.iter().map(|name| sizes[name]).sum::<usize>();
        total += inherited * tenant.value.spec.namespaces_of(name).len().max(1);
        if total > MAX_MEBIBYTES_EXPANDED << 20 {
            return Err(format!(
                "with what they inherit, in each of their namespaces, the Tenants come to more than \
                 {MAX_MEBIBYTES_EXPANDED} MiB; pass fewer families at a time"
            ));
        }
    }
    Ok(())
}

/// The tenants as they would be in an empty cluster. A fault in one is an error.
pub(crate) fn resolve(config: &Config) -> Result<(Tree, Cluster)> {
    let mut cluster = Cluster::default();
    cluster.environment.settings = config.settings().map(|settings| settings.spec.clone()).unwrap_or_default();
    cluster.environment.pools = Pools::new(config.pools.values().map(|pool| &pool.value));
    let tree = Tree::resolve(config.tenants.values().map(|tenant| &tenant.value), &cluster);
    let faults = tree.iter().filter_map(|(name, resolved)| Some((name, resolved.fault.as_ref()?)));
    // The cause, and not a child that only suffers from it.
    if let Some((name, fault)) = faults.min_by_key(|(_, fault)| matches!(fault, Fault::ParentNotReady(_))) {
        bail!("{}", locate(config, name, fault));
    }
    Ok((tree, cluster))
}

/// A fault in words, at its place in the files if the tenant is in them.
pub(crate) fn locate(config: &Config, tenant: &str, fault: &Fault) -> String {
    let message = format!("tenant {tenant}: {fault}");
    match config.tenants.get(tenant) {
        Some(found) => format!("{}:{}: {message}", found.document.file, found.document.line(fault.field())),
        None => message,
    }
}

pub(crate) fn warn_of_narrowing(tree: &Tree) {
    for (tenant, resolved) in tree.iter().filter(|(_, resolved)| !resolved.narrowed.is_empty()) {
        eprintln!("warning: tenant {tenant} is cut back by its parent: {}", resolved.narrowed.join("; "));
    }
}
