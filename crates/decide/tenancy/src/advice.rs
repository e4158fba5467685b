//! Which isolation level fits a team.

use sublet_api::fleet::ClusterBudget;
use sublet_api::{GpuBudget, Isolation, PodSecurity, Tenant, TenantMember, TenantSpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answers {
    /// Its code is trusted as much as the other teams'.
    pub trusted: bool,
    /// A law or contract demands separate hardware or a separate place for its data.
    pub regulated: bool,
    /// It needs cluster-admin, or its own CRDs, operators or webhooks.
    pub needs_cluster_admin: bool,
    /// It can live with an outage that another team causes on a shared node or control plane.
    pub shared_outage_ok: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    pub isolation: Isolation,
    pub reasons: Vec<&'static str>,
    /// One to start from.
    pub tenant: Tenant,
}

pub fn advise(name: &str, answers: Answers) -> Advice {
    let needs = [
        (
            !answers.trusted,
            Isolation::Cluster,
            "Its code is not trusted, and pods on a shared node share a kernel and a GPU driver.",
        ),
        (
            answers.regulated,
            Isolation::Cluster,
            "It is regulated, and neither a namespace nor a virtual control plane separates hardware.",
        ),
        (
            !answers.shared_outage_ok,
            Isolation::Cluster,
            "It cannot share an outage, and a broken node or host control plane hits every tenant on it.",
        ),
        (
            answers.needs_cluster_admin,
            Isolation::VirtualCluster,
            "It needs cluster-wide rights, which are safe to give only on an API server of its own.",
        ),
        (
            true,
            Isolation::Namespace,
            "It is trusted and needs nothing cluster-wide, so namespace walls suffice. They cost \
             least to run, and its idle GPUs serve the other teams.",
        ),
    ];
    // Strongest first: the first need that holds decides.
    let held: Vec<_> = needs.into_iter().filter(|(holds, ..)| *holds).collect();
    let isolation = held.first().map_or(Isolation::Namespace, |(_, level, _)| *level);
    let reasons = held.into_iter().filter(|(_, level, _)| *level == isolation).map(|(.., why)| why);

    let mut spec = TenantSpec { isolation: Some(isolation), ..TenantSpec::default() };
    spec.members.push(TenantMember { group: Some(format!("{name}-team")), ..TenantMember::default() });
    let gpus = GpuBudget { guaranteed: 8, ..GpuBudget::default() };
    match isolation {
        Isolation::Cluster => spec.clusters.push(ClusterBudget { name: name.into(), gpus }),
        _ => spec.gpus = gpus,
    }
    spec.rules.pod_security = (!answers.trusted || answers.regulated).then_some(PodSecurity::Restricted);
    Advice { isolation, reasons: reasons.collect(), tenant: Tenant::new(name, spec) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_strongest_need_decides() {
        let plain = Answers { trusted: true, regulated: false, needs_cluster_admin: false, shared_outage_ok: true };
        let admin = Answers { needs_cluster_admin: true, ..plain };
        for (answers, isolation, reason) in [
            (plain, Isolation::Namespace, "namespace walls suffice"),
            (admin, Isolation::VirtualCluster, "cluster-wide rights"),
            (Answers { trusted: false, ..admin }, Isolation::Cluster, "not trusted"),
            (Answers { regulated: true, ..plain }, Isolation::Cluster, "regulated"),
            (Answers { shared_outage_ok: false, ..plain }, Isolation::Cluster, "outage"),
        ] {
            let advice = advise("alpha", answers);
            assert_eq!(advice.tenant.spec.isolation, Some(isolation));
            assert!(matches!(advice.reasons[..], [only] if only.contains(reason)), "{advice:?}");
        }
    }
}
