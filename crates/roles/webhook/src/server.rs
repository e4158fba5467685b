use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use sublet_runtime::admission::Received;
use sublet_runtime::{Health, Listener, tls};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::review::{Reviewer, Step};
use crate::wire::Review;

const MAX_CONNECTIONS: usize = 1024;
const DRAIN: Duration = Duration::from_secs(5);

pub(crate) fn routes(reviewer: Arc<Reviewer>, health: Health) -> Router {
    let admission = |step| {
        let reviewer = reviewer.clone();
        post(async move |received: Received<Review>| {
            let request = &received.review.request;
            let answer = reviewer.review(step, request).await;
            answer.map(|answer| Json(answer.to(&request.uid))).map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why))
        })
    };
    Router::new()
        .route("/mutate", admission(Step::Mutate))
        .route("/validate", admission(Step::Validate))
        .merge(health.routes())
}

pub(crate) async fn serve(socket: TcpListener, config: ServerConfig, routes: Router, stop: impl Future<Output = ()>) {
    let (acceptor, graceful) = (TlsAcceptor::from(Arc::new(config)), GracefulShutdown::new());
    let accept = async {
        let listener = Listener::new(socket, MAX_CONNECTIONS);
        loop {
            let (stream, slot) = listener.accept().await;
            let (handshake, routes, watcher) = (acceptor.accept(stream), routes.clone(), graceful.watcher());
            tokio::spawn(async move {
                let Ok(Ok(stream)) = timeout(tls::HANDSHAKE, handshake).await else { return };
                watcher
                    .watch(tls::http().serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)))
                    .await
                    .ok();
                drop(slot);
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = stop => {}
    }
    timeout(DRAIN, graceful.shutdown()).await.ok();
}
