mod calendar;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};
use sublet_api::{Invalid, Kind};
use sublet_gpu::dra::{ClaimSpec, DeviceClass};
use sublet_gpu::{Catalogue, NodeHardware, Quantity};
use sublet_manifest::{Document, StrictReader};
use sublet_policy::{ClusterInfo, Context, Hardware, Judgement, KubernetesVersion, Lookups, Verdict, Violation};
use sublet_tenancy::Tree;
use sublet_workload::{ClaimedDevices, ResourceClaimRef, text};

use self::calendar::Schedule;
use crate::args::Files;
use crate::output::{self, Format};
use crate::{Answer, config};

/// Judge manifests as if a member submitted them, with no cluster
///
/// GpuReservations and MaintenanceWindows are judged too, in either place, and the work sees those that would be accepted.
/// Only with --nodes can it tell whether a pool has room for a reservation.
///
/// Exits with 1 if any would be refused, be it for a rule, for a conflict or for a field that Kubernetes does not know.
#[derive(Args)]
pub(crate) struct Check {
    #[command(flatten)]
    manifests: Files,
    /// A file or folder with the Tenants, and any GpuPools, Settings, GpuReservations and MaintenanceWindows; may be repeated
    #[arg(long, value_name = "PATH", required = true)]
    tenants: Vec<PathBuf>,
    /// The tenant that they are submitted to; reservations and windows need none
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Also check hardware against these nodes, as `kubectl get nodes,resourceslices,deviceclasses -o yaml` prints them
    #[arg(long, value_name = "PATH")]
    nodes: Vec<PathBuf>,
    /// Which of the tenant's namespaces [default: the manifest's own, or else the first]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Print JSON or YAML instead of text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

struct Entry<'a> {
    document: &'a Document,
    judgement: Judgement,
}

impl Check {
    pub(crate) fn run(self) -> Result<Answer> {
        let config = config::read(&self.tenants, false)?;
        let (tree, cluster) = config::resolve(&config)?;
        let (settings, pools) = (cluster.environment.settings, cluster.environment.pools);
        let machines = if self.nodes.is_empty() { Vec::new() } else { sublet_manifest::read(&self.nodes, false)? };
        let nodes = self.nodes(&machines, &settings.catalogue)?;
        let hardware = Hardware::new(nodes.iter().map(|(_, hardware)| hardware), &pools, &settings.catalogue);
        // No kubelet is newer than its API server.
        let kubelets = machines.iter().map(|it| text(&it.object["status"]["nodeInfo"]["kubeletVersion"]));
        let kubernetes = kubelets.filter_map(KubernetesVersion::parse).max().unwrap_or_default();
        let cluster_info = &ClusterInfo { settings, pools, hardware, members: None, kubernetes };

        let (dated, work): (Vec<_>, Vec<_>) = self.manifests.read()?.into_iter().partition(calendar::is_dated);
        let mut schedule = Schedule::new(&tree, cluster_info, &nodes, Timestamp::now());
        let mut entries = schedule.judge(&config, &dated);
        if self.tenant.is_some() || !work.is_empty() {
            entries.extend(self.judge_work(&work, &machines, &tree, cluster_info, &schedule)?);
        }
        match self.output {
            Some(format) => output::list(entries.iter().map(Entry::json), format)?,
            None => print(&entries)?,
        }
        Ok(entries.iter().all(|entry| entry.allowed() != Some(false)).into())
    }

    fn judge_work<'a>(
        &self,
        documents: &'a [Document],
        machines: &[Document],
        tree: &Tree,
        cluster_info: &ClusterInfo,
        schedule: &Schedule,
    ) -> Result<Vec<Entry<'a>>> {
        let tenant = self.tenant.as_deref().context("name the tenant that the work is submitted to with --tenant")?;
        let (own, lineage, calendar) = (tree.namespaces(tenant), &tree.lineage(tenant), schedule.of_tenant(tenant));
        let spec = tree.in_force(tenant).with_context(|| {
            let names: Vec<_> = tree.iter().map(|(name, _)| name).take(20).collect();
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            format!("--tenants holds no Tenant {tenant}; it has {names}")
        })?;
        ensure!(
            self.namespace.iter().all(|n| own.contains(n)),
            "tenant {tenant} has only the namespaces {}",
            own.join(", ")
        );
        let is_claim =
            |d: &&Document| [ResourceClaimRef::SHARED, ResourceClaimRef::TEMPLATE].contains(&text(&d.object["kind"]));
        let claims: Vec<_> = documents.iter().filter(is_claim).collect();
        let classes =
            documents.iter().chain(machines).map(|it| &it.object).filter(|it| it["kind"] == Kind::DEVICE_CLASS.name);
        let classes = classes.map(|it| (text(&it["metadata"]["name"]), DeviceClass::from_object(it))).collect();
        let (mut entries, mut reader) = (Vec::new(), StrictReader::default());
        for of_file in documents.chunk_by(|a, b| a.file == b.file) {
            let lookups = lookups(&claims, &classes, &of_file[0].file, &cluster_info.settings.catalogue);
            let lookups = &Lookups { calendar: calendar.clone(), ..lookups };
            for document in of_file {
                // A folder of manifests may hold a chart's values too.
                if ["apiVersion", "kind", "metadata", "spec"].iter().all(|field| document.object[field].is_null()) {
                    eprintln!("warning: {}", document.error("", "skipped, since it is no Kubernetes object"));
                    continue;
                }
                if let Err(wrong) = reader.check(&document.object) {
                    entries.push(Entry { document, judgement: malformed(wrong) });
                    continue;
                }
                let written = own.iter().find(|name| document.object["metadata"]["namespace"] == **name);
                let namespace = self.namespace.as_ref().or(written).or(own.first()).map_or("", String::as_str);
                let context =
                    Context { cluster_info, tenant, spec, lineage, orphaned: false, namespace, user: "", lookups };
                let judgements = sublet_policy::judge_each(&document.object, None, &context).into_iter();
                entries.extend(judgements.map(|judgement| Entry { document, judgement }).filter(Entry::says_something));
            }
        }
        Ok(entries)
    }

    /// Each Node with its hardware. There are none without `--nodes`.
    fn nodes<'a>(&self, documents: &'a [Document], catalogue: &Catalogue) -> Result<Vec<(&'a Value, NodeHardware)>> {
        if self.nodes.is_empty() {
            return Ok(Vec::new());
        }
        // The API server's own NodeList leaves the kind out of its items.
        let nodes =
            documents.iter().filter(|d| d.object["kind"] == "Node" || d.object["status"]["allocatable"].is_object());
        let objects = nodes.map(|it| &it.object);
        let nodes = NodeHardware::all(objects.clone(), documents.iter().map(|it| &it.object), catalogue);
        ensure!(
            !nodes.is_empty(),
            "{}: found no Node; save the output of kubectl get nodes -o yaml",
            self.nodes[0].display()
        );
        if nodes.iter().all(|node| node.inventory.is_empty()) {
            eprintln!("warning: none of these nodes has a GPU");
        }
        Ok(objects.zip(nodes).collect())
    }
}

