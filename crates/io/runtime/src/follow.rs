//! Lists and watches one kind. kube's own watcher hides how a watch has ended, which is our proof that it lived:
//! each asks the API server to end it after 20 seconds, and one that ends so has missed nothing.

use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use kube::api::{ListParams, WatchParams};
use kube::core::Request;
use kube::runtime::watcher::Config;
use kube::{Api, Resource};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout_at};

use crate::decode::{Head, for_each_raw};
use crate::freshness::{Freshness, LONGEST_SILENCE};
use crate::{explain, refusal_code};

/// Small, since a page is held whole and unconverted while it is read.
const PAGE_SIZE: u32 = 100;
const WATCH: Duration = Duration::from_secs(20);
/// After a break, the first events are old ones. So only the end of a short watch proves that it has caught up.
const CATCH_UP: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(3);

/// Where the objects go.
pub(crate) trait Sink {
    fn begin_list(&mut self);
    fn listed(&mut self, object: &RawValue) -> serde_json::Result<()>;
    fn end_list(&mut self, as_of: Instant);
    /// These two return the object's version.
    fn changed(&mut self, object: &RawValue) -> serde_json::Result<String>;
    fn deleted(&mut self, object: &RawValue) -> serde_json::Result<String>;
    /// For when it becomes fresh or stale.
    fn wake(&self);
    fn freshness(&self) -> &Freshness;
}

struct Follower<K, S> {
    api: Api<K>,
    config: Config,
    sink: S,
    /// `None` while a list is needed.
    version: Option<String>,
}

/// Never returns.
pub(crate) async fn follow<K: Resource + Clone>(api: Api<K>, config: Config, sink: impl Sink) {
    let mut follower = Follower { api, config, sink, version: None };
    let mut retry = FIRST_RETRY;
    loop {
        let outcome = match follower.version.clone() {
            None => follower.list().await,
            Some(version) => follower.watch(&version).await.map(|()| retry = FIRST_RETRY),
        };
        let Err(error) = outcome else { continue };
        if refusal_code(&error) == Some(404) {
            // Discovery has confirmed that the CRD is gone, and its objects with it.
            follower.version = None;
            follower.sink.begin_list();
            follower.sink.end_list(Instant::now());
        } else {
            follower.fail(&error);
        }
        sleep(retry).await;
        retry = LAST_RETRY.min(retry * 2);
    }
}

impl<K: Resource + Clone, S: Sink> Follower<K, S> {
    async fn list(&mut self) -> kube::Result<()> {
        let (label_selector, field_selector) = (self.config.label_selector.clone(), self.config.field_selector.clone());
        let which = ListParams { label_selector, field_selector, ..ListParams::default() }.limit(PAGE_SIZE);
        let started = Instant::now();
        self.sink.begin_list();
        self.version = Some(for_each_raw(&self.api, which, |object| self.sink.listed(object)).await?);
        self.sink.end_list(started);
        Ok(())
    }

    fn fail(&mut self, error: &kube::Error) {
        self.sink.freshness().doubt(explain(error));
        self.sink.wake();
        match refusal_code(error) {
            // The API server no longer has the changes since our version.
            Some(410) => self.version = None,
            _ => tracing::warn!(watch = self.api.resource_url(), error = explain(error), "watch failed; retrying"),
        }
    }

    fn confirm(&self, until: Instant) {
        if self.sink.freshness().confirm(until) {
            self.sink.wake();
        }
    }

    /// `Ok` if the API server ended it on time.
    async fn watch(&mut self, version: &str) -> kube::Result<()> {
        let is_catching_up =
            !self.sink.freshness().is_fresh() || self.sink.freshness().confirmed().elapsed() > WATCH / 4;
        let length = if is_catching_up { CATCH_UP } else { WATCH };
        let (label_selector, field_selector) = (self.config.label_selector.clone(), self.config.field_selector.clone());
        let params = WatchParams { label_selector, field_selector, ..WatchParams::default() };
        let (params, requests) = (params.timeout(length.as_secs() as u32), Request::new(self.api.resource_url()));
        let request = if K::metadata_api() {
            requests.watch_metadata(&params, version)
        } else {
            requests.watch(&params, version)
        };
        let (client, request) = (self.api.clone().into_client(), request.map_err(kube::Error::BuildRequest)?);

        let end = Instant::now() + length;
        let read = async {
            let mut lines = std::pin::pin!(client.request_stream(request).await?.lines());
            while let Some(line) = lines.next().await {
                self.take(&line.map_err(kube::Error::ReadEvents)?)?;
                // What a paused process reads late is no newer than the watch's end.
                if !is_catching_up && self.sink.freshness().is_fresh() {
                    self.confirm(end.min(Instant::now()));
                }
            }
            Ok::<_, kube::Error>(())
        };
        let failure = |reason: &str| kube::Error::Service(reason.into());
        timeout_at(end + (LONGEST_SILENCE - WATCH), read).await.map_err(|_| failure("the API server is silent"))??;
        // Its clock may run a little faster than ours.
        if Instant::now() + length / 100 < end {
            return Err(failure("the API server ended the watch early"));
        }
        self.confirm(end.min(Instant::now()));
        Ok(())
    }

    fn take(&mut self, line: &str) -> kube::Result<()> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let Event { r#type, object } = serde_json::from_str(line).map_err(kube::Error::SerdeError)?;
        let version = match r#type {
            "ADDED" | "MODIFIED" => self.sink.changed(object),
            "DELETED" => self.sink.deleted(object),
            "BOOKMARK" => serde_json::from_str(object.get()).map(|head: Head| head.metadata.resource_version),
            _ => {
                // Whatever it is, a new list ends it. Only that list can say that the kind is gone.
                let status: kube::core::Status = serde_json::from_str(object.get()).map_err(kube::Error::SerdeError)?;
                return Err(kube::Error::Api(status.with_code(410).boxed()));
            }
        };
        self.version = Some(version.map_err(kube::Error::SerdeError)?);
        Ok(())
    }
}
