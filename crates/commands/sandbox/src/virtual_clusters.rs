//! Plays the kubelet for the pods of virtual control planes: each container is a local process, with the pod's own
//! command line and other addresses. Deleting the pod ends them, and its volume is a folder that stays.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, future};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::future::{AbortHandle, abortable, try_join_all};
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ApiResource, Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde_json::{Value, json};
use sublet_api::virtual_cluster::{LOCAL_SCHEDULER, NAMESPACE};
use sublet_runtime::{Raw, Watches, dynamic_api, eventually, request_token};
use sublet_workload::{items, text};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::programs::{self, NodePrograms};
use crate::real_node::network::{self, ADDRESS, Outside};
use crate::{Folder, process};

const RESTART: Duration = Duration::from_secs(1);

/// A control plane keeps these for the life of the sandbox, so that kubeconfigs go on working.
#[derive(Clone, Copy)]
struct Ports {
    api: u16,
    snapshots: u16,
    dns: u16,
    monitoring: u16,
}

/// Never returns. It must be polled on the main thread. With `outside`, the sandbox has a real node.
pub(crate) async fn run(client: &Client, folder: &Folder, outside: Option<&Outside>) {
    let (watches, ours) =
        (Watches::default(), Config::default().fields(&format!("spec.schedulerName={LOCAL_SCHEDULER}")));
    let pods = watches.cache(dynamic_api(client, &ApiResource::erase::<Pod>(&()), NAMESPACE), ours, |pod| {
        let pod = Raw::json(pod);
        Some(json!({"uid": pod["metadata"]["uid"], "spec": pod["spec"]}))
    });
    let (mut ports, mut relays) = (BTreeMap::new(), Vec::new());
    let (mut running, mut stops) = (FuturesUnordered::new(), BTreeMap::<String, AbortHandle>::new());
    loop {
        let wanted: Vec<_> = pods.read().iter().map(|((_, name), pod)| (name.clone(), pod.clone())).collect();
        stops
            .extract_if(.., |uid, _| !wanted.iter().any(|(_, pod)| pod["uid"] == **uid))
            .for_each(|(_, stop)| stop.abort());
        for (name, pod) in wanted {
            if !ports.contains_key(&name) {
                ports.extend(Ports::pick(outside, &mut relays).ok().map(|picked| (name.clone(), picked)));
            }
            let (uid, Some(&ports)) = (text(&pod["uid"]).to_owned(), ports.get(&name)) else { continue };
            stops.entry(uid).or_insert_with(|| {
                let (run, stop) =
                    abortable(LocalPod { client, folder, name, pod, ports, has_real_node: outside.is_some() }.run());
                running.push(run);
                stop
            });
        }
        tokio::select! {
            () = watches.changed() => {}
            Some(_) = running.next() => {}
        }
    }
}

impl Ports {
    fn pick(outside: Option<&Outside>, relays: &mut Vec<AbortOnDropHandle<std::io::Result<()>>>) -> Result<Self> {
        let mut taken = Vec::new();
        let mut pick = |is_public: bool| match outside.filter(|_| is_public) {
            Some(outside) => {
                let listener = outside.listen()?;
                let port = listener.local_addr()?.port();
                relays.push(AbortOnDropHandle::new(tokio::spawn(network::relay(listener))));
                anyhow::Ok(port)
            }
            None => Ok(taken.push_mut(TcpListener::bind("127.0.0.1:0")?).local_addr()?.port()),
        };
        Ok(Self { api: pick(true)?, snapshots: pick(true)?, dns: pick(false)?, monitoring: pick(false)? })
    }
}

struct LocalPod<'a> {
    client: &'a Client,
    folder: &'a Folder,
    name: String,
    pod: Value,
    ports: Ports,
    has_real_node: bool,
}

