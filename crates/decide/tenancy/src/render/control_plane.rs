//! A virtual control plane: one pod of upstream's programs and our syncer.
//!
//! All of them work in `run`, where `sublet control-plane prepare` writes the files that are named here. Addresses
//! are variables, so that the sandbox can run the same command lines as local processes.

use serde_json::{Value, json};
use sublet_api::Kind;
use sublet_api::names::label;
use sublet_api::virtual_cluster::{LOCAL_SCHEDULER, NAMESPACE, PROPAGATED, control_plane, digest, job_records};
use sublet_gpu::Quantity;

use crate::{Blueprint, Environment, Object, OperatorPod};

const KUBERNETES: &str = "v1.34.3";
const API_PORT: u16 = 6443;
const SNAPSHOT_PORT: u16 = 8443;
const DNS_PORT: u16 = 5353;
const MONITORING_PORT: u16 = 8080;
/// That of Sublet's own image.
const USER: u32 = 65532;

/// On sockets, so that nothing outside the pod's folder can reach it.
const ETCD: &str = "etcd --data-dir=../data/etcd --name=virtual --logger=zap --log-level=warn
    --listen-client-urls=unix://etcd:1 --advertise-client-urls=unix://etcd:1 --listen-peer-urls=unix://etcd:2
    --initial-advertise-peer-urls=unix://etcd:2 --initial-cluster=virtual=unix://etcd:2
    --heartbeat-interval=20 --election-timeout=100";

/// It dials nothing but through the syncer's socket. The range holds only Services that wait for the host's address.
const API_SERVER: &str = "kube-apiserver --etcd-servers=unix://etcd:1 --egress-selector-config-file=egress.json
    --bind-address=$(BIND_ADDRESS) --secure-port=$(API_PORT) --advertise-address=127.0.0.1
    --endpoint-reconciler-type=none --enable-aggregator-routing --service-cluster-ip-range=198.18.0.0/16
    --tls-cert-file=server.pem --tls-private-key-file=server.pem --authorization-mode=RBAC --profiling=false
    --token-auth-file=tokens.csv --authentication-token-webhook-config-file=members.kubeconfig
    --authentication-token-webhook-version=v1 --authentication-token-webhook-cache-ttl=0s
    --service-account-issuer=https://kubernetes.default.svc.cluster.local
    --service-account-key-file=tokens.pub --service-account-signing-key-file=tokens.key
    --service-account-extend-token-expiration=false --kubelet-preferred-address-types=InternalDNS
    --kubelet-client-certificate=kubelet-client.pem --kubelet-client-key=kubelet-client.pem
    --proxy-client-cert-file=front-proxy.pem --proxy-client-key-file=front-proxy.pem
    --requestheader-client-ca-file=ca.crt --requestheader-allowed-names=front-proxy
    --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
    --requestheader-extra-headers-prefix=X-Remote-Extra-
    --allow-privileged --disable-admission-plugins=RuntimeClass,TaintNodesByCondition";

const CONTROLLER_MANAGER: &str = "kube-controller-manager --kubeconfig=controller-manager.kubeconfig --secure-port=0
    --leader-elect=false --service-account-private-key-file=tokens.key --root-ca-file=ca.crt
    --kube-api-qps=200 --kube-api-burst=400 --flex-volume-plugin-dir=flex-volumes --controllers=*";
/// The host looks after nodes and volumes.
const OFF: [&str; 8] = [
    "node-lifecycle-controller",
    "taint-eviction-controller",
    "ttl-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-attach-detach-controller",
    "persistentvolume-expander-controller",
    "ephemeral-volume-controller",
    "certificatesigningrequest-signing-controller",
];

const PREPARE: &str = "sublet control-plane prepare --name=$(NAME) --api-port=$(API_PORT) --dns-port=$(DNS_PORT)";
const SYNC: &str =
    "sublet control-plane sync --tenant=$(TENANT) --name=$(NAME) --server=$(SERVER) --snapshots=$(SNAPSHOTS)
    --listen=$(BIND_ADDRESS):$(SNAPSHOT_PORT) --monitoring-listen=$(BIND_ADDRESS):$(MONITORING_PORT)";

