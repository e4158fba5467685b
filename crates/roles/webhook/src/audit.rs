//! Counts what audited walls would have refused, in each Tenant's status. Every replica adds its own
//! by compare-and-swap, at most once a second.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use sublet_api::{Audit, Tenant};
use sublet_runtime::{explain, refusal_code};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

const PAUSE: Duration = Duration::from_secs(1);
/// Beyond this many uncounted warnings, further ones are only logged.
const BACKLOG: usize = 10_000;

type Warning = (String, BTreeSet<&'static str>);

pub(crate) struct Counter {
    warnings: mpsc::Sender<Warning>,
    _task: AbortOnDropHandle<()>,
}

impl Counter {
    pub(crate) fn start(client: &Client) -> Self {
        let (warnings, received) = mpsc::channel(BACKLOG);
        Self { warnings, _task: AbortOnDropHandle::new(tokio::spawn(run(Api::all(client.clone()), received))) }
    }

    pub(crate) fn count(&self, tenant: &str, codes: BTreeSet<&'static str>) {
        self.warnings.try_send((tenant.into(), codes)).ok();
    }
}

async fn run(api: Api<Tenant>, mut received: mpsc::Receiver<Warning>) {
    let (mut unwritten, mut batch) = (BTreeMap::<String, Audit>::new(), Vec::new());
    loop {
        if (unwritten.is_empty() || !received.is_empty()) && received.recv_many(&mut batch, BACKLOG).await == 0 {
            return;
        }
        for (tenant, codes) in batch.drain(..) {
            let by_code = codes.into_iter().map(|code| (code.to_owned(), 1)).collect();
            add(unwritten.entry(tenant).or_default(), &Audit { warnings: 1, by_code });
        }
        for (tenant, counts) in std::mem::take(&mut unwritten) {
            match write(&api, &tenant, &counts).await {
                Err(error) if refusal_code(&error) != Some(404) => {
                    tracing::debug!(tenant, error = explain(&error), "cannot count audit warnings yet");
                    unwritten.insert(tenant, counts);
                }
                _ => {}
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn write(api: &Api<Tenant>, name: &str, counts: &Audit) -> kube::Result<()> {
    let tenant = api.get_status(name).await?;
    let mut audit = tenant.status.unwrap_or_default().audit;
    add(&mut audit, counts);
    let patch = json!({"metadata": {"resourceVersion": tenant.metadata.resource_version}, "status": {"audit": audit}});
    api.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}

fn add(total: &mut Audit, more: &Audit) {
    total.warnings = total.warnings.saturating_add(more.warnings);
    for (code, count) in &more.by_code {
        let sum = total.by_code.entry(code.clone()).or_default();
        *sum = sum.saturating_add(*count);
    }
}
