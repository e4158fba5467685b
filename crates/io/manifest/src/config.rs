//! Sublet's own kinds, read strictly.

use std::collections::BTreeMap;

use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sublet_api::{
    GpuNode, GpuPool, GpuReservation, Invalid, MaintenanceWindow, Settings, StartEstimate, Tenant, UsageRecord,
    Validate, names,
};

use crate::schema::{Checker, suggest};
use crate::{Document, Error};

const KINDS: [&str; 5] = ["Tenant", "GpuPool", "Settings", "GpuReservation", "MaintenanceWindow"];
const SUBDOMAIN: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
/// Besides `name`. Those that the API server fills in are here so that an exported file reads too.
const METADATA: [&str; 14] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// A value, and the document to blame for it.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub document: Document,
    /// So many of its kind were read before it.
    position: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub tenants: BTreeMap<String, Located<Tenant>>,
    pub pools: BTreeMap<String, Located<GpuPool>>,
    pub settings: BTreeMap<String, Located<Settings>>,
    pub reservations: BTreeMap<String, Located<GpuReservation>>,
    pub windows: BTreeMap<String, Located<MaintenanceWindow>>,
    /// Documents of other projects' kinds, which a folder under GitOps often holds too.
    pub others: Vec<Document>,
}

impl Config {
    pub fn new(documents: Vec<Document>) -> Result<Self, Error> {
        let (mut reader, mut config) = (ConfigReader::default(), Self::default());
        for document in documents {
            match reader.add(&document, &mut config) {
                Ok(true) => {}
                Ok(false) => config.others.push(document),
                Err(wrong) => return Err(document.error(&wrong.field, wrong.message)),
            }
        }
        Ok(config)
    }

    /// This is the order in which kubectl would apply them. Of two that conflict, the earlier is accepted.
    pub fn reservations_in_order(&self) -> Vec<&Located<GpuReservation>> {
        let mut all = Vec::from_iter(self.reservations.values());
        all.sort_by_key(|it| it.position);
        all
    }

    /// Whether it holds none of Sublet's kinds.
    pub fn is_empty(&self) -> bool {
        let Self { tenants, pools, settings, reservations, windows, others: _ } = self;
        tenants.is_empty() && pools.is_empty() && settings.is_empty() && reservations.is_empty() && windows.is_empty()
    }

    pub fn settings(&self) -> Option<&Settings> {
        self.settings.get(names::SETTINGS).map(|settings| &settings.value)
    }
}

fn own_kind(document: &Document) -> Result<Option<&'static str>, Invalid> {
    let ours = Tenant::api_version(&());
    let text = |field| {
        let missing = || invalid(field, "it is missing or misspelt; every object needs it");
        document.object[field].as_str().ok_or_else(missing)
    };
    let (version, kind) = (text("apiVersion")?, text("kind")?);
    let known = KINDS.into_iter().find(|known| *known == kind);
    match known {
        Some(_) if version == ours => Ok(known),
        // An export may hold what Sublet itself writes.
        None if [GpuNode::kind(&()), UsageRecord::kind(&()), StartEstimate::kind(&())].contains(&kind.into()) => {
            Ok(None)
        }
        None if version == ours => {
            Err(invalid("kind", format!("Sublet has no kind {kind}; {}", suggest(kind, KINDS.into_iter()))))
        }
        // Other projects have Tenants too, so only a near miss is taken for a slip.
        Some(_)
            if version.starts_with(names::GROUP)
                || !version.contains('/')
                || strsim::osa_distance(version, &ours) <= 3 =>
        {
            Err(invalid("apiVersion", format!("found {version}, expected {ours}")))
        }
        _ => Ok(None),
    }
}

fn schemas() -> BTreeMap<String, Value> {
    let schema = |crd: Value| {
        let mut schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
        schema["required"] = json!(["metadata", "spec"]);
        let fields = &mut schema["properties"];
        for field in ["apiVersion", "kind", "status"] {
            fields[field] = json!({});
        }
        for field in METADATA {
            fields["metadata"]["properties"][field] = json!({});
        }
        // Only a CRD that restricts its names says anything of them.
        let name = &mut fields["metadata"]["properties"]["name"];
        if name.is_null() {
            *name = json!({"type": "string", "maxLength": 253, "pattern": SUBDOMAIN});
        }
        fields["metadata"]["required"] = json!(["name"]);
        schema
    };
    sublet_api::crds().into_iter().map(|crd| (crd.spec.names.kind.clone(), schema(json!(crd)))).collect()
}

/// Reads one document at a time, for a caller that goes on after a fault.
pub struct ConfigReader {
    schemas: BTreeMap<String, Value>,
    checker: Checker,
}

impl Default for ConfigReader {
    fn default() -> Self {
        Self { schemas: schemas(), checker: Checker::default() }
    }
}

impl ConfigReader {
    /// Says whether the document is of a kind that a `Config` holds.
    pub fn add(&mut self, document: &Document, config: &mut Config) -> Result<bool, Invalid> {
        match own_kind(document)? {
            Some("Tenant") => self.add_to(document, &mut config.tenants)?,
            Some("GpuPool") => self.add_to(document, &mut config.pools)?,
            Some("GpuReservation") => self.add_to(document, &mut config.reservations)?,
            Some("MaintenanceWindow") => self.add_to(document, &mut config.windows)?,
            Some(_) => self.add_to(document, &mut config.settings)?,
            None => return Ok(false),
        }
        Ok(true)
    }

