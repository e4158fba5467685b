use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use clap::Args;
use sublet_runtime::Target;
use sublet_vcluster::{Access, Ending, endings, snapshot};

use crate::args::VirtualCluster;
use crate::consent::Consent;
use crate::{Answer, output};

/// Replace all objects of a tenant's virtual cluster with those of a snapshot
///
/// Its control plane restarts. Pods and Services that the snapshot lacks are listed first, and then deleted. Volumes are
/// kept, and Jobs that have finished since do not run again.
#[derive(Args)]
pub(crate) struct Restore {
    #[command(flatten)]
    cluster: VirtualCluster,
    /// The snapshot, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    file: PathBuf,
    /// Accept a snapshot of this other tenant
    #[arg(long, value_name = "TENANT")]
    from_tenant: Option<String>,
    /// Return once the snapshot is stored, as is needed through a port-forward, which the restart ends
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Restore {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let (VirtualCluster { tenant, server }, name) = (self.cluster, self.file.display());
        let file: io::Result<Box<dyn Read>> = match self.file == Path::new("-") {
            true => Ok(Box::new(io::stdin())),
            false => fs::File::open(&self.file).map(|file| Box::new(file) as _),
        };
        let mut bytes = Vec::new();
        let read = file.and_then(|file| file.take(snapshot::LARGEST_FILE as u64 + 1).read_to_end(&mut bytes));
        ensure!(
            read.with_context(|| format!("cannot read {name}"))? <= snapshot::LARGEST_FILE,
            "{name} is larger than any snapshot; make one with sublet snapshot"
        );
        let summary = snapshot::check(&bytes[..]).with_context(|| name.to_string())?;
        let host = target.connect().await?;
        let access = Access::request_now(&host, &tenant, 3600).await?;
        let source = &summary.tenant;
        ensure!(
            source == self.from_tenant.as_ref().unwrap_or(&tenant) || summary.virtual_cluster == access.name,
            "{name} is a snapshot of tenant {source:?}; to restore it here all the same, pass that name as --from-tenant"
        );

        let describe = |Ending { object, namespace, may_stay }| {
            let unless = if may_stay { ", only if its owner in the snapshot needs fewer pods" } else { "" };
            format!("{object} in {namespace}{unless}")
        };
        let endings = endings(&host, &access, &bytes[..]).await.context("cannot tell what the restore would end")?;
        if !self.consent.to_end("The restore", endings.into_iter().map(describe).collect())? {
            return Ok(self.consent.without_acting());
        }
        let server = server.as_ref().unwrap_or(&access.report.snapshots);
        access.upload(server, bytes).await?;
        if self.no_wait {
            return output::line("The snapshot is stored, and the control plane restarts with it.")
                .map(|()| Answer::Yes);
        }
        let late = || {
            format!(
                "the snapshot is stored, but the control plane is not back yet; see kubectl describe tenant {tenant}"
            )
        };
        access.until_restored(server).await.with_context(late)?;
        output::line(format!("Restored {} objects of tenant {tenant}, as of {:.0}.", summary.objects, summary.taken))?;
        Ok(Answer::Yes)
    }
}
