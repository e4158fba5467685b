//! The API server's only way out. Its admin can name any address for a node, a pod, a webhook or an extension, and it
//! would dial that from inside the host. Here it reaches the syncer and the tenant's own pods, and nothing else.

use std::convert::Infallible;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Body;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use sublet_runtime::tls;
use sublet_syncer::{Syncer, admission, proxy};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpStream, UnixListener};
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::files::{self, OWN_NAME, SOCKET};
use crate::keys::Keys;
use crate::members::Members;

const TIMEOUT: Duration = Duration::from_secs(10);

struct Tunnel {
    members: Arc<Members>,
    syncer: Arc<SetOnce<Arc<Syncer>>>,
    for_webhooks: TlsAcceptor,
    /// The API server shows its certificate only when it means a kubelet, and not when it proxies to a pod.
    for_kubelet: TlsAcceptor,
}

enum Destination {
    Own(TlsAcceptor, Router),
    Pod(TcpStream),
}

pub(crate) async fn serve(keys: &Keys, members: Arc<Members>, syncer: Arc<SetOnce<Arc<Syncer>>>) -> Result<()> {
    let (authority, valid) = (keys.authority(), Timestamp::now()..keys.authority_expires);
    let own = files::pem(authority.issue(OWN_NAME, None, vec![OWN_NAME.into()], &valid)?);
    let for_webhooks = tls::acceptor(own.as_bytes(), None)?;
    let for_kubelet = tls::acceptor(own.as_bytes(), Some(&authority.certificate))?;
    let tunnel = Arc::new(Tunnel { members, syncer, for_webhooks, for_kubelet });

    fs::remove_file(SOCKET).ok();
    let listener = UnixListener::bind(SOCKET).context("cannot make the API server's socket")?;
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let tunnel = tunnel.clone();
        let service = service_fn(move |request| tunnel.clone().connect(request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades());
    }
}

impl Tunnel {
    async fn connect(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let (host, port) = (request.uri().host().unwrap_or_default(), request.uri().port_u16().unwrap_or_default());
        let mut answer = Response::new(Body::empty());
        match self.destination(host, port).await {
            Err(status) => *answer.status_mut() = status,
            Ok(destination) => drop(tokio::spawn(async move {
                let Ok(mut stream) = hyper::upgrade::on(request).await.map(TokioIo::new) else { return };
                match destination {
                    Destination::Own(acceptor, routes) => tls::serve(stream, &acceptor, routes).await,
                    Destination::Pod(mut pod) => drop(copy_bidirectional(&mut stream, &mut pod).await),
                }
            })),
        }
        Ok(answer)
    }

    async fn destination(&self, host: &str, port: u16) -> Result<Destination, StatusCode> {
        let syncer = timeout(TIMEOUT, self.syncer.wait()).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        if host == OWN_NAME {
            let routes = self.members.clone().routes().merge(admission::routes(syncer.clone()));
            Ok(Destination::Own(self.for_webhooks.clone(), routes))
        } else if syncer.has_pod_at(host) {
            let pod = timeout(TIMEOUT, TcpStream::connect((host, port))).await;
            pod.ok().and_then(Result::ok).map(Destination::Pod).ok_or(StatusCode::BAD_GATEWAY)
        } else if (host, port) == (proxy::ADDRESS, proxy::PORT) {
            Ok(Destination::Own(self.for_kubelet.clone(), proxy::routes(syncer.clone())))
        } else {
            Err(StatusCode::FORBIDDEN)
        }
    }
}