    fn add_to<K>(&mut self, document: &Document, all: &mut BTreeMap<String, Located<K>>) -> Result<(), Invalid>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Validate,
    {
        let (kind, mut object) = (K::kind(&()), document.object.clone());
        self.checker.check(&mut object, &self.schemas[&*kind], "")?;

        // An exported status is not the file's to state.
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let object = json!({"metadata": {"name": name}, "spec": object["spec"]});
        let value = K::deserialize(object).map_err(|error| invalid("spec", error))?;
        if let Some(wrong) = value.validate().into_iter().next() {
            return Err(wrong);
        }
        if let Some(Located { document: first, .. }) = all.get(&name) {
            let message = format!("{kind} {name} is also at {}:{}; keep one", first.file, first.line(""));
            return Err(invalid("metadata.name", message));
        }
        all.insert(name, Located { value, document: document.clone(), position: all.len() });
        Ok(())
    }
}

fn invalid(field: &str, message: impl ToString) -> Invalid {
    Invalid { field: field.into(), message: message.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: sublet.dev/v1alpha1\nkind: Tenant\nmetadata: {name: a}\n";

    fn read(text: &str) -> Result<Config, String> {
        crate::parse("t.yaml", text).and_then(Config::new).map_err(|error| error.to_string())
    }

    #[test]
    fn an_error_names_the_file_the_line_the_field_and_the_fix() {
        for (spec, error) in [
            ("gpus:\n    guarenteed: 8", "6: spec.gpus.guarenteed: unknown field; did you mean guaranteed?"),
            ("gpus: {guaranteed: '8'}", "5: spec.gpus.guaranteed: found \"8\", expected a whole number"),
            ("gpus: {limit: -1}", "5: spec.gpus.limit: found -1, expected at least 0"),
            ("gpus: 8", "5: spec.gpus: found 8, expected a map, or {} for an empty one"),
            ("classes: [trainig]", "5: spec.classes[0]: \"trainig\" is not allowed; did you mean training?"),
            ("members:\n  - user: no", "6: spec.members[0].user: found false, expected text; put it in quotes"),
            ("members:\n  - role: owner", "6: spec.members[0]: name exactly one of user, group and serviceAccount"),
            (
                "members: [{serviceAccount: ci}]",
                "5: spec.members[0].serviceAccount: found \"ci\", expected NAMESPACE/NAME",
            ),
            (
                "quota: {memory: 8GB}",
                "5: spec.quota.memory: found \"8GB\", expected a quantity such as 8, 500m or 64Gi",
            ),
            (
                "storage:\n    classes:\n      fast:",
                "7: spec.storage.classes.fast: found nothing, expected a map, or {} for an empty one",
            ),
        ] {
            assert_eq!(read(&format!("{HEAD}spec:\n  {spec}\n")).unwrap_err(), format!("t.yaml:{error}"));
        }
    }

    #[test]
    fn slips_outside_the_spec_are_caught_too() {
        let good = format!("{HEAD}spec: {{}}\n");
        for (text, error) in [
            (good.replace("Tenant", "Tennant"), "did you mean Tenant?"),
            (good.replace("sublet.dev", "sublet.io"), "expected sublet.dev/v1alpha1"),
            (good.replace("name: a", "name: A"), "expected lower-case letters"),
            (good.replace("spec", "specs"), "did you mean spec?"),
            (HEAD.to_owned(), "spec: it is missing"),
            (format!("{good}---\n{good}"), "t.yaml:8: metadata.name: Tenant a is also at t.yaml:1"),
        ] {
            let found = read(&text).unwrap_err();
            assert!(found.contains(error), "{found}");
        }
    }

    #[test]
    fn reservations_and_windows_are_read_as_strictly() {
        let text = "apiVersion: sublet.dev/v1alpha1\nkind: GpuReservation\nmetadata: {name: r}\nspec:\n  tenant: a\n  gpus: 8\n  \
            start: 2027-03-02T09:00:00+01:00\n  end: 2027-03-03T08:00:00Z\n---\n\
            apiVersion: sublet.dev/v1alpha1\nkind: MaintenanceWindow\nmetadata: {name: w}\nspec:\n  nodeSelector: {}\n  \
            start: 2027-03-09T06:00:00Z\n  end: 2027-03-09T10:00:00Z\n---\n\
            apiVersion: sublet.dev/v1alpha1\nkind: StartEstimate\n";
        let config = read(text).unwrap();
        assert_eq!(config.reservations["r"].value.spec.period().unwrap().start.to_string(), "2027-03-02T08:00:00Z");
        assert_eq!(config.windows["w"].document.line("spec.end"), 16);
        for (good, bad, error) in [
            ("09:00:00+01:00", "09:00:00", "t.yaml:7: spec.start: write a time with its zone"),
            ("09T10:00:00Z", "09", "t.yaml:16: spec.end: write a time with its zone"),
            ("03-03T", "03-01T", "t.yaml:8: spec.end: end has to be after start"),
            ("name: r}", "name: R}", "t.yaml:3: metadata.name: found \"R\", expected lower-case letters"),
            ("gpus", "gpu", "t.yaml:6: spec.gpu: unknown field; did you mean gpus?"),
            ("{}", "{rack: '7'}", "t.yaml:14: spec.nodeSelector.rack: unknown field"),
        ] {
            let found = read(&text.replace(good, bad)).unwrap_err();
            assert!(found.starts_with(error), "{found}");
        }
    }

    #[test]
    fn empty_fields_exported_objects_and_other_kinds_are_no_errors() {
        let text = format!(
            "{HEAD}spec:\n  members:\nstatus: {{inForce: {{}}}}\n---\napiVersion: capsule.clastix.io/v1beta2\nkind: Tenant\n"
        );
        let config = read(&text).unwrap();
        assert_eq!(config.tenants["a"].value, Tenant::new("a", Default::default()));
        assert_eq!(config.others.len(), 1);
    }
}
