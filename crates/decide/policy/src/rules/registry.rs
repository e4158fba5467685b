use super::prelude::*;

const RULE: Rule =
    Rule::new("registry", Wall::PodSecurity, "an image from outside the tenant's `registries`, if it lists any");
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    let Some(registries) = &pod.rules().registries else { return };
    let of_containers = pod.containers.iter().map(|c| (format!("{}/image", c.pointer), &c.value["image"]));
    let volumes = items(&pod.spec()["volumes"]).iter().enumerate();
    let of_volumes = volumes.map(|(i, volume)| (pod.at(&format!("volumes/{i}/image")), &volume["image"]["reference"]));
    for (field, image) in of_containers.chain(of_volumes).map(|(field, image)| (field, text(image))) {
        if !image.is_empty() && !pod.rules().has_registry(&full_name(image)) {
            let fix = one_of(registries)
                .map_or("ask an admin to add a registry".into(), |list| format!("use one from {list}"));
            found.add(&RULE, field, format!("the image {image} is not from an allowed registry"), fix);
        }
    }
}

/// As a container runtime completes it.
fn full_name(image: &str) -> String {
    match image.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => image.into(),
        Some(_) => format!("docker.io/{image}"),
        None => format!("docker.io/library/{image}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn a_prefix_ends_at_a_boundary() {
        let case = Case::new(json!({"registries": ["nvcr.io", "ghcr.io/acme/", "docker.io/library/busybox"]}));
        let refusals = |image| case.refusals(&with(pod(json!({})), "/spec/containers/0/image", image));
        for image in ["nvcr.io/nvidia/cuda:12", "ghcr.io/acme/ml@sha256:0", "busybox:1"] {
            assert_eq!(refusals(image), NONE, "{image}");
        }
        for image in ["nvcr.io.example.com/x", "nvcr.io:5000/x", "ghcr.io/acme-evil/x", "ubuntu"] {
            assert_eq!(refusals(image), ["registry"], "{image}");
        }
    }
}
