//! What a piece of work asks of the fleet.

use kube::core::{Expression, Selector};
use serde_json::Value;
use sublet_api::names::annotation::{CLUSTER_SELECTOR, FAILOVER, SPREAD};
use sublet_api::names::label;
use sublet_api::{fleet, is_label_key, is_label_value};

use crate::{Template, items, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// A Job or a Deployment is copied to a member, and has no pods on the hub.
    Whole,
    /// Each pod is on the hub, and runs in a member through a virtual node.
    Pods,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FleetRequest {
    pub route: Route,
    /// `None` where it cannot be read, and then it matches no cluster.
    pub selector: Option<Selector>,
    /// Over how many clusters.
    pub spread: usize,
    pub may_fail_over: bool,
    /// The annotations that cannot be read, each with an example.
    pub unreadable: Vec<(&'static str, &'static str)>,
}

impl FleetRequest {
    pub const ANNOTATIONS: [&str; 3] = [CLUSTER_SELECTOR, FAILOVER, SPREAD];

    /// `None` for work that is to run in its own cluster.
    pub fn of(object: &Value) -> Option<Self> {
        let templates = Template::all_in(object);
        let is_daemon = [object, &object["metadata"]["ownerReferences"][0]].iter().any(|it| it["kind"] == "DaemonSet");
        let (route, template) = match Self::is_marked(object) {
            true => (Route::Whole, templates.first()?),
            false if is_daemon => return None,
            false => (Route::Pods, templates.iter().find(|template| wants_a_virtual_node(template.spec))?),
        };
        let written = |key| template.nearest("annotations", key).map(|(_, value)| text(value));
        let selector = selector(written(CLUSTER_SELECTOR).unwrap_or_default());
        let spread =
            written(SPREAD).map_or(Some(1), |text| text.parse().ok().filter(|count| (1..=100).contains(count)));
        let may_fail_over = written(FAILOVER).map_or(Some(spread > Some(1)), |text| text.parse().ok());
        let unreadable = [
            selector.is_none().then_some((CLUSTER_SELECTOR, "region=eu,tier!=trial")),
            spread.is_none().then_some((SPREAD, "\"2\"")),
            may_fail_over.is_none().then_some((FAILOVER, "\"true\"")),
        ];
        Some(Self {
            route,
            selector,
            spread: spread.unwrap_or(1),
            may_fail_over: may_fail_over.unwrap_or(false),
            unreadable: unreadable.into_iter().flatten().collect(),
        })
    }

    /// Whether it has the fleet's label where that counts.
    pub fn is_marked(object: &Value) -> bool {
        let holder = match (text(&object["apiVersion"]), text(&object["kind"])) {
            ("batch/v1", "Job") | ("apps/v1", "Deployment") => object,
            ("batch/v1", "CronJob") => &object["spec"]["jobTemplate"],
            _ => return false,
        };
        holder["metadata"]["labels"][label::FLEET] == "true"
    }
}

fn wants_a_virtual_node(spec: &Value) -> bool {
    items(&spec["tolerations"]).iter().any(|toleration| toleration["key"] == fleet::TAINT)
        || [label::CLUSTER, sublet_gpu::VIRTUAL_NODE.0].iter().any(|key| spec["nodeSelector"][key].is_string())
}

/// As kubectl's `-l`, with `=`, `!=`, `in` and `notin`.
fn selector(text: &str) -> Option<Selector> {
    let mut depth = 0;
    let is_a_seam = |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    text.split(is_a_seam).map(str::trim).filter(|term| !term.is_empty()).map(expression).collect()
}

fn expression(term: &str) -> Option<Expression> {
    let key = |text: &str| is_label_key(text.trim()).then(|| text.trim().to_owned());
    let value = |text: &str| is_label_value(text.trim()).then(|| text.trim().to_owned());
    let set =
        |text: &str| text.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>();
    Some(match term {
        _ if let Some((name, rest)) = term.split_once("!=") => Expression::NotEqual(key(name)?, value(rest)?),
        _ if let Some((name, rest)) = term.split_once("==").or(term.split_once('=')) => {
            Expression::Equal(key(name)?, value(rest)?)
        }
        _ if let Some((name, rest)) = term.split_once(" notin") => Expression::NotIn(key(name)?, set(rest)?),
        _ if let Some((name, rest)) = term.split_once(" in") => Expression::In(key(name)?, set(rest)?),
        _ if let Some(name) = term.strip_prefix('!') => Expression::DoesNotExist(key(name)?),
        name => Expression::Exists(key(name)?),
    })
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;
    use serde_json::json;

    use super::*;

    #[test]
    fn selectors_read_as_kubectls_and_a_slip_matches_nothing() {
        let labels = [("region".into(), "eu".into())].into();
        let matches = |text| selector(text).map(|selector| selector.matches(&labels));
        for text in ["", "region = eu", "region==eu, !trial", "region in (us, eu),tier notin (a,b)", "region"] {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        for text in ["region!=eu", "region=eu,tier", "region in (us)"] {
            assert_eq!(matches(text), Some(false), "{text}");
        }
        for text in ["region: eu", "region in eu", "=eu", "region=(eu", "{\"region\":\"eu\"}"] {
            assert_eq!(matches(text), None, "{text}");
        }
    }

    #[test]
    fn only_a_spread_deployment_fails_over_unasked() {
        let fleet_request = |annotations| {
            let metadata = json!({"labels": {label::FLEET: "true"}, "annotations": annotations});
            let spec = json!({"template": {"spec": {"containers": [{}]}}});
            FleetRequest::of(
                &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}),
            )
            .unwrap()
        };
        let all = [json!({}), json!({FAILOVER: "true"}), json!({SPREAD: "2"}), json!({SPREAD: "2", FAILOVER: "false"})];
        assert_eq!(all.map(|annotations| fleet_request(annotations).may_fail_over), [false, true, true, false]);
    }
}
