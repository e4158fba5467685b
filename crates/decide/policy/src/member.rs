//! Work for the fleet is judged as each member cluster would judge it. Admission on the hub and dispatch both call this.

use kube::core::SelectorExt;
use serde_json::Value;
use sublet_api::TenantSpec;
use sublet_api::fleet::OfferedGroup;
use sublet_gpu::NodeHardware;
use sublet_workload::{FleetRequest, Route, Template};

use crate::evaluate::judge_here;
use crate::pod::Pod;
use crate::{ClusterInfo, Context, Hardware, Judgement, Lookups, MemberInfo, TenantCalendar};

impl MemberInfo {
    pub fn name(&self) -> &str {
        &self.node.cluster
    }

    /// The tenant is given as its own name and its ancestors'.
    pub(crate) fn is_for_another(&self, lineage: &[&str]) -> bool {
        self.spec.dedicated_to.as_deref().is_some_and(|owner| !lineage.contains(&owner))
    }

    /// Why the work must not be there, whatever the hardware.
    pub fn bars(&self, object: &Value, fleet_request: &FleetRequest, context: &Context) -> Option<&'static str> {
        let is_chosen = || Template::all_in(object).iter().all(|template| self.node.is_chosen_by(template.spec));
        if context.spec.cluster(self.name()).is_none() {
            Some("is not among its tenant's clusters")
        } else if self.is_for_another(context.lineage) {
            Some("is dedicated to another tenant")
        } else if !fleet_request.selector.as_ref().is_some_and(|selector| selector.matches(&self.node.labels)) {
            Some("does not match its sublet.dev/cluster-selector")
        } else if fleet_request.route == Route::Pods && !self.spec.virtual_node {
            Some("has no virtual node")
        } else {
            (!is_chosen()).then_some("does not match its node selector, affinity or toleration")
        }
    }

    pub fn lacks_gpus_for(&self, object: &Value) -> bool {
        self.has_no_gpus
            && Template::all_in(object).iter().any(|it| it.may_use_gpus(&self.cluster_info.settings.catalogue))
    }

    /// The work without what only chooses a member.
    pub fn carried_over(&self, object: &Value) -> Value {
        let mut carried = object.clone();
        for template in Template::all_in(object) {
            if let Some(spec) = carried.pointer_mut(&template.pointer) {
                self.node.carry_over(spec);
            }
        }
        carried
    }

    pub fn judge_each(&self, object: &Value, old: Option<&Value>, context: &Context) -> Vec<Judgement> {
        let (object, old) = (self.carried_over(object), old.map(|old| self.carried_over(old)));
        let spec = &self.spec_of(context.spec);
        // The hub's reservations and GPU-hours are for its own nodes.
        let lookups = &Lookups { calendar: TenantCalendar::default(), ..context.lookups.clone() };
        judge_here(&object, old.as_ref(), &Context { cluster_info: &self.cluster_info, spec, lookups, ..*context })
    }

    /// How many of its pods fit on nodes that have only so much left. A pod without GPUs is taken to fit anywhere.
    pub fn places<'a>(
        &self,
        object: &Value,
        context: &Context,
        free: impl IntoIterator<Item = (&'a OfferedGroup, NodeHardware, u32)>,
    ) -> u64 {
        let (cluster_info, spec) = (
            &ClusterInfo { hardware: Hardware::of_shapes(free), ..self.cluster_info.clone() },
            &self.spec_of(context.spec),
        );
        let (object, context) = (self.carried_over(object), Context { cluster_info, spec, ..*context });
        let places = |template| match Pod::new(&object, template, &context) {
            pod if pod.gpus.is_empty() => u64::MAX,
            pod => pod.choice().map_or(0, |choice| choice.places(&pod)),
        };
        Template::all_in(&object).into_iter().map(places).min().unwrap_or(0)
    }

    fn spec_of(&self, tenant: &TenantSpec) -> TenantSpec {
        let mut gpus = tenant.cluster(self.name()).map(|cluster| cluster.gpus.clone()).unwrap_or_default();
        gpus.limit = gpus.limit.into_iter().chain(self.limit).min();
        TenantSpec { gpus, rules: tenant.rules.clone(), namespaces: tenant.namespaces.clone(), ..TenantSpec::default() }
    }
}
