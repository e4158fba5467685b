//! Keeps the syncer's history in etcd, beside the objects that it speaks of and outside of any snapshot.

use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use sublet_syncer::{History, Syncer};
use tokio::time::sleep;

use crate::etcd::Etcd;

const KEY: &str = "/sublet/history";

pub(crate) async fn read(etcd: &mut Etcd) -> Result<Option<History>> {
    Ok(etcd.get(KEY).await?.and_then(|stored| serde_json::from_slice(&stored).ok()))
}

async fn write(etcd: &mut Etcd, history: &History) -> Result<()> {
    etcd.put(KEY.into(), serde_json::to_vec(history)?).await
}

/// Before the API server starts, and before a snapshot is written.
pub(crate) async fn begin_session(etcd: &mut Etcd, is_restore: bool) -> Result<()> {
    let random = getrandom::u32().map_err(|error| anyhow!("no random numbers: {error}"))?;
    let (session, revision) = (format!("{}-{random:08x}", Timestamp::now().as_second()), etcd.revision().await?);
    let mut history = match read(etcd).await? {
        Some(history) => history,
        // Data with no history is older than the keeping of one, and so are its copies.
        None if etcd.get("/registry/namespaces/default").await?.is_some() => History::default(),
        None => History { session: session.clone(), ..History::default() },
    };
    history.begin(session, revision.unsigned_abs());
    if is_restore {
        history.rewind();
    }
    write(etcd, &history).await
}

/// Never returns.
pub(crate) async fn keep(syncer: &Syncer, mut stored: History) {
    loop {
        sleep(Duration::from_millis(500)).await;
        let history = syncer.history();
        if history != stored {
            match async { write(&mut Etcd::connect().await?, &history).await }.await {
                Ok(()) => stored = history,
                Err(error) => tracing::warn!("cannot store the history: {error:#}"),
            }
        }
    }
}
