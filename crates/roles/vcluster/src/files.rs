//! The files that the upstream programs read. Their command lines name them.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use sublet_api::virtual_cluster::{SERVER_NAME, host_namespace_prefix};
use sublet_runtime::certs::Identity;

use crate::keys::Keys;
use crate::private_file::write;

pub(crate) const SOCKET: &str = "egress.sock";
/// What the API server calls the syncer's webhooks. No DNS knows it.
pub(crate) const OWN_NAME: &str = "syncer.sublet.invalid";
pub(crate) const SYNCER_KUBECONFIG: &str = "syncer.kubeconfig";
pub(crate) const SERVER: &str = "server.pem";
pub(crate) const SYNCER_USER: &str = "sublet:syncer";
pub(crate) const CONTROLLERS_USER: &str = "system:kube-controller-manager";
pub(crate) const DNS_USER: &str = "sublet:dns";

const SERVER_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);
const SERVER_RENEWAL: Duration = Duration::from_secs(24 * 3600);

/// In one file, so that no reader can find a certificate with another's key.
pub(crate) fn pem(identity: Identity) -> String {
    identity.certificate + &identity.key
}

pub(crate) fn write_all(keys: &Keys, tenant: &str, api_port: u16, dns_port: u16) -> Result<()> {
    renew(keys, true)?;
    write("tokens.key", &keys.token_key)?;
    write("tokens.pub", &keys.token_public_key)?;
    // These never leave the pod, and are made anew with it.
    for name in ["kubelet-client", "front-proxy"] {
        let identity = keys.authority().issue(name, None, Vec::new(), &(Timestamp::now()..keys.authority_expires))?;
        write(&format!("{name}.pem"), &pem(identity))?;
    }
    let mut tokens = String::new();
    for (file, user, group) in [
        (SYNCER_KUBECONFIG, SYNCER_USER, "system:masters"),
        ("controller-manager.kubeconfig", CONTROLLERS_USER, "system:masters"),
        ("dns.kubeconfig", DNS_USER, DNS_USER),
    ] {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret)?;
        let token = URL_SAFE_NO_PAD.encode(secret);
        write(file, &kubeconfig(&format!("https://127.0.0.1:{api_port}"), Some(&token)))?;
        tokens += &format!("{token},{user},{user},{group}\n");
    }
    write("tokens.csv", &tokens)?;
    write("members.kubeconfig", &kubeconfig(&format!("https://{}/authenticate", OWN_NAME), None))?;

    let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": SOCKET}}});
    let selections = ["cluster", "controlplane"].map(|name| json!({"name": name, "connection": connection}));
    let egress = json!({"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration", "egressSelections": selections});
    write("egress.json", &egress.to_string())?;
    write("Corefile", &corefile(tenant, dns_port))
}

/// The API server notices a new certificate by itself.
pub(crate) fn renew(keys: &Keys, at_once: bool) -> Result<()> {
    let age = fs::metadata(SERVER).and_then(|file| file.modified()).ok().and_then(|at| at.elapsed().ok());
    if !at_once && age.is_some_and(|age| age < SERVER_RENEWAL) {
        return Ok(());
    }
    let names = [
        "127.0.0.1",
        "localhost",
        "kubernetes",
        "kubernetes.default",
        SERVER_NAME,
        "kubernetes.default.svc.cluster.local",
    ];
    let (hosts, now) = (names.map(String::from).into_iter().chain(keys.hosts.clone()).collect(), Timestamp::now());
    write("ca.crt", &keys.authority().certificate)?;
    write(SERVER, &pem(keys.authority().issue("kube-apiserver", None, hosts, &(now..now + SERVER_LIFE))?))
}

fn kubeconfig(server: &str, token: Option<&str>) -> String {
    let cluster = json!({"server": server, "certificate-authority": "ca.crt"});
    sublet_runtime::kubeconfig("own", cluster, json!({"token": token})).to_string()
}

/// The kubelet writes the host's namespace into a pod's own full name, so that form is answered too. Other names go
/// to the host's DNS, which the sandbox has none of.
fn corefile(tenant: &str, port: u16) -> String {
    let prefix = host_namespace_prefix(tenant);
    let forward = if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() { "forward . /etc/resolv.conf" } else { "" };
    format!(
        ".:{port} {{
    errors
    rewrite stop {{
        name regex ^(.+)[.]{prefix}([^.]+)--[0-9a-f]+[.]svc[.]cluster[.]local[.]$ {{1}}.{{2}}.svc.cluster.local.
        answer auto
    }}
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig dns.kubeconfig
        pods insecure
        ttl 5
    }}
    {forward}
    cache 30
}}
"
    )
}
