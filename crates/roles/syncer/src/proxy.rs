//! Plays the kubelet for the guest's API server, which has checked its own RBAC by then. A request goes on to the
//! host's API server with the syncer's rights, and only ever for the copy of one of the guest's pods.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use sublet_api::Kind;
use sublet_api::virtual_cluster::NOT_SERVED;
use sublet_runtime::explain;

use crate::Syncer;

/// Every node's address of the type InternalDNS, which the guest's API server has to prefer. No network has it.
pub const ADDRESS: &str = "192.0.2.1";
pub const PORT: u16 = 10250;

/// The parameters that are passed on, as the kubelet calls them and as the API server does.
const PARAMETERS: [(&str, &str); 14] = [
    ("command", "command"),
    ("error", "stderr"),
    ("input", "stdin"),
    ("output", "stdout"),
    ("tty", "tty"),
    ("port", "ports"),
    ("follow", "follow"),
    ("limitBytes", "limitBytes"),
    ("previous", "previous"),
    ("sinceSeconds", "sinceSeconds"),
    ("sinceTime", "sinceTime"),
    ("stream", "stream"),
    ("tailLines", "tailLines"),
    ("timestamps", "timestamps"),
];

#[derive(Deserialize)]
struct Call {
    action: String,
    namespace: String,
    pod: String,
    container: Option<String>,
}

/// Whoever serves these has to make sure that the caller is the guest's API server.
pub fn routes(syncer: Arc<Syncer>) -> Router {
    routes_for_any(Arc::new(move || vec![syncer.clone()]))
}

pub type Syncers = Arc<dyn Fn() -> Vec<Arc<Syncer>> + Send + Sync>;

/// For the pods of whichever syncers there are at the time.
pub fn routes_for_any(syncers: Syncers) -> Router {
    Router::new()
        .route("/{action}/{namespace}/{pod}", any(forward))
        .route("/{action}/{namespace}/{pod}/{container}", any(forward))
        .fallback(async || unknown())
        .with_state(syncers)
}

fn unknown() -> Response {
    (StatusCode::NOT_FOUND, format!("{NOT_SERVED} a virtual node serves only logs, exec, attach and port-forward"))
        .into_response()
}

async fn forward(State(syncers): State<Syncers>, Path(call): Path<Call>, mut request: Request) -> Response {
    let subresource = match call.action.as_str() {
        "containerLogs" => "log",
        "exec" => "exec",
        "attach" => "attach",
        "portForward" => "portforward",
        _ => return unknown(),
    };
    let find = |syncer: Arc<Syncer>| {
        let namespace_cache = syncer.namespace_caches.get(&syncer.target(&call.namespace).host_namespace())?;
        let original = syncer.originals.find(Kind::POD, &call.namespace, &call.pod)?;
        (namespace_cache.find(Kind::POD, &call.pod)?.original == original.uid)
            .then(|| (syncer, namespace_cache.name.clone()))
    };
    let Some((syncer, namespace_cache)) = syncers().into_iter().find_map(find) else {
        return (StatusCode::NOT_FOUND, format!("{NOT_SERVED} this virtual node runs no such pod")).into_response();
    };
    let query = query(request.uri().query().unwrap_or_default(), call.container.as_deref());
    let mut onward = http::Request::new(kube::client::Body::empty());
    let Ok(uri) =
        format!("{}/{subresource}?{query}", syncer.host_api(Kind::POD, &namespace_cache).url(&call.pod)).parse()
    else {
        return unknown();
    };
    (*onward.method_mut(), *onward.uri_mut()) = (request.method().clone(), uri);
    *onward.headers_mut() = stream_headers(request.headers());
    let mut answer = match syncer.host.send(onward).await {
        Ok(answer) => answer,
        Err(error) => {
            return (StatusCode::BAD_GATEWAY, format!("cannot reach the host: {}", explain(&error))).into_response();
        }
    };
    if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
        let (guest, host) = (hyper::upgrade::on(&mut request), hyper::upgrade::on(&mut answer));
        tokio::spawn(async move {
            let Ok((guest, host)) = tokio::try_join!(guest, host) else { return };
            tokio::io::copy_bidirectional(&mut TokioIo::new(guest), &mut TokioIo::new(host)).await.ok();
        });
    }
    answer.map(Body::new)
}

fn query(asked: &str, container: Option<&str>) -> String {
    let known = form_urlencoded::parse(asked.as_bytes())
        .filter_map(|(name, value)| Some((PARAMETERS.iter().find(|(known, _)| *known == name)?.1, value)));
    let container = container.map(|name| ("container", name.into()));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(known.chain(container)).finish()
}

/// Only those that set up a stream. Any other, such as one that impersonates, would be sent with the syncer's credential.
fn stream_headers(all: &HeaderMap) -> HeaderMap {
    let sets_up = |name: &http::HeaderName| {
        [CONNECTION, UPGRADE].contains(name)
            || name == "x-stream-protocol-version"
            || name.as_str().starts_with("sec-websocket-")
    };
    all.iter().filter(|(name, _)| sets_up(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}