impl LocalPod<'_> {
    async fn run(self) {
        while let Err(error) = self.start().await {
            tracing::warn!(pod = self.name, "cannot run a control plane: {error:#}");
            sleep(RESTART).await;
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.state("virtual").join(&self.name).join(name)
    }

    async fn start(&self) -> Result<()> {
        fs::remove_dir_all(self.path("run")).ok();
        ["run", "data"].into_iter().try_for_each(|name| fs::create_dir_all(self.path(name)))?;
        self.write_host_kubeconfig().await?;
        if self.has_real_node {
            self.publish().await?;
        }
        let (sidecars, steps): (Vec<_>, Vec<_>) =
            items(&self.pod["spec"]["initContainers"]).iter().partition(|it| it["restartPolicy"] == "Always");
        // Without a real node nobody could ask it.
        let containers =
            items(&self.pod["spec"]["containers"]).iter().filter(|it| self.has_real_node || it["name"] != "dns");
        let rest = async {
            for step in steps {
                while !self.run_once(step).await? {}
            }
            tokio::try_join!(try_join_all(containers.map(|it| self.keep_running(it))), self.report_readiness())
        };
        tokio::try_join!(try_join_all(sidecars.into_iter().map(|it| self.keep_running(it))), rest).map(drop)
    }

    async fn keep_running(&self, container: &Value) -> Result<()> {
        loop {
            if self.run_once(container).await? {
                sleep(RESTART).await;
            }
        }
    }

    /// Whether it ended well. If not, it pauses first.
    async fn run_once(&self, container: &Value) -> Result<bool> {
        let Ports { api, snapshots, dns, monitoring } = self.ports;
        let own = items(&container["env"]).iter().map(|it| (text(&it["name"]), text(&it["value"]).to_owned()));
        let variables: BTreeMap<_, _> = own
            .chain([
                ("BIND_ADDRESS", if self.has_real_node { "0.0.0.0" } else { "127.0.0.1" }.into()),
                ("API_PORT", api.to_string()),
                ("SNAPSHOT_PORT", snapshots.to_string()),
                ("DNS_PORT", dns.to_string()),
                ("MONITORING_PORT", monitoring.to_string()),
                ("SERVER", format!("https://127.0.0.1:{api}")),
                ("SNAPSHOTS", format!("https://127.0.0.1:{snapshots}")),
            ])
            .collect();
        let expand = |word: &Value| {
            variables
                .iter()
                .fold(text(word).to_owned(), |word, (name, value)| word.replace(&format!("$({name})"), value))
        };
        let (program, arguments) = items(&container["command"]).split_first().context("a container has no command")?;
        let program = match text(program) {
            "sublet" => env::current_exe()?,
            "/coredns" => NodePrograms::locate()?.coredns(),
            name => programs::locate()?.remove(name).with_context(|| format!("the sandbox does not run {name}"))?,
        };
        let name = text(&container["name"]);
        let log = File::options().append(true).create(true).open(self.folder.log(&format!("{}-{name}", self.name)))?;
        let mut command = process::command(&program, log)?;
        command
            .args(arguments.iter().map(expand))
            .current_dir(self.path("run"))
            .env("KUBECONFIG", self.path("host.kubeconfig"));
        // Unlike later ones, the sandbox's etcd does not remove the socket that a crash has left.
        if name == "etcd" {
            fs::remove_file(self.path("run/etcd:1")).ok();
        }
        let mut child = command.spawn()?;
        fs::write(self.path(&format!("{name}.pid")), child.id().unwrap_or_default().to_string())?;
        let ended_well = child.wait().await?.success();
        if !ended_well {
            sleep(RESTART).await;
        }
        Ok(ended_well)
    }

    /// With the pod's own service account, so that the syncer has the rights that it has in a cluster.
    async fn write_host_kubeconfig(&self) -> Result<()> {
        let account = text(&self.pod["spec"]["serviceAccountName"]);
        let token = request_token(self.client, NAMESPACE, account, 10 * 365 * 86_400).await?;
        let mut config = sublet_manifest::read(&[self.folder.state("admin.kubeconfig")], false)?.remove(0).object;
        config["users"][0]["user"] = json!({"token": token});
        Ok(fs::write(self.path("host.kubeconfig"), config.to_string())?)
    }

    /// The pod has no address, so its Service leads to the node's.
    async fn publish(&self) -> Result<()> {
        let (Ports { api, snapshots, dns, .. }, service) = (self.ports, text(&self.pod["spec"]["subdomain"]));
        let ports =
            [("api", api, "TCP"), ("snapshots", snapshots, "TCP"), ("dns", dns, "UDP"), ("dns-tcp", dns, "TCP")];
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": self.name, "labels": {"kubernetes.io/service-name": service}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [ADDRESS]}],
            "ports": ports.map(|(name, port, protocol)| json!({"name": name, "port": port, "protocol": protocol})),
        });
        let slices = Api::<EndpointSlice>::namespaced(self.client.clone(), NAMESPACE);
        Ok(slices.patch(&self.name, &PatchParams::apply(LOCAL_SCHEDULER), &Patch::Apply(slice)).await.map(drop)?)
    }

    /// Once, when the syncer's probe first passes.
    async fn report_readiness(&self) -> Result<()> {
        let mut probe = kube::Config::new(format!("http://127.0.0.1:{}", self.ports.monitoring).parse()?);
        // It would answer each 503 with a longer pause, and so notice the start seconds late.
        probe.default_retry = false;
        let (syncer, pods) = (Client::try_from(probe)?, Api::<Pod>::namespaced(self.client.clone(), NAMESPACE));
        let mut status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now())}]});
        let running = |it: &Value| {
            let state =
                if it["name"] == "prepare" { json!({"terminated": {"exitCode": 0}}) } else { json!({"running": {}}) };
            json!({"name": it["name"], "image": it["image"], "ready": true, "started": true, "state": state})
        };
        status["containerStatuses"] = items(&self.pod["spec"]["containers"]).iter().map(running).collect();
        status["initContainerStatuses"] = items(&self.pod["spec"]["initContainers"]).iter().map(running).collect();
        let patch = Patch::Merge(json!({"metadata": {"uid": self.pod["uid"]}, "status": status}));
        let report = async || {
            let answer = syncer.send(http::Request::get("/readyz").body(Vec::new().into())?).await?;
            ensure!(answer.status().is_success(), "it is not ready");
            Ok(pods.patch_status(&self.name, &PatchParams::default(), &patch).await?)
        };
        while eventually(Duration::from_secs(60), &report).await.is_err() {}
        future::pending().await
    }
}
