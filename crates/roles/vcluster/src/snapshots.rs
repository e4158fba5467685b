//! Takes and restores snapshots. No controller may see half of one, so a restore only stores the file and ends the pod.
//! The next pod writes it to etcd before its API server starts, as often as it takes.

use std::fs::{self, File};
use std::io::{BufWriter, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, State};
use axum::routing::get;
use futures::TryStreamExt;
use http::StatusCode;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http_body_util::Limited;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use kube::{Api, Client};
use sublet_api::Role;
use sublet_api::virtual_cluster::{NAMESPACE, control_plane_pod};
use sublet_runtime::{Listener, explain, tls};
use sublet_syncer::Syncer;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Notify, SetOnce};
use tokio::task::{JoinSet, block_in_place};
use tokio_util::io::ReaderStream;

use crate::etcd::Etcd;
use crate::members::Members;
use crate::snapshot::{self, Reader, Writer};
use crate::{files, history, persistently};

pub(crate) const SNAPSHOT: &str = "/snapshot";
/// Answers 200 once no restore is pending and the syncer runs.
pub(crate) const SETTLED: &str = "/settled";
const DATA: &str = "../data";
const PENDING: &str = "../data/restore.snapshot";
/// For an upload, which a crash may leave behind.
const SCRATCH: &str = "../data/scratch";
const MAX_CONNECTIONS: usize = 64;
const CONCURRENT_PUTS: usize = 16;

type Refusal = (StatusCode, String);

struct Shared {
    tenant: String,
    name: String,
    members: Arc<Members>,
    syncer: Arc<SetOnce<Arc<Syncer>>>,
    /// One file at a time on the volume.
    turn: Mutex<()>,
    stored: Notify,
}

pub(crate) async fn restore_pending(mut etcd: Etcd) -> Result<()> {
    fs::remove_dir_all(SCRATCH).ok();
    fs::create_dir_all(SCRATCH)?;
    if !Path::new(PENDING).exists() {
        return history::begin_session(&mut etcd, false).await;
    }
    snapshot::check(File::open(PENDING)?).context("restore.snapshot on the volume is damaged; remove it")?;
    let (mut reader, _) = Reader::new(File::open(PENDING)?)?;
    etcd.clear().await?;
    history::begin_session(&mut etcd, true).await?;
    let mut puts = JoinSet::new();
    while let Some((key, value)) = reader.next()? {
        let mut etcd = etcd.clone();
        puts.spawn(async move { etcd.put(key.into(), value).await });
        if puts.len() >= CONCURRENT_PUTS {
            puts.join_next().await.transpose()?.transpose()?;
        }
    }
    puts.join_all().await.into_iter().collect::<Result<()>>()?;
    fs::remove_file(PENDING)?;
    Ok(File::open(DATA)?.sync_all()?)
}

pub(crate) async fn serve(
    listener: TcpListener,
    host: &Client,
    (tenant, name): (&str, &str),
    members: Arc<Members>,
    syncer: Arc<SetOnce<Arc<Syncer>>>,
) -> Result<()> {
    let shared = Arc::new(Shared {
        tenant: tenant.into(),
        name: name.into(),
        members,
        syncer,
        turn: Mutex::new(()),
        stored: Notify::new(),
    });
    let routes =
        Router::new().route(SNAPSHOT, get(take).put(store)).route(SETTLED, get(settled)).with_state(shared.clone());
    let restart = async {
        if !Path::new(PENDING).exists() {
            shared.stored.notified().await;
            // For the answer to get out.
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        let (pods, name) = (Api::<Pod>::namespaced(host.clone(), NAMESPACE), control_plane_pod(name));
        persistently("the host", async || Ok(pods.delete(&name, &DeleteParams::default()).await?)).await;
        anyhow::Ok(())
    };
    tokio::try_join!(accept(listener, routes), restart).map(|((), ())| ())
}

async fn accept(listener: TcpListener, routes: Router) -> Result<()> {
    let listener = Listener::new(listener, MAX_CONNECTIONS);
    loop {
        let (stream, slot) = listener.accept().await;
        let (acceptor, routes) = (tls::acceptor(&fs::read(files::SERVER)?, None)?, routes.clone());
        tokio::spawn(async move {
            tls::serve(stream, &acceptor, routes).await;
            drop(slot);
        });
    }
}

/// A snapshot holds every Secret, so a viewer gets none.
struct Admin;

impl FromRequestParts<Arc<Shared>> for Admin {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Refusal> {
        let token = parts.headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
        match shared.members.pass_of(token.unwrap_or_default()).await.map(|pass| pass.role) {
            Some(Role::Owner | Role::Editor) => Ok(Self),
            Some(Role::Viewer) => {
                Err((StatusCode::FORBIDDEN, "a viewer can neither take nor restore a snapshot".into()))
            }
            None => Err((StatusCode::UNAUTHORIZED, "this token does not open this virtual cluster".into())),
        }
    }
}

fn failure(error: anyhow::Error) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
}

/// By way of a file, since etcd forgets the moment while a slow client reads.
async fn take(_: Admin, State(shared): State<Arc<Shared>>) -> Result<Body, Refusal> {
    let _turn = shared.turn.lock().await;
    let write = async {
        let mut writer = Writer::new(
            BufWriter::new(tempfile::tempfile_in(SCRATCH)?),
            &shared.tenant,
            &shared.name,
            Timestamp::now(),
        )?;
        Etcd::connect().await?.for_each(|key, value| writer.add(key, value)).await?;
        let mut file = writer.end()?.into_inner()?;
        file.rewind()?;
        Ok(Body::from_stream(ReaderStream::new(tokio::fs::File::from_std(file))))
    };
    write.await.map_err(failure)
}

async fn store(_: Admin, State(shared): State<Arc<Shared>>, body: Body) -> Result<(), Refusal> {
    let _turn = shared.turn.lock().await;
    let receive = async {
        let mut file = NamedTempFile::new_in(SCRATCH)?;
        let mut chunks = Body::new(Limited::new(body, snapshot::LARGEST_FILE)).into_data_stream();
        while let Some(chunk) = chunks.try_next().await? {
            file.write_all(&chunk)?;
        }
        file.as_file().sync_all()?;
        Ok(file)
    };
    let file = receive.await.map_err(failure)?;
    block_in_place(|| snapshot::check(file.reopen()?)).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    if let Some(syncer) = shared.syncer.get() {
        syncer
            .record_jobs()
            .await
            .map_err(|error| failure(anyhow!("cannot record its Jobs on the host: {}", explain(&error))))?;
    }
    file.persist(PENDING).map_err(|error| failure(anyhow!(error)))?;
    shared.stored.notify_one();
    Ok(())
}

async fn settled(_: Admin, State(shared): State<Arc<Shared>>) -> StatusCode {
    let is_settled = shared.syncer.initialized() && !Path::new(PENDING).exists();
    if is_settled { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}
