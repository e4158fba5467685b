//! Sublet's part of a virtual control plane. The API server, the controller manager, etcd and DNS are upstream's, and
//! `sublet-tenancy` has their command lines. Here are the two steps that run beside them, in the same folder:
//!
//! ```text
//! prepare: keys --> files for the upstream programs;  a pending snapshot --> etcd
//! sync:    API server --tunnel--> members' tokens, admission, the kubelet proxy, the tenant's own pods
//!          the syncer;  upkeep of certificates, fixtures and the report;  the port for snapshots
//! ```
//!
//! `Access` is the members' side of it.

mod access;
mod doubts;
mod endings;
mod etcd;
mod files;
mod fixtures;
mod history;
mod keys;
mod members;
mod private_file;
mod report;
pub mod snapshot;
mod snapshots;
mod tunnel;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Service, ServiceAccount};
use kube::{Api, Client};
use sublet_api::virtual_cluster::{NAMESPACE, Report, control_plane};
use sublet_runtime::{Heartbeat, Target, eventually, explain};
use sublet_syncer::Syncer;
use tokio::net::TcpListener;
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};

pub use self::access::Access;
pub use self::doubts::Doubts;
pub use self::endings::{Ending, endings};
use self::keys::Keys;
use self::members::Members;

const UPKEEP: Duration = Duration::from_secs(10);

/// Runs before the API server starts.
pub async fn prepare(name: &str, api_port: u16, dns_port: u16) -> Result<()> {
    files::write_all(&Keys::open(None, Timestamp::now())?, name, api_port, dns_port)?;
    let mut etcd = etcd::Etcd::connect().await?;
    if etcd.is_full().await? {
        etcd.make_room().await?;
    }
    snapshots::restore_pending(etcd).await
}

pub struct Options {
    pub tenant: String,
    /// The name that the virtual cluster was made under.
    pub name: String,
    /// The URLs that members are told.
    pub server: String,
    pub snapshots: String,
    /// For snapshots.
    pub listener: TcpListener,
}

/// Returns only if it cannot go on. It waits out either API server.
pub async fn sync(host: &Target, options: Options, heartbeat: Heartbeat) -> Result<()> {
    let Options { tenant, name, server, snapshots, listener } = options;
    let client = persistently("the host", async || host.connect_without_retries().await).await;
    let address = persistently("its Service", async || own_address(&client, &name).await).await;
    let public = server.parse::<http::Uri>().ok().and_then(|url| url.host().map(String::from));
    let hosts = Vec::from_iter([address.to_string()].into_iter().chain(public));
    let keys = Keys::open(Some(&hosts), Timestamp::now())?;
    files::renew(&keys, true)?;
    let (members, syncer) = (Arc::new(Members::new(&name, host).await?), Arc::new(SetOnce::new()));
    let history = persistently("etcd", async || history::read(&mut etcd::Etcd::connect().await?).await).await;
    let history = history.unwrap_or_default();
    let (authority, session) = (keys.authority().certificate, history.session.clone());
    let report = Report { server, snapshots, authority, session, ..Report::default() };

    // Snapshots are served meanwhile, so that one can mend a cluster whose API server does not start.
    let sync = async {
        report::introduce(&client, &name, &report).await;
        let own = Target { kubeconfig: Some(files::SYNCER_KUBECONFIG.into()), context: None };
        let guest = persistently("the API server", async || own.connect_without_retries().await).await;
        let options = sublet_syncer::Options {
            tenant: tenant.clone(),
            name: name.clone(),
            history: history.clone(),
            address,
            guest: guest.clone(),
            host: client.clone(),
        };
        let run = async {
            let started = Syncer::start(options).await;
            syncer.set(started.clone()).ok();
            let upkeep = async || upkeep(&guest, &started, &hosts, address).await;
            // The cluster's own webhooks may refuse this until their pods run, so it is not waited for without end.
            eventually(UPKEEP, upkeep).await.ok();
            // Until the controller manager has made this, the cluster takes no pod.
            let accounts = Api::<ServiceAccount>::namespaced(guest.clone(), "default");
            eventually(Heartbeat::INTERVAL, async || Ok(accounts.get_metadata("default").await?)).await.ok();
            let keep_up = async {
                loop {
                    sleep(UPKEEP).await;
                    let done = timeout(Heartbeat::INTERVAL, upkeep()).await.context("no answer").flatten();
                    done.unwrap_or_else(|error| tracing::warn!("{error:#}"));
                }
            };
            tokio::join!(started.clone().run(heartbeat), keep_up, history::keep(&started, history));
        };
        tokio::join!(run, report::follow(&client, &guest, &name, &report, &syncer));
        Ok(())
    };
    tokio::try_join!(
        sync,
        tunnel::serve(&keys, members.clone(), syncer.clone()),
        snapshots::serve(listener, &client, (&tenant, &name), members.clone(), syncer.clone()),
    )?;
    Ok(())
}

async fn upkeep(guest: &Client, syncer: &Syncer, hosts: &[String], address: Ipv4Addr) -> Result<()> {
    let keys = Keys::open(Some(hosts), Timestamp::now())?;
    files::renew(&keys, false)?;
    let applied = fixtures::apply(guest, &keys.authority().certificate, address).await;
    let addressed = syncer.address_api_service().await;
    applied.and(addressed.map_err(|error| anyhow!("cannot address the Service kubernetes: {}", explain(&error))))
}

async fn own_address(host: &Client, tenant: &str) -> Result<Ipv4Addr> {
    let service = Api::<Service>::namespaced(host.clone(), NAMESPACE).get(&control_plane(tenant)).await?;
    let address = service.spec.and_then(|spec| spec.cluster_ip).unwrap_or_default();
    address.parse().with_context(|| format!("its address is {address:?}, and a virtual cluster needs IPv4"))
}

/// Quick at first, since a start waits for this.
async fn persistently<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> T {
    let timeout = Duration::from_secs(15);
    loop {
        match eventually(timeout, &mut attempt).await {
            Ok(value) => return value,
            Err(error) => tracing::warn!("still waiting for {what}: {error:#}"),
        }
        sleep(timeout / 5).await;
    }
}
