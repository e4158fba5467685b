//! An admin's view of what a virtual cluster has in doubt.

use anyhow::{Context, Result, anyhow};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use sublet_api::Tenant;
use sublet_api::virtual_cluster::{Report, SETTLED, control_plane};
use sublet_runtime::explain;

use crate::report::reports;

pub struct Doubts {
    /// Pods and Services on the host.
    pub objects: Vec<String>,
    control_plane: String,
    session: String,
}

impl Doubts {
    pub async fn of(host: &Client, tenant: &str) -> Result<Self> {
        let unreadable = |error| anyhow!("cannot read tenant {tenant}: {}", explain(&error));
        let found = Api::<Tenant>::all(host.clone()).get(tenant).await.map_err(unreadable)?;
        let spec = found.in_force().filter(|spec| spec.has_virtual_cluster());
        let spec = spec
            .with_context(|| format!("tenant {tenant} has no virtual cluster; for work in a member, use --cluster"))?;
        let control_plane = control_plane(spec.virtual_cluster_of(tenant));
        let data = reports(host).get_opt(&control_plane).await.map_err(unreadable)?.and_then(|report| report.data);
        let Report { in_doubt, session, .. } = Report::from_data(&data.unwrap_or_default());
        Ok(Self { objects: in_doubt, control_plane, session })
    }

    /// It names the session, so that it cannot settle the doubts of a later start.
    pub async fn settle(&self, host: &Client) -> Result<()> {
        let patch = Patch::Merge(json!({"data": {SETTLED: self.session}}));
        let patched = reports(host).patch_metadata(&self.control_plane, &PatchParams::default(), &patch).await;
        patched.map(drop).map_err(|error| anyhow!("settling takes an admin's rights: {}", explain(&error)))
    }
}
