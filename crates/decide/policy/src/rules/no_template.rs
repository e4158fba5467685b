//! Some kinds name GPUs and leave the pod to their controller. Only that pod can be judged.

use sublet_gpu::Catalogue;

use super::prelude::*;

pub(super) const CHECK: Check = Check(&[], Subject::Object(check));

fn check(object: &Value, pods: &[Pod], context: &Context, found: &mut Findings) {
    if pods.is_empty() && names_gpus(&object["spec"], &context.cluster_info.settings.catalogue) {
        found.warn("It names GPUs but holds no pod template, so its pods are judged only when they are made.");
    }
}

fn names_gpus(value: &Value, catalogue: &Catalogue) -> bool {
    let is_accelerator = |name: &str| catalogue.counts(name) || catalogue.is_unknown(name);
    let requests_one =
        |amounts: &Value| amounts.as_object().into_iter().flatten().any(|(name, _)| is_accelerator(name));
    match value {
        Value::Object(fields) => fields.iter().any(|(key, field)| match key.as_str() {
            "limits" | "requests" if requests_one(field) => true,
            // Argo Workflows keeps a part of the pod as text.
            "podSpecPatch" => text(field).split(['"', ':', ' ', '\n', '{']).any(|word| catalogue.counts(word)),
            _ => names_gpus(field, catalogue),
        }),
        _ => items(value).iter().any(|item| names_gpus(item, catalogue)),
    }
}
