use sublet_gpu::Sharing;

use super::prelude::*;

const RULE: Rule = Rule::new("no-such-hardware", Wall::Gpus, "a pod that no node of its tenant's pools could ever run");
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    // `class-sharing` says that more plainly.
    let may_not_share = pod.class().is_some_and(|class| !class.may_use(Sharing::TimeSliced));
    match pod.fit() {
        Err(_) if may_not_share && super::class_sharing::shared_names(pod).next().is_some() => {}
        Err(misfit) => _ = found.add(&RULE, &misfit.field, &misfit.message, &misfit.fix),
        Ok(Some(choice)) if choice.selects_nothing => {
            found.warn("No GPU node of its pools matches its node selector or affinity, so it waits until one does.");
        }
        Ok(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn a_misfit_names_the_nearest_thing_that_would_run() {
        let case = Case::new(json!({})).mixed_cluster();
        for (count, asks, expected) in [
            (1, json!({"gpu-memory": "80Gi"}), "80Gi fits no card here; the H100 has 79.6Gi; did you mean 80GB? Fix"),
            (1, json!({"gpu-memory": "100GB"}), "the H100 has 79.6Gi. Fix: ask for 79.6Gi or less"),
            (1, json!({"gpu-memory": "1Gi", "gpu-model": "A10"}), "it could get H100, T4, L4 or A100"),
            (1, json!({"gpu-family": "blackwell"}), "the family blackwell fits no card here; it could get hopper"),
            (1, json!({"gpu-model": "T4"}), "a time slice of the T4. Fix: request 1 nvidia.com/gpu and set"),
            (1, json!({"min-compute-capability": "10"}), "the H100 has 9.0"),
            (1, json!({"min-cuda": "12.10"}), "CUDA 12.10 fits no card here; the H100 has 12.4"),
            (1, json!({"min-bandwidth": "4TB/s"}), "the H100 has 3350GB/s"),
            (9, json!({}), "9 nvidia.com/gpu in one pod, and no node that it may use has more than 8"),
        ] {
            let refusal = case.refusal(&asking("interactive", count, asks));
            assert!(refusal.starts_with("[no-such-hardware]") && refusal.contains(expected), "{refusal}");
        }
        assert_eq!(
            case.refusals(&asking("interactive", 8, json!({"gpu-memory": "80GB", "interconnect": "nvlink"}))),
            NONE
        );

        let plain = asking("interactive", 1, json!({}));
        for (field, value, expected) in [
            (
                "nodeSelector",
                json!({"nvidia.com/gpu.family": "turing"}),
                "all that it could get is a time slice of the T4",
            ),
            ("containers/0/resources/requests", json!({"memory": "1Ti"}), "no node with its GPUs has more than 512Gi"),
            ("containers/0/resources/limits", json!({"nvidia.com/mig-1g.10gb": 1}), "nvidia.com/mig-3g.20gb"),
        ] {
            let refusal = case.refusal(&with(plain.clone(), &format!("/spec/{field}"), value));
            assert!(refusal.contains(expected), "{refusal}");
        }
        assert!(case.warnings(&with(plain, "/spec/nodeSelector/zone", "b")).contains("waits until one does"));
    }

    #[test]
    fn an_elastic_pool_at_zero_and_an_admins_card_count() {
        let node = json!({"labels": {"nvidia.com/gpu.product": "NVIDIA-X1"}, "allocatable": {"nvidia.com/gpu": 2}});
        let pools = json!({"burst": {"nodeSelector": {"matchLabels": {"pool": "burst"}}, "elastic": node}});
        let big = job(100, asking("training", 2, json!({"gpu-memory": "200Gi", "interconnect": "nvlink"})));
        let case = || Case::new(json!({})).mixed_cluster().pools(pools.clone());
        assert_eq!(case().refusals(&big), ["no-such-hardware"]);
        assert_eq!(
            case().settings(json!({"cards": {"X1": {"memory": "256Gi", "nvlink": "all"}}})).refusals(&big),
            NONE
        );
    }
}
