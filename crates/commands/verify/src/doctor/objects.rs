//! The Tenants, GpuPools and Settings themselves.

use kube::ResourceExt;
use sublet_api::TenantStatus;

use super::{Snapshot, Verdict, error, or_well, warning};

pub(super) fn readable(snapshot: &Snapshot) -> Verdict {
    let tenants =
        snapshot.tenants.as_ref()?.iter().map(|it| (format!("Tenant {}", it.name_any()), &it.spec.unreadable));
    let pools = snapshot.pools.as_ref()?.specs().map(|(name, spec)| (format!("GpuPool {name}"), &spec.unreadable));
    let all = tenants.chain(pools).chain([("Settings".to_owned(), &snapshot.unreadable_settings)]);
    let problems = all.filter_map(|(name, unreadable)| {
        Some(error(
            format!("{name}: {}", unreadable.as_ref()?),
            "correct that field; its Ready condition says what holds meanwhile",
        ))
    });
    or_well(problems, "every Tenant, GpuPool and Settings can be read")
}

pub(super) fn deleted_tenants(snapshot: &Snapshot) -> Verdict {
    snapshot.require_installation()?;
    let problems = snapshot.orphans.as_ref()?.iter().map(|orphans| warning(orphans.to_string(), orphans.fix()));
    or_well(problems, "no deleted tenant holds a GPU")
}

pub(super) fn in_doubt(snapshot: &Snapshot) -> Verdict {
    snapshot.require_installation()?;
    let mut problems = Vec::from_iter(snapshot.doubts.as_ref()?.iter().map(|it| error(it.describe(), it.fix())));
    for tenant in snapshot.tenants.as_ref()? {
        if let Some(doubt) = tenant.status.as_ref().and_then(|status| status.condition(TenantStatus::IN_DOUBT)) {
            let name = tenant.name_any();
            let fix = format!("put its volume back, run sublet restore {name}, or run sublet settle --tenant {name}");
            problems.push(error(format!("tenant {name}: {}", doubt.message), fix));
        }
    }
    or_well(problems, "no work in a virtual cluster or a member is in doubt")
}
