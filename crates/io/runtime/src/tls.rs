//! Serving one TLS connection.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::certs::provider;

pub const HANDSHAKE: Duration = Duration::from_secs(5);
/// Longer than the API server keeps an idle connection, so it never writes to one that we close.
const IDLE: Duration = Duration::from_secs(120);
/// For each connection, and so for the head of a request.
const LARGEST_BUFFER: usize = 64 << 10;

/// The certificate that a caller has proved to be its own, in DER. Each request has an `Option` of this as an extension.
#[derive(Clone)]
pub struct Caller(pub Vec<u8>);

/// `identity` holds a certificate and its key. With `clients`, a caller needs a certificate of that authority's.
pub fn acceptor(identity: &[u8], clients: Option<&str>) -> Result<TlsAcceptor> {
    let provider = Arc::new(provider());
    let config = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let config = match clients {
        None => config.with_no_client_auth(),
        Some(authority) => {
            let mut roots = RootCertStore::empty();
            for certificate in CertificateDer::pem_slice_iter(authority.as_bytes()) {
                roots.add(certificate?)?;
            }
            config
                .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?)
        }
    };
    let (chain, key) = (vec![CertificateDer::from_pem_slice(identity)?], PrivateKeyDer::from_pem_slice(identity)?);
    Ok(Arc::new(config.with_single_cert(chain, key)?).into())
}

pub fn http() -> http1::Builder {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(LARGEST_BUFFER);
    http
}

pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    acceptor: &TlsAcceptor,
    routes: Router,
) {
    let Ok(Ok(stream)) = timeout(HANDSHAKE, acceptor.accept(stream)).await else { return };
    let caller = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| Caller(der.to_vec()));
    let routes = routes.layer(Extension(caller));
    http().serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).with_upgrades().await.ok();
}
