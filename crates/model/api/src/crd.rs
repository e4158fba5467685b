use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, ValidationRule,
};
use kube::CustomResourceExt;

use crate::bounds::bound;
use crate::syntax::{DNS_LABEL, RESERVED_POOL};
use crate::{
    GpuNode, GpuPool, GpuReservation, MaintenanceWindow, MemberCluster, Settings, StartEstimate, Tenant, UsageRecord,
    fleet, names,
};

/// Every CRD, as `install` applies it.
pub fn crds() -> [CustomResourceDefinition; 9] {
    let text = JSONSchemaProps { type_: Some("string".into()), ..Default::default() };
    // A tenant's name becomes a label value, and with `tenant-` before it a namespace.
    let label = JSONSchemaProps { pattern: Some(DNS_LABEL.into()), max_length: Some(56), ..text.clone() };
    let settings = JSONSchemaProps { enum_: Some(vec![JSON(names::SETTINGS.into())]), ..text };
    let other_than = |name: &str, message: &str| ValidationRule {
        rule: format!("self.metadata.name != '{name}'"),
        message: Some(message.into()),
        ..Default::default()
    };
    // Its tenant's owners are admins there, and may have left anything behind.
    let stays_dedicated = ValidationRule {
        rule: "!has(oldSelf.spec.dedicatedTo) || has(self.spec.dedicatedTo) \
               && self.spec.dedicatedTo == oldSelf.spec.dedicatedTo"
            .into(),
        message: Some("dedicatedTo cannot change; run sublet fleet leave, and join again".into()),
        ..Default::default()
    };
    let of_a_member = vec![other_than(fleet::HUB, "this name stands for the hub itself"), stays_dedicated];
    let mut crds = [
        restrict_name(Tenant::crd(), label.clone(), vec![]),
        restrict_name(GpuPool::crd(), label.clone(), vec![other_than(names::DEFAULT_POOL, RESERVED_POOL)]),
        restrict_name(MemberCluster::crd(), label, of_a_member),
        restrict_name(Settings::crd(), settings, vec![]),
        GpuNode::crd(),
        UsageRecord::crd(),
        GpuReservation::crd(),
        MaintenanceWindow::crd(),
        StartEstimate::crd(),
    ];
    crds.iter_mut().flat_map(schemas).for_each(bound);
    crds
}

fn schemas(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

fn restrict_name(
    mut crd: CustomResourceDefinition,
    name: JSONSchemaProps,
    rules: Vec<ValidationRule>,
) -> CustomResourceDefinition {
    let metadata = JSONSchemaProps {
        type_: Some("object".into()),
        properties: Some(BTreeMap::from([("name".into(), name)])),
        ..Default::default()
    };
    for root in schemas(&mut crd) {
        root.properties.get_or_insert_default().insert("metadata".into(), metadata.clone());
        root.x_kubernetes_validations = Some(rules.clone()).filter(|rules| !rules.is_empty());
    }
    crd
}
