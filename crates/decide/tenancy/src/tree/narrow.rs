//! Cuts a sub-tenant back to what its parent has. It is cut and not refused, so that tightening a
//! parent takes effect below it at once.

use std::fmt::Display;

use sublet_api::{Network, Peer, Rules, TenantSpec, WorkloadClass};

use crate::render::is_public;

/// Returns a phrase for each cut. `is_kin` tells the parent and its descendants from other tenants.
pub(super) fn to_parent(spec: &mut TenantSpec, parent: &TenantSpec, is_kin: impl Fn(&str) -> bool) -> Vec<String> {
    let mut cuts = Cuts::default();
    cuts.at_most("gpus.limit", &mut spec.gpus.limit, parent.gpus.limit);
    cuts.at_most("gpus.maxPerNode", &mut spec.gpus.max_per_node, parent.gpus.max_per_node);
    cuts.at_most("gpus.maxPerUser", &mut spec.gpus.max_per_user, parent.gpus.max_per_user);
    for (pool, above) in parent.gpus.pools.iter().filter(|(_, above)| above.limit.is_some()) {
        let own = spec.gpus.pools.entry(pool.clone()).or_default();
        cuts.at_most(&format!("gpus.pools.{pool}.limit"), &mut own.limit, above.limit);
    }
    let unlisted = spec.clusters.extract_if(.., |cluster| parent.cluster(&cluster.name).is_none());
    cuts.0.extend(unlisted.map(|cluster| format!("clusters leaves out {}", cluster.name)));
    let (own, above) = (&mut spec.rules, &parent.rules);
    cuts.workloads(own, above);
    cuts.admission(own, above);
    cuts.compute(own, above);
    cuts.storage(own, above);
    cuts.network(&mut own.network, &above.network, is_kin);
    if above.mesh.is_some() && own.mesh != above.mesh {
        cuts.0.push("mesh is the parent's".into());
        own.mesh = above.mesh;
    }
    cuts.0
}

#[derive(Default)]
struct Cuts(Vec<String>);

impl Cuts {
    fn at_most<T: Ord + Copy + Display>(&mut self, field: &str, own: &mut Option<T>, cap: Option<T>) {
        self.bound(field, own, cap, T::min);
    }

    fn bound<T: Ord + Copy + Display>(
        &mut self,
        field: &str,
        own: &mut Option<T>,
        bound: Option<T>,
        stricter: fn(T, T) -> T,
    ) {
        let Some(bound) = bound else { return };
        let kept = own.map_or(bound, |asked| stricter(asked, bound));
        if let Some(asked) = own.replace(kept).filter(|asked| *asked != kept) {
            self.0.push(format!("{field} is {kept}, not {asked}"));
        }
    }

    fn keep<T>(&mut self, field: &str, list: &mut Vec<T>, allowed: impl Fn(&T) -> bool)
    where
        T: Display,
    {
        let cut = list.extract_if(.., |item| !allowed(item));
        self.0.extend(cut.map(|item| format!("{field} leaves out {item}")));
    }

    fn workloads(&mut self, own: &mut Rules, above: &Rules) {
        let mut classes = own.allowed_classes().to_vec();
        self.keep("classes", &mut classes, |class| above.allowed_classes().contains(class));
        if let Some(class) = own.default_class.take_if(|class| !classes.contains(class)) {
            self.0.push(format!("defaultClass is unset, not {class}"));
        }
        if classes != own.allowed_classes() {
            own.classes = Some(classes);
        }
        for class in WorkloadClass::ALL {
            let field = format!("maxRunSeconds.{class}");
            self.at_most(&field, own.max_run_seconds.slot(class), above.max_run_seconds.get(class));
            let field = format!("maxIdleSeconds.{class}");
            self.at_most(&field, own.max_idle_seconds.slot(class), above.max_idle_seconds.get(class));
        }
        let level = above.pod_security.unwrap_or_default();
        if own.pod_security.unwrap_or_default() < level {
            self.0.push(format!("podSecurity is {}", level.name()));
            own.pod_security = Some(level);
        }
    }

