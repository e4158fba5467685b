//! The Tenants, GpuPools and Settings themselves.

use kube::ResourceExt;

use super::{Survey, Verdict, error, or_well, warning};

pub(super) fn readable(survey: &Survey) -> Verdict {
    let tenants = survey.tenants.as_ref()?.iter().map(|it| (format!("Tenant {}", it.name_any()), &it.spec.unreadable));
    let pools = survey.pools.as_ref()?.specs().map(|(name, spec)| (format!("GpuPool {name}"), &spec.unreadable));
    let all = tenants.chain(pools).chain([("Settings".to_owned(), &survey.unreadable_settings)]);
    let problems = all.filter_map(|(name, unreadable)| {
        Some(error(
            format!("{name}: {}", unreadable.as_ref()?),
            "correct that field; its Ready condition says what holds meanwhile",
        ))
    });
    or_well(problems, "every Tenant, GpuPool and Settings can be read")
}

pub(super) fn deleted_tenants(survey: &Survey) -> Verdict {
    survey.require_installation()?;
    let problems = survey.orphans.as_ref()?.iter().map(|orphans| warning(orphans.to_string(), orphans.fix()));
    or_well(problems, "no deleted tenant holds a GPU")
}
