//! Where the hub's API server asks a virtual node for logs and exec. It checks callers as a kubelet does: by the
//! cluster's client authority, and then by their right to `nodes/proxy`.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::runtime::watcher::Config;
use serde_json::json;
use sublet_api::Kind;
use sublet_runtime::certs::Identity;
use sublet_runtime::tls::{self, Caller};
use sublet_runtime::{Listener, RawApi, Watches};
use sublet_syncer::proxy;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::Fleet;

const MAX_CONNECTIONS: usize = 1024;

pub(crate) async fn serve(fleet: Arc<Fleet>, listener: TcpListener) {
    let identity = match identity(&listener) {
        Ok(identity) => identity,
        Err(error) => return tracing::error!("cannot make a certificate: {error:#}"),
    };
    let named = Config::default().fields("metadata.name=extension-apiserver-authentication");
    let api = Api::namespaced(fleet.hub.clone(), "kube-system");
    let authority = Watches::default().cache(api, named, |map: ConfigMap| map.data?.remove("client-ca-file"));
    let of_fleet = fleet.clone();
    let syncers = move || of_fleet.links().iter().map(|link| link.syncer.clone()).collect();
    let routes = proxy::routes_for_any(Arc::new(syncers)).layer(from_fn_with_state(fleet, admit));
    let (listener, mut connections) = (Listener::new(listener, MAX_CONNECTIONS), JoinSet::new());
    loop {
        let (stream, slot) = listener.accept().await;
        while connections.try_join_next().is_some() {}
        let clients = authority.read().values().next().cloned();
        if let Some(Ok(acceptor)) = clients.map(|clients| tls::acceptor(identity.as_bytes(), Some(&clients))) {
            let routes = routes.clone();
            connections.spawn(async move {
                tls::serve(stream, &acceptor, routes).await;
                drop(slot);
            });
        }
    }
}

/// Signed by nobody that the API server knows, like most kubelets'.
fn identity(listener: &TcpListener) -> Result<String> {
    let valid = Timestamp::now()..Timestamp::now() + SignedDuration::from_hours(24 * 3650);
    let hosts = vec![listener.local_addr()?.ip().to_string()];
    let own = Identity::authority("sublet-fleet", &valid)?.issue("virtual-node", None, hosts, &valid)?;
    Ok(own.certificate + &own.key)
}

async fn admit(
    State(fleet): State<Arc<Fleet>>,
    Extension(caller): Extension<Option<Caller>>,
    request: Request,
    next: Next,
) -> Response {
    match authorize(&fleet, caller).await {
        Ok(()) => next.run(request).await,
        Err(error) => (StatusCode::FORBIDDEN, format!("{error:#}")).into_response(),
    }
}

async fn authorize(fleet: &Fleet, caller: Option<Caller>) -> Result<()> {
    let Caller(der) = caller.context("it takes a client certificate")?;
    let review = {
        let (_, certificate) = X509Certificate::from_der(&der)?;
        let user =
            certificate.subject().iter_common_name().next().context("the certificate names no user")?.as_str()?;
        let groups: Vec<_> =
            certificate.subject().iter_organization().filter_map(|group| group.as_str().ok()).collect();
        // Even a GET may be an exec.
        let attributes = json!({"verb": "create", "resource": "nodes", "subresource": "proxy"});
        json!({"spec": {"user": user, "groups": groups, "resourceAttributes": attributes}})
    };
    let answer = RawApi::new(&fleet.hub, Kind::ACCESS_REVIEW, "").create(&review).await?;
    ensure!(answer["status"]["allowed"] == true, "{} may not create nodes/proxy", review["spec"]["user"]);
    Ok(())
}