/// No rule is asked, since it would judge something else than what was meant.
fn malformed(Invalid { field, message }: Invalid) -> Judgement {
    let violation = Violation {
        code: "malformed",
        message: format!("{field}: {message}"),
        fix: "correct it, or the API server refuses the file".into(),
        field: field.replace('/', "~1"),
    };
    let verdict = Verdict { violations: vec![violation], ..Verdict::default() };
    Judgement { template: None, accelerators: Default::default(), verdict }
}

/// Of two claims with one name, that in the pod's own file wins.
fn lookups(claims: &[&Document], classes: &BTreeMap<&str, DeviceClass>, file: &str, catalogue: &Catalogue) -> Lookups {
    let (near, far): (Vec<&Document>, Vec<_>) = claims.iter().partition(|claim| claim.file == file);
    let read = |claim: &Document| {
        let key = (text(&claim.object["kind"]).into(), text(&claim.object["metadata"]["name"]).into());
        (key, ClaimedDevices::of(&ClaimSpec::of(&claim.object), |name| classes.get(name), catalogue))
    };
    Lookups { claims: far.into_iter().chain(near).map(read).collect(), ..Lookups::default() }
}

impl Entry<'_> {
    fn says_something(&self) -> bool {
        self.allowed().is_some() || !self.judgement.verdict.notices().is_empty()
    }

    /// `None` where only the pods, which are made later, can be judged.
    fn allowed(&self) -> Option<bool> {
        let allowed = self.judgement.verdict.violations.is_empty();
        (self.judgement.template.is_some() || !allowed).then_some(allowed)
    }

    fn line(&self) -> u64 {
        let template = self.judgement.template.as_deref().and_then(|spec| spec.strip_suffix("/spec").or(Some(spec)));
        self.document.line_at(template.unwrap_or_default())
    }

    fn kind_and_name(&self) -> (&str, &str) {
        let (object, metadata) = (&self.document.object, &self.document.object["metadata"]);
        (text(&object["kind"]), text(metadata.get("name").unwrap_or(&metadata["generateName"])))
    }

    fn json(&self) -> Value {
        let amount = |count: &Quantity| if count.is_whole() { json!(count.units()) } else { json!(count) };
        let resources = self.judgement.accelerators.iter().map(|(name, count)| (name.clone(), amount(count)));
        let violation = |v: &Violation| json!({"code": v.code, "message": v.message, "fix": v.fix, "line": self.document.line_at(&v.field)});
        let (kind, name) = self.kind_and_name();
        json!({
            "file": self.document.file,
            "line": self.line(),
            "kind": kind,
            "name": name,
            "allowed": self.allowed(),
            "resources": resources.collect::<serde_json::Map<_, _>>(),
            "violations": self.judgement.verdict.violations.iter().map(violation).collect::<Value>(),
            "warnings": self.judgement.verdict.notices(),
        })
    }
}

fn print(entries: &[Entry]) -> Result<()> {
    const WIDTH: usize = 160;
    // A file's own text must not steer the terminal.
    let say = |text: String| output::line(text.replace(char::is_control, " "));
    for entry in entries {
        let (document, (kind, name)) = (entry.document, entry.kind_and_name());
        for violation in &entry.judgement.verdict.violations {
            let line = document.line_at(&violation.field);
            say(format!("{}:{line}: {kind} {name}: [{}] {}", document.file, violation.code, violation.message))?;
            say(format!("{line:>6} | {}", document.text_of(line).chars().take(WIDTH).collect::<String>()))?;
            say(format!("   fix: {}", violation.fix))?;
        }
        for notice in entry.judgement.verdict.notices() {
            say(format!("{}:{}: {kind} {name}: warning: {notice}", document.file, entry.line()))?;
        }
    }
    let count = |allowed| entries.iter().filter(|entry| entry.allowed() == allowed).count();
    output::line(match [Some(true), Some(false), None].map(count) {
        [0, 0, 0] => "Nothing to judge.".into(),
        [allowed, refused, 0] => format!("{allowed} allowed, {refused} refused."),
        [allowed, refused, later] => format!("{allowed} allowed, {refused} refused, {later} not judged."),
    })
}
