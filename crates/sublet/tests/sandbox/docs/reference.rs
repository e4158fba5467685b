//! The pages in `docs/reference`, and that no name which a release had in them has gone.

use std::collections::BTreeSet;
use std::fmt::Write;

use regex_lite::Regex;

use super::files;
use crate::harness::*;

#[derive(Default)]
struct Page {
    text: String,
    /// What users may have written down.
    names: BTreeSet<String>,
}

impl Page {
    fn publish(self, file: &str, source: &str) {
        let head = format!("<!-- Made from {source} by `UPDATE_DOCS=1 make test ONLY=reference`. -->");
        is_current(&format!("docs/reference/{file}.md"), &format!("{head}\n{}", self.text));
        let sample: String = self.names.iter().flat_map(|name| [name, "\n"]).collect();
        for path in released_or_added(&format!("names/{file}.txt"), &sample) {
            let released = std::fs::read_to_string(&path).unwrap();
            assert_eq!(
                Vec::from_iter(released.lines().filter(|name| !self.names.contains(*name))),
                [""; 0],
                "{path:?}"
            );
        }
    }

    fn add_command(&mut self, command: &str) {
        let help = sublet(&format!("{} -h", command.trim_start_matches("sublet")), "").ok();
        // Every command has these.
        let own = help.split("\n\n").filter(|part| command == "sublet" || !part.starts_with("Cluster:"));
        let own = own.collect::<Vec<_>>().join("\n\n");
        write!(self.text, "\n## {command}\n\n```text\n{own}\n```\n").unwrap();
        let flag = Regex::new(r"(?m)^ +(?:(-\w), )?(--[\w-]+)").unwrap();
        let flags = flag.captures_iter(&own).flat_map(|found| [1, 2].map(|part| found.get(part))).flatten();
        self.names.extend(flags.map(|flag| format!("{command} {}", flag.as_str())));
        let listed = own
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .map_while(|line| line.split_whitespace().next());
        listed.filter(|name| *name != "help").for_each(|name| self.add_command(&format!("{command} {name}")));
    }

    fn add_fields(&mut self, kind: &str, path: &str, schema: &Value) {
        let (inner, path) = match (&schema["items"], &schema["additionalProperties"]) {
            (items @ Value::Object(_), _) => (items, format!("{path}[]")),
            (_, values @ Value::Object(_)) => (values, format!("{path}.*")),
            _ => (schema, path.to_owned()),
        };
        for (name, field) in inner["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}").trim_start_matches('.').to_owned();
            assert!(!name.contains('_'), "{kind} {path} is not in camel case");
            let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', r"\|");
            let is_required = inner["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            // Kubernetes' own kinds have their own reference.
            let is_ours = !["conditions", "nodeSelector", "inForce"].contains(&name.as_str());
            if !["metadata", "spec", "status"].contains(&path.as_str()) {
                let (required, meaning) = (if is_required { ", required" } else { "" }, meaning.trim());
                writeln!(self.text, "| `{path}` | {}{required} | {meaning} |", type_of(field)).unwrap();
                self.names.insert(format!("{kind} {path}"));
            }
            if is_ours && path != "metadata" {
                self.add_fields(kind, &path, field);
            }
        }
    }
}

fn type_of(schema: &Value) -> String {
    match (schema["enum"].as_array(), schema["type"].as_str()) {
        (Some(all), _) => {
            all.iter().filter_map(Value::as_str).map(|it| format!("`{it}`")).collect::<Vec<_>>().join(", ")
        }
        (_, Some("array")) => format!("list of {}", type_of(&schema["items"])),
        (_, Some("object")) if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&schema["additionalProperties"]))
        }
        (_, kind) => kind.unwrap_or("quantity").into(),
    }
}

fn page(text: &str) -> Page {
    Page { text: text.into(), ..Page::default() }
}

#[test]
fn commands() {
    let mut page =
        page("# Commands\n\n[Using the command line](../commands.md) has the exit statuses, and how files are read.\n");
    page.add_command("sublet");
    page.publish("commands", "the binary's help");
}

#[test]
fn resources() {
    let mut page = page(
        "# Custom resources\n\nAll but StartEstimate are cluster-scoped. All are in `sublet.dev/v1alpha1`. `kubectl explain` has the same text, and [Tenants](../tenants.md) explains how the fields work together.\n",
    );
    for crd in sublet_api::crds().map(|crd| json!(crd.spec)) {
        let (kind, schema) = (crd["names"]["kind"].as_str().unwrap(), &crd["versions"][0]["schema"]["openAPIV3Schema"]);
        let about = schema["description"].as_str().unwrap();
        write!(page.text, "\n## {kind}\n\n{about}\n\n| Field | Type | Meaning |\n|---|---|---|\n").unwrap();
        page.add_fields(kind, "", schema);
    }
    page.publish("resources", "crates/model/api");
}

#[test]
fn rules() {
    let mut page = page(&sublet_policy::reference());
    page.names =
        page.text.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split('`').next()?.into())).collect();
    page.publish("rules", "crates/decide/policy");
}

/// From the source, since a process lists a metric only once it has set it.
#[test]
fn metrics() {
    let mut page = page(
        "# Metrics\n\n[Monitoring](../metrics.md) says how to scrape and read them.\n\n| Metric | Type | From | Labels | Meaning |\n|---|---|---|---|---|\n",
    );
    let made = Regex::new(r"(Gauge|Counter|Histogram)s::new\(").unwrap();
    let arguments = Regex::new(r#"^\s*"(\w+)",\s*\[([^\]]*)\],\s*"([^"]*)""#).unwrap();
    for (path, source) in files("crates", "rs") {
        let role = path.strip_prefix(repository("crates")).unwrap().iter().nth(1).unwrap().display();
        for found in made.captures_iter(&source) {
            let rest = &source[found.get(0).unwrap().end()..];
            let (_, [name, labels, help]) =
                arguments.captures(rest).expect("a metric's name, labels and help are literals").extract();
            let (kind, labels) = (found[1].to_lowercase(), labels.replace('"', "`"));
            let name = if kind == "counter" { format!("{name}_total") } else { name.into() };
            writeln!(page.text, "| `{name}` | {kind} | {role} | {labels} | {help} |").unwrap();
            page.names.insert(format!("{name} {kind} {}", labels.replace(['`', ' '], "")).trim().into());
        }
    }
    page.publish("metrics", "the source");
}