    fn admission(&mut self, own: &mut Rules, above: &Rules) {
        let required = above.require_gpu_memory.filter(|required| *required);
        self.bound("requireGpuMemory", &mut own.require_gpu_memory, required, Ord::max);
        if own.grace_period_cap() > above.grace_period_cap() {
            self.at_most("maxGracePeriodSeconds", &mut own.max_grace_period_seconds, Some(above.grace_period_cap()));
        }
        if let Some(wider) = &above.registries {
            let own = own.registries.get_or_insert_with(|| wider.clone());
            self.keep("registries", own, |prefix| above.has_registry(prefix));
        }
        if let Some(wider) = &above.runtime_classes {
            let own = own.runtime_classes.get_or_insert_with(|| wider.clone());
            self.keep("runtimeClasses", own, |class| wider.contains(class));
        }
        for ((name, own), (_, above)) in own.allow.switches().into_iter().zip(above.allow.clone().switches()) {
            if *own == Some(true) {
                self.at_most(&format!("allow.{name}"), own, Some(*above == Some(true)));
            }
        }
        if let Some(paths) = &mut own.allow.host_paths {
            self.keep("allow.hostPaths", paths, |path| above.allow.has_host_path(path));
        }
        if let Some(names) = &mut own.allow.schedulers {
            self.keep("allow.schedulers", names, |name| above.allow.schedulers.iter().flatten().any(|n| n == name));
        }
    }

    fn compute(&mut self, own: &mut Rules, above: &Rules) {
        let (quota, cap) = (&mut own.quota, &above.quota);
        self.at_most("quota.cpu", &mut quota.cpu, cap.cpu);
        self.at_most("quota.memory", &mut quota.memory, cap.memory);
        self.at_most("quota.ephemeralStorage", &mut quota.ephemeral_storage, cap.ephemeral_storage);
        if quota.backlog_cap() > cap.backlog_cap() {
            self.at_most("quota.waitingPods", &mut quota.waiting_pods, Some(cap.backlog_cap()));
        }
        for (resource, &cap) in &cap.objects {
            let mut count = quota.objects.get(resource).copied();
            self.at_most(&format!("quota.objects.{resource}"), &mut count, Some(cap));
            quota.objects.insert(resource.clone(), count.unwrap_or(cap));
        }
        let (own, above) = (&mut own.containers, &above.containers);
        self.at_most("containers.max.cpu", &mut own.max.cpu, above.max.cpu);
        self.at_most("containers.max.memory", &mut own.max.memory, above.max.memory);
        self.bound("containers.min.cpu", &mut own.min.cpu, above.min.cpu, Ord::max);
        self.bound("containers.min.memory", &mut own.min.memory, above.min.memory, Ord::max);
    }

    fn storage(&mut self, own: &mut Rules, above: &Rules) {
        let Some(allowed) = &above.storage.classes else { return };
        own.storage.classes.get_or_insert_with(|| allowed.clone()).retain(|class, budget| {
            match allowed.get(class) {
                Some(above) => {
                    self.at_most(&format!("storage.classes.{class}.limit"), &mut budget.limit, above.limit);
                }
                None => self.0.push(format!("storage.classes leaves out {class}")),
            }
            allowed.contains_key(class)
        });
    }

    fn network(&mut self, own: &mut Network, above: &Network, is_kin: impl Fn(&str) -> bool) {
        self.at_most("network.bandwidth.ingress", &mut own.bandwidth.ingress, above.bandwidth.ingress);
        self.at_most("network.bandwidth.egress", &mut own.bandwidth.egress, above.bandwidth.egress);
        let internet = above.internet == Some(true);
        if own.internet == Some(true) && !internet {
            self.0.push("network.internet is false".into());
            own.internet = Some(false);
        }
        // Traffic within the family is the parent's own.
        let allowed = |peer: &Peer, above: &Option<Vec<Peer>>| {
            peer.tenant.as_deref().is_some_and(&is_kin) || above.iter().flatten().any(|wider| covers(wider, peer))
        };
        if let Some(peers) = &mut own.ingress {
            self.keep("network.ingress", peers, |peer| allowed(peer, &above.ingress));
        }
        if let Some(peers) = &mut own.egress {
            self.keep("network.egress", peers, |peer| {
                allowed(peer, &above.egress) || internet && peer.range().is_some_and(is_public)
            });
        }
    }
}

fn covers(wider: &Peer, peer: &Peer) -> bool {
    let ports =
        wider.ports.is_empty() || !peer.ports.is_empty() && peer.ports.iter().all(|port| wider.ports.contains(port));
    let place = match (wider.range(), peer.range()) {
        (Some(wider), Some(range)) => wider.contains(&range),
        _ => (&wider.namespace, &wider.tenant) == (&peer.namespace, &peer.tenant),
    };
    ports && place
}