pub(super) fn objects(tenant: &Blueprint, environment: &Environment) -> Vec<Object> {
    let (name, labels) = (control_plane(tenant.virtual_cluster()), pod_labels(tenant.virtual_cluster()));
    let port =
        |name, port, target, protocol| json!({"name": name, "port": port, "targetPort": target, "protocol": protocol});
    let service = json!({
        "selector": labels,
        // The API server goes on answering while the syncer restarts.
        "publishNotReadyAddresses": true,
        "ports": [
            port("api", 443, API_PORT, "TCP"),
            port("snapshots", SNAPSHOT_PORT, SNAPSHOT_PORT, "TCP"),
            port("dns", 53, DNS_PORT, "UDP"),
            port("dns-tcp", 53, DNS_PORT, "TCP"),
        ],
    });
    let filled_in = |kind, body: Value| {
        let mut object = Object::new(kind, NAMESPACE, &name, body.clone());
        object.annotations.insert("sublet.dev/digest".into(), digest(&body.to_string()));
        object
    };
    let mut report = Object::new(Kind::CONFIG_MAP, NAMESPACE, &name, json!({}));
    if !tenant.sources.is_empty() {
        let keys = Vec::from_iter(tenant.sources.iter().map(|source| source.key()));
        report.annotations.insert(PROPAGATED.into(), keys.join(","));
    }
    vec![
        Object::new(Kind::NETWORK_POLICY, NAMESPACE, &name, json!({"spec": ingress(tenant, environment)})),
        filled_in(Kind::SERVICE, json!({"spec": service})),
        report,
        Object::new(Kind::CONFIG_MAP, NAMESPACE, job_records(tenant.virtual_cluster()), json!({})),
        filled_in(Kind::STATEFUL_SET, json!({"spec": stateful_set(tenant, environment)})),
    ]
}

pub(super) fn pod_labels(tenant: &str) -> Value {
    json!({"app.kubernetes.io/name": "sublet", "app.kubernetes.io/component": "control-plane", label::TENANT: tenant})
}

/// The two ports that ask for a token are open to all. DNS would give away the tenant's names.
fn ingress(tenant: &Blueprint, environment: &Environment) -> Value {
    let port = |port: u16, protocol| json!({"port": port, "protocol": protocol});
    let from = |key: &str, value: &str| json!([{"namespaceSelector": {"matchLabels": {key: value}}}]);
    let mut rules = vec![
        json!({"ports": [port(API_PORT, "TCP"), port(SNAPSHOT_PORT, "TCP")]}),
        json!({"from": from(label::TENANT, &tenant.name), "ports": [port(DNS_PORT, "UDP"), port(DNS_PORT, "TCP")]}),
    ];
    let scrapes = |name: &String| json!({"from": from("kubernetes.io/metadata.name", name), "ports": [port(MONITORING_PORT, "TCP")]});
    rules.extend(environment.settings.platform_namespaces.iter().map(scrapes));
    json!({"podSelector": {"matchLabels": pod_labels(tenant.virtual_cluster())}, "policyTypes": ["Ingress"], "ingress": rules})
}

