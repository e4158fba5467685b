//! The few calls to etcd that snapshots and a start need, by the field numbers of its API's version 3.

use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;
use sublet_runtime::eventually;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

/// All of the API server's keys begin with this.
pub(crate) const PREFIX: &str = "/registry/";
const PAST_PREFIX: &str = "/registry0";
const DISARM: i32 = 2;
const NO_SPACE: i32 = 1;
const PAGE: i64 = 50;
const LARGEST_PAGE: usize = 128 << 20;

#[derive(Message)]
struct Range {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    end: Vec<u8>,
    #[prost(int64, optional, tag = 3)]
    limit: Option<i64>,
    #[prost(int64, optional, tag = 4)]
    revision: Option<i64>,
}

#[derive(Message)]
struct Page {
    #[prost(message, required, tag = 1)]
    header: Header,
    #[prost(message, repeated, tag = 2)]
    entries: Vec<Stored>,
}

#[derive(Message)]
struct Done {
    #[prost(message, required, tag = 1)]
    header: Header,
}

#[derive(Message)]
struct Header {
    #[prost(int64, tag = 3)]
    revision: i64,
}

#[derive(Message)]
struct Stored {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    #[prost(bytes, tag = 5)]
    value: Vec<u8>,
    #[prost(int64, tag = 6)]
    lease: i64,
}

#[derive(Message)]
struct Put {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    value: Vec<u8>,
}

#[derive(Message)]
struct Compaction {
    #[prost(int64, tag = 1)]
    revision: i64,
    #[prost(bool, tag = 2)]
    physical: bool,
}

#[derive(Message)]
struct AlarmRequest {
    #[prost(int32, tag = 1)]
    action: i32,
    #[prost(uint64, tag = 2)]
    member: u64,
    #[prost(int32, tag = 3)]
    kind: i32,
}

#[derive(Message)]
struct Alarms {
    #[prost(message, repeated, tag = 2)]
    all: Vec<Alarm>,
}

#[derive(Message)]
struct Alarm {
    #[prost(uint64, tag = 1)]
    member: u64,
    #[prost(int32, tag = 2)]
    kind: i32,
}

#[derive(Clone)]
pub(crate) struct Etcd(Grpc<Channel>);

impl Etcd {
    /// Waits until it answers.
    pub(crate) async fn connect() -> Result<Self> {
        let attempt = async || {
            let channel = Endpoint::from_static("unix://etcd:1").connect().await?;
            let mut etcd = Self(Grpc::new(channel).max_decoding_message_size(LARGEST_PAGE));
            etcd.revision().await?;
            Ok(etcd)
        };
        eventually(Duration::from_secs(120), attempt).await.context("etcd does not answer")
    }

    /// All as they were at one moment, but for those that expire, which are Events.
    pub(crate) async fn for_each(&mut self, mut take: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let (mut key, mut revision) = (Vec::from(PREFIX), None);
        loop {
            let page: Page =
                self.call("KV/Range", Range { key, end: PAST_PREFIX.into(), limit: Some(PAGE), revision }).await?;
            page.entries
                .iter()
                .filter(|entry| entry.lease == 0)
                .try_for_each(|entry| take(&entry.key, &entry.value))?;
            let Some(last) = page.entries.last() else { return Ok(()) };
            (key, revision) = ([&last.key[..], &[0]].concat(), revision.or(Some(page.header.revision)));
        }
    }

    /// Revisions go on rising, so a client that watched before is told to list again.
    pub(crate) async fn clear(&mut self) -> Result<()> {
        let all = Range { key: PREFIX.into(), end: PAST_PREFIX.into(), ..Default::default() };
        self.call::<Done>("KV/DeleteRange", all).await?;
        self.make_room().await
    }

    /// Once etcd has reached its quota it takes no write until it is told to, however much is deleted.
    pub(crate) async fn is_full(&mut self) -> Result<bool> {
        Ok(!self.alarms().await?.is_empty())
    }

    pub(crate) async fn make_room(&mut self) -> Result<()> {
        let revision = self.revision().await?;
        // It fails if this revision is compacted already.
        self.call::<Done>("KV/Compact", Compaction { revision, physical: true }).await.ok();
        self.call::<()>("Maintenance/Defragment", ()).await?;
        for Alarm { member, kind } in self.alarms().await? {
            self.call::<()>("Maintenance/Alarm", AlarmRequest { action: DISARM, member, kind }).await?;
        }
        Ok(())
    }

    async fn alarms(&mut self) -> Result<Vec<Alarm>> {
        let mut alarms = self.call::<Alarms>("Maintenance/Alarm", AlarmRequest::default()).await?.all;
        alarms.retain(|alarm| alarm.kind == NO_SPACE);
        Ok(alarms)
    }

    pub(crate) async fn revision(&mut self) -> Result<i64> {
        Ok(self.call::<Done>("KV/Range", Range { key: PREFIX.into(), ..Default::default() }).await?.header.revision)
    }

    pub(crate) async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        let mut page: Page = self.call("KV/Range", Range { key: key.into(), ..Default::default() }).await?;
        Ok(page.entries.pop().map(|entry| entry.value))
    }

    pub(crate) async fn put(&mut self, key: Vec<u8>, value: Vec<u8>) -> Result<()> {
        self.call::<Done>("KV/Put", Put { key, value }).await.map(drop)
    }

    async fn call<T: Message + Default + 'static>(
        &mut self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<T> {
        self.0.ready().await?;
        let path = format!("/etcdserverpb.{method}").try_into()?;
        Ok(self.0.unary(tonic::Request::new(request), path, ProstCodec::default()).await?.into_inner())
    }
}
