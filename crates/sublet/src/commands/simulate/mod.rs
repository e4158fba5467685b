mod input;
mod print;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum, value_parser};
use jiff::Timestamp;
use serde_json::json;
use sublet_simulator::openb::{self, Score};
use sublet_simulator::{Policy, compare, judge_estimates, plot, replay};

use crate::Answer;
use crate::output::{self, Format};

/// Replay a trace of jobs through the planner, to try a budget before applying it
///
/// Compares Sublet with static quotas, with first come, first served, and with each tenant's own cluster. Needs no cluster.
#[derive(Args)]
pub(crate) struct Simulate {
    /// The jobs: a CSV file with the columns tenant, submit_s, duration_s, gpus and, if you like, class, pool, cpus, memory_gib, limit_s and user
    #[arg(long, value_name = "CSV")]
    trace: PathBuf,
    /// The kind of trace
    #[arg(long, value_enum, default_value = "csv")]
    format: TraceFormat,
    /// How many nodes, or a CSV file with the columns nodes and, if you like, gpus, tenant, pool, cpus, memory_gib and labels
    /// [default: enough for the guarantees, or else for the trace]
    #[arg(long, value_name = "N|CSV")]
    nodes: Option<PathBuf>,
    /// The GPUs of a node, where --nodes does not say
    #[arg(long, default_value = "8", value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    gpus_per_node: u32,
    /// A file or folder with the Tenants, GpuPools, Settings, GpuReservations and MaintenanceWindows to try; may be repeated
    /// [default: each is guaranteed its nodes in --nodes, or else its part of the trace]
    #[arg(long, value_name = "PATH")]
    tenants: Vec<PathBuf>,
    /// How much of its work an evicted job has to do again
    #[arg(long, default_value = "300", value_name = "N")]
    lost_seconds: u32,
    /// The date of the trace's second 0, for reservations, windows and budgets [default: 1970-01-01T00:00:00Z]
    #[arg(long, value_name = "TIME")]
    start: Option<Timestamp>,
    /// Give each job without limit_s a limit of its run time, times a random factor from 1 to this
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    invent_limits: Option<u32>,
    /// Also estimate the starts of up to so many waiting jobs, and say how good that was
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    estimates: Option<u32>,
    /// Also plot use and waits in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// For invented limits, and the order of openb's pods
    #[arg(long, default_value = "42", value_name = "N")]
    seed: u64,
    /// Print JSON or YAML instead of tables
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum TraceFormat {
    /// Your own jobs
    Csv,
    /// Microsoft's Philly jobs, with the columns vc, submit_s, duration_s and num_gpu
    Philly,
    /// Alibaba's pods and nodes, by the published protocol for packing
    Openb,
}

impl Simulate {
    pub(crate) fn run(self) -> Result<Answer> {
        match self.format {
            TraceFormat::Csv | TraceFormat::Philly => self.compare_policies()?,
            TraceFormat::Openb => self.compare_packing()?,
        }
        Ok(Answer::Yes)
    }

    fn compare_policies(&self) -> Result<()> {
        let scenario = &input::scenario(self)?;
        let trace = self.trace.display();
        let refuse = |overload| anyhow!("{trace}: {overload}; give it more nodes, or replay a part of it");
        let [sublet, quotas, first_come, own] = at_once(Policy::ALL, |policy| replay(scenario, policy).map_err(refuse));
        let logs = [sublet?, quotas?, first_come?, own?];
        let outcomes = compare(scenario, &logs);
        let judge = |most: u32| judge_estimates(scenario, &logs[0], most as usize).map_err(refuse);
        let accuracy = self.estimates.map(judge).transpose()?;
        match self.output {
            Some(format) => {
                let (nodes, gpus) = (scenario.nodes.len(), scenario.gpus());
                let report = json!({"nodes": nodes, "gpus": gpus, "policies": outcomes, "estimates": accuracy});
                output::value(&report, format)?;
            }
            None => {
                print::policies(scenario, &outcomes)?;
                accuracy.iter().try_for_each(print::accuracy)?;
            }
        }
        if let Some(file) = &self.svg {
            std::fs::write(file, plot(&outcomes)).with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(())
    }

    fn compare_packing(&self) -> Result<()> {
        ensure!(
            self.tenants.is_empty() && self.svg.is_none(),
            "openb has no tenants and no times; leave out --tenants and --svg"
        );
        let nodes =
            input::openb_nodes(self.nodes.as_deref().context("--format openb needs --nodes, its list of nodes")?)?;
        let pods = input::openb_pods(&self.trace)?;
        ensure!(
            openb::expected_arrivals(&nodes, &pods) < 1e6,
            "{}: it would take over a million of these pods to fill the nodes; use fewer nodes",
            self.trace.display()
        );
        let whole: Vec<_> = pods.iter().map(openb::Pod::with_whole_cards).collect();
        let runs = [(&pods, Score::Sublet), (&pods, Score::BestFit), (&whole, Score::Sublet), (&whole, Score::BestFit)];
        let found = at_once(runs, |(pods, score)| openb::allocate(&nodes, pods, self.seed, score));
        let Some(format) = self.output else { return print::packing(&found) };
        let [mut report, mut whole_cards] = [found[0], found[2]].map(|ours| json!(ours));
        (report["best_fit"], whole_cards["best_fit"]) = (json!(found[1]), json!(found[3]));
        (report["seed"], report["whole_cards"]) = (json!(self.seed), whole_cards);
        output::value(&report, format)
    }
}

fn at_once<T: Send, R: Send, const N: usize>(inputs: [T; N], work: impl Fn(T) -> R + Sync) -> [R; N] {
    std::thread::scope(|scope| {
        let threads = inputs.map(|input| scope.spawn(|| work(input)));
        threads.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