fn stateful_set(tenant: &Blueprint, environment: &Environment) -> Value {
    let (name, settings) = (control_plane(tenant.virtual_cluster()), &environment.settings.virtual_clusters);
    let stock = OperatorPod { image: format!("sublet:{}", env!("CARGO_PKG_VERSION")), ..Default::default() };
    let operator = environment.operator.as_ref().unwrap_or(&stock);
    let mut set = json!({
        "serviceName": name,
        // In order, a pod that is not ready would never be replaced by a mended one.
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": pod_labels(tenant.virtual_cluster())},
        "template": {"metadata": {"labels": pod_labels(tenant.virtual_cluster())}, "spec": pod(tenant, environment, operator)},
    });
    if environment.operator.is_none() && environment.crds.is_some() {
        let pod = &mut set["template"]["spec"];
        pod["schedulerName"] = json!(LOCAL_SCHEDULER);
        if let Some(all) = pod["volumes"].as_array_mut() {
            all.push(json!({"name": "data", "emptyDir": {}}));
        }
    } else {
        let size = settings.storage.unwrap_or(Quantity::from_units(5 << 30));
        let mut claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
        settings.storage_class.iter().for_each(|class| claim["storageClassName"] = json!(class));
        set["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
    }
    set
}

fn pod(tenant: &Blueprint, environment: &Environment, operator: &OperatorPod) -> Value {
    let (name, images) = (control_plane(tenant.virtual_cluster()), &environment.settings.virtual_clusters.images);
    let host = tenant.spec.virtual_cluster.host.clone().unwrap_or(format!("{name}.{NAMESPACE}.svc"));
    let variables = [
        ("TENANT", tenant.name.clone()),
        ("NAME", tenant.virtual_cluster().into()),
        ("BIND_ADDRESS", "0.0.0.0".into()),
        ("API_PORT", API_PORT.to_string()),
        ("SNAPSHOT_PORT", SNAPSHOT_PORT.to_string()),
        ("DNS_PORT", DNS_PORT.to_string()),
        ("MONITORING_PORT", MONITORING_PORT.to_string()),
        ("SERVER", format!("https://{host}")),
        ("SNAPSHOTS", format!("https://{host}:{SNAPSHOT_PORT}")),
    ];
    // Below the largest request, the pod would be invalid.
    let memory_limit = environment.settings.virtual_clusters.memory_limit.unwrap_or(Quantity::from_units(2 << 30));
    let memory_limit = memory_limit.max(Quantity::from_units(384 << 20));
    let container = |name: &str, image: &str, command: &str, (cpu, memory): (&str, &str), mounts: &[&str]| {
        let used = variables.iter().filter(|(name, _)| command.contains(&format!("$({name})")));
        let mount = |name: &&str| match *name {
            "host" => json!({"name": name, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}),
            _ => json!({"name": name, "mountPath": format!("/virtual/{name}")}),
        };
        json!({
            "name": name,
            "image": image,
            "command": command.split_whitespace().collect::<Value>(),
            "workingDir": "/virtual/run",
            "env": used.map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
            "resources": {"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": memory_limit}},
            "volumeMounts": mounts.iter().map(mount).collect::<Value>(),
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                // Upstream's binaries carry this one, and do not start without it.
                "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]},
            },
        })
    };
    let image = |set: &Option<String>, stock: &str| set.clone().unwrap_or(format!("registry.k8s.io/{stock}"));

    let mut etcd = container("etcd", &image(&images.etcd, "etcd:3.6.5-0"), ETCD, ("50m", "128Mi"), &["run", "data"]);
    etcd["restartPolicy"] = json!("Always");
    let prepare = container("prepare", &operator.image, PREPARE, ("10m", "32Mi"), &["run", "data"]);
    let api_server = image(&images.api_server, &format!("kube-apiserver:{KUBERNETES}"));
    let api_server = container("api-server", &api_server, API_SERVER, ("100m", "384Mi"), &["run"]);
    let controllers = container(
        "controller-manager",
        &image(&images.controller_manager, &format!("kube-controller-manager:{KUBERNETES}")),
        &format!("{CONTROLLER_MANAGER},-{}", OFF.join(",-")),
        ("50m", "128Mi"),
        &["run"],
    );
    let dns = image(&images.dns, "coredns/coredns:v1.12.1");
    let dns = container("dns", &dns, "/coredns -conf Corefile", ("10m", "32Mi"), &["run"]);
    let mut syncer = container("syncer", &operator.image, SYNC, ("50m", "32Mi"), &["run", "data", "host"]);
    syncer["ports"] = json!([{"name": "monitoring", "containerPort": MONITORING_PORT}]);
    let probe = |path, period| json!({"httpGet": {"path": path, "port": "monitoring"}, "periodSeconds": period, "timeoutSeconds": 5});
    (syncer["readinessProbe"], syncer["livenessProbe"]) = (probe("/readyz", 2), probe("/healthz", 10));

    let mut security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    // OpenShift picks them itself.
    if !environment.is_openshift() {
        for field in ["runAsUser", "runAsGroup", "fsGroup"] {
            security[field] = json!(USER);
        }
    }
    let namespace = json!({"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}});
    let mut pod = json!({
        "serviceAccountName": name,
        // Only the syncer holds a credential for the host.
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 10,
        "securityContext": security,
        "imagePullSecrets": operator.image_pull_secrets,
        "nodeSelector": operator.node_selector,
        "tolerations": operator.tolerations,
        "initContainers": [etcd, prepare],
        "containers": [syncer, api_server, controllers, dns],
        "volumes": [
            {"name": "run", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}},
            {"name": "host", "projected": {"sources": [
                {"serviceAccountToken": {"path": "token"}},
                {"configMap": {"name": "kube-root-ca.crt"}},
                {"downwardAPI": {"items": [namespace]}},
            ]}},
        ],
    });
    if let Some(fields) = pod.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    pod
}
