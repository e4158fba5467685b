//! `kubectl get -o json` within the test's own process. A kubectl costs about a hundred times as much, and most
//! tests spend their time in polls.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use clap::Parser;
use kube::Client;
use kube::api::ListParams;
use kube::config::Kubeconfig;
use sublet_api::Kind;
use sublet_runtime::RawApi;
use tokio::runtime::Runtime;

use super::{Value, json};

const NAMESPACED: [Kind; 14] = [
    Kind::CONFIG_MAP,
    Kind::CRON_JOB,
    Kind::DEPLOYMENT,
    Kind::DISRUPTION_BUDGET,
    Kind::EVENT,
    Kind::JOB,
    Kind::LEASE,
    Kind::NETWORK_POLICY,
    Kind::POD,
    Kind::RESOURCE_QUOTA,
    Kind::ROLE_BINDING,
    Kind::SECRET,
    Kind::SERVICE,
    Kind::SERVICE_ACCOUNT,
];
const CLUSTER_WIDE: [Kind; 7] = [
    Kind::GPU_NODE,
    Kind::GPU_POOL,
    Kind::MEMBER_CLUSTER,
    Kind::NAMESPACE,
    Kind::NODE,
    Kind::TENANT,
    Kind::USAGE_RECORD,
];

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());
/// The key is a kubeconfig's text, and the user to impersonate.
static CLIENTS: Mutex<BTreeMap<(String, Option<String>), Client>> = Mutex::new(BTreeMap::new());

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true)]
struct Get {
    /// One kind, or several with commas between them.
    kinds: String,
    name: Option<String>,
    #[arg(short)]
    namespace: Option<String>,
    #[arg(short = 'A')]
    all_namespaces: bool,
    #[arg(short)]
    labels: Option<String>,
    #[arg(long)]
    field_selector: Option<String>,
    #[arg(long = "as")]
    user: Option<String>,
    #[arg(long)]
    kubeconfig: Option<PathBuf>,
}

/// Returns `None` where kubectl itself has to answer: for other flags and kinds, and with its own words for an error.
pub(super) fn get(kubeconfig: &Path, arguments: &str) -> Option<Value> {
    let get = Get::try_parse_from(shlex::split(arguments)?).ok()?;
    let kubeconfig = std::fs::read_to_string(get.kubeconfig.as_deref().unwrap_or(kubeconfig)).ok()?;
    RUNTIME.block_on(async { get.send(&client(kubeconfig, get.user.clone()).await?).await })
}

async fn client(kubeconfig: String, user: Option<String>) -> Option<Client> {
    let key = (kubeconfig, user);
    if let Some(client) = CLIENTS.lock().unwrap().get(&key) {
        return Some(client.clone());
    }
    let file = Kubeconfig::from_yaml(&key.0).ok()?;
    let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.ok()?;
    sublet_runtime::skip_proxy_for_loopback(&mut config);
    config.auth_info.impersonate = key.1.clone().or(config.auth_info.impersonate);
    config.default_retry = false;
    let client = sublet_runtime::vetted(Client::try_from(config).ok()?);
    CLIENTS.lock().unwrap().insert(key, client.clone());
    Some(client)
}

impl Get {
    async fn send(&self, client: &Client) -> Option<Value> {
        let mut items = Vec::new();
        for word in self.kinds.split(',') {
            let is_meant = |kind: &Kind| word == kind.plural || word.eq_ignore_ascii_case(kind.name);
            let (kind, namespace) = match CLUSTER_WIDE.into_iter().find(is_meant) {
                Some(kind) => (kind, ""),
                None if word == "pvc" => (Kind::VOLUME_CLAIM, self.namespace(client)),
                None => (NAMESPACED.into_iter().find(is_meant)?, self.namespace(client)),
            };
            let api = RawApi::new(client, kind, namespace);
            if let Some(name) = &self.name {
                return Some(api.get_opt(name).await.ok()?.map_or(Value::Null, |object| as_printed(kind, object)));
            }
            let which = ListParams {
                label_selector: self.labels.clone(),
                field_selector: self.field_selector.clone(),
                ..ListParams::default()
            };
            items.extend(api.list(&which).await.ok()?.into_iter().map(|object| as_printed(kind, object)));
        }
        Some(if items.is_empty() { Value::Null } else { super::list(items) })
    }

    fn namespace<'a>(&'a self, client: &'a Client) -> &'a str {
        if self.all_namespaces { "" } else { self.namespace.as_deref().unwrap_or(client.default_namespace()) }
    }
}

fn as_printed(kind: Kind, mut object: Value) -> Value {
    object["apiVersion"] = json!(kind.api_version);
    object["kind"] = json!(kind.name);
    object["metadata"].as_object_mut().unwrap().remove("managedFields");
    object
}
