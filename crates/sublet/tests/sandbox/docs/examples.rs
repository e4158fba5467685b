use std::fs;

use super::pages;
use crate::harness::*;

/// Each fenced block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

#[test]
fn the_api_server_takes_every_object() {
    let admin = Cluster::shared().admin();
    let mut taken = 0;
    // The recipes need other projects' kinds, and have tests of their own.
    for (page, text) in pages().into_iter().filter(|(page, _)| !page.ends_with("recipes.md")) {
        let yaml = blocks(&text).filter(|(language, _)| *language == "yaml");
        for found in yaml.flat_map(|(_, yaml)| sublet_manifest::parse(page.to_str().unwrap(), yaml).unwrap()) {
            let object = found.object;
            // These need programs that the sandbox lacks.
            if object["kind"] != "Kustomization"
                && !["argocd", "flux-system"].iter().any(|it| object["metadata"]["namespace"] == *it)
            {
                admin.with_input("apply --dry-run=server --validate=strict -f -", &object.to_string()).ok();
                taken += 1;
            }
        }
    }
    assert!(taken >= 10, "the pages have only {taken} objects");
}

#[test]
fn every_command_line_has_only_flags_that_exist() {
    let mut tried = 0;
    for (_, text) in pages() {
        let lines = blocks(&text).flat_map(|(_, block)| block.lines());
        let commands =
            lines.flat_map(|line| line.split(['&', '|', '(', ')', '>'])).map(|it| it.trim_start_matches(['$', ' ']));
        for words in commands.filter_map(|command| shlex::split(command.strip_prefix("sublet ")?)) {
            let own = words.iter().take_while(|word| *word != "--");
            run(sublet_command("").args(own).arg("--help"), "").ok();
            tried += 1;
        }
    }
    assert!(tried > 20);
}

/// A `yaml` block that begins with `# NAME` is saved under that name. In a `console` block, each command is run until
/// it prints the lines below it. Blanks count as one, and `...` stands for anything.
fn follow(cluster: &Cluster, page: &str, kubeconfig: &str) {
    let (text, folder) = (fs::read_to_string(repository(page)).unwrap(), cluster.dir.join("state"));
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for (language, block) in blocks(&text) {
        if let Some((name, _)) =
            block.strip_prefix("# ").and_then(|rest| rest.split_once('\n')).filter(|_| language == "yaml")
        {
            fs::write(folder.join(name), block).unwrap();
        }
        for step in format!("\n{block}").split("\n$ ").skip(1).filter(|_| language == "console") {
            let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
            eventually(|| {
                let outcome =
                    cluster.admin().script(&format!("cd {folder:?}; export KUBECONFIG={kubeconfig}; {command}"));
                let printed = words(&format!("{} {}", outcome.stderr, outcome.stdout));
                let mut parts = expected.lines().flat_map(|line| line.split("..."));
                let is_as_shown = parts.all(|part| printed.contains(&words(part)));
                if is_as_shown && (outcome.code == Some(0) || !expected.is_empty()) {
                    Ok(())
                } else {
                    Err((page, outcome))
                }
            });
        }
    }
}

#[test]
fn the_guides_go_as_they_are_written() {
    let cluster = Cluster::private("guides");
    let gina = read_objects(cluster.kubeconfig()).remove(0).set("/users/0/user/as", "gina");
    fs::write(cluster.dir.join("state/gina.kubeconfig"), gina.to_string()).unwrap();
    follow(&cluster, "docs/admin-guide.md", "../kubeconfig");
    follow(&cluster, "docs/researcher-guide.md", "gina.kubeconfig");
    follow(&cluster, "docs/own-rules.md", "../kubeconfig");

    let busy = cluster.admin().with("-n ml-prod");
    busy.run("create namespace ml-prod").ok();
    let tolerant =
        unclassed_pod("old", 1).set("/spec/tolerations", json!([{"key": "nvidia.com/gpu", "operator": "Exists"}]));
    eventually(|| busy.apply(&tolerant.clone().set("/spec/nodeSelector/nvidia.com~1gpu.family", "hopper")).result());
    follow(&cluster, "docs/adopting.md", "../kubeconfig");
    busy.sees("pod old", "/status/phase", "Running");
}
