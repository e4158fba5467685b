use anyhow::{Result, bail};
use clap::Args;
use sublet_fleet::{LeaveResult, Leaving};
use sublet_runtime::Target;

use crate::consent::Consent;
use crate::{Answer, output};

/// Take a member out of the fleet, whether or not it answers
///
/// The hub's work there is listed first, and then deleted. To let it finish, set `spec.drain` on the MemberCluster
/// beforehand. A Job that has not started waits for another member. Namespaces and volumes stay.
#[derive(Args)]
pub(crate) struct Leave {
    #[arg(value_parser = super::name)]
    name: String,
    #[command(flatten)]
    consent: Consent,
}

impl Leave {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let name = &self.name;
        let Some(leaving) = Leaving::new(&target.connect().await?, name).await? else {
            bail!("there is no member {name}; sublet fleet status lists them")
        };
        if !self.consent.to_end("Leaving", leaving.endings().await?)? {
            return Ok(self.consent.without_acting());
        }
        match leaving.carry_out().await? {
            LeaveResult::Clean => output::line(format!("{name} has left. Its namespaces and volumes stay."))?,
            LeaveResult::LeftBehind { why, script } => output::line(format!(
                "{name} has left, but it could not be cleaned up ({why}). If it still exists, its owner can run:\n\n{script}"
            ))?,
        }
        Ok(Answer::Yes)
    }
}
