//! Each virtual cluster that exists, since a throwaway one would leave a volume behind. Nothing here stores anything.

use anyhow::Result;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, from_value, json};
use sublet_api::virtual_cluster::{NAMESPACE, NOT_SERVED, control_plane, control_plane_pod};
use sublet_api::{Subject, Tenant, TenantSpec, Wall, names};
use sublet_runtime::{explain, refusal_code, request_token};
use sublet_vcluster::Access;

use super::refusals::{BY_POD_SECURITY, refused};
use super::stage::Stage;
use super::{Verdict, fail, pass};
use crate::Status;

const CHECKS: [&str; 5] =
    ["virtual-syncer-rights", "virtual-control-plane", "virtual-tokens", "virtual-admission", "virtual-proxy"];

/// Nothing where no tenant has a virtual cluster. Otherwise each check has the worst result among them.
pub(super) async fn all(stage: &Stage) -> Result<Vec<(&'static str, Verdict)>> {
    let mut found = Vec::new();
    for tenant in Api::<Tenant>::all(stage.admin.clone()).list(&ListParams::default()).await? {
        if let Some(spec) = tenant.in_force().filter(|spec| spec.has_virtual_cluster()) {
            found.push((tenant.name_any(), of_one(stage, &tenant.name_any(), spec).await));
        }
    }
    let worst = |(i, check)| {
        let badness =
            |verdict: &Verdict| verdict.as_ref().map_or(1, |(status, _)| 2 * u8::from(*status == Status::Fail));
        let (tenant, verdicts) = found.iter().max_by_key(|(_, verdicts)| badness(&verdicts[i]))?;
        let verdict: &Verdict = &verdicts[i];
        Some((
            check,
            match verdict {
                Ok((Status::Pass, detail)) => pass(format!("{detail} (virtual clusters tried: {})", found.len())),
                Ok((_, detail)) => fail(format!("tenant {tenant}: {detail}")),
                Err(reason) => Err(format!("tenant {tenant}: {reason}")),
            },
        ))
    };
    Ok(CHECKS.into_iter().enumerate().filter_map(worst).collect())
}

async fn of_one(stage: &Stage, tenant: &str, spec: &TenantSpec) -> [Verdict; 5] {
    let name = spec.virtual_cluster_of(tenant);
    let (syncer, members) = (syncer_rights(stage, name).await, control_plane_is_closed(stage, name, spec).await);
    let connect = async {
        let access = Access::request_now(&stage.admin, tenant, 600).await?;
        let client = access.client(&access.report.server).await?;
        let unreachable =
            |error| anyhow::anyhow!("cannot reach {} from here: {}", access.report.server, explain(&error));
        client.list_core_api_versions().await.map_err(unreachable)?;
        anyhow::Ok((access, client))
    };
    let [tokens, admission, proxy] = match connect.await {
        Ok((access, client)) => {
            [tokens(stage, &access).await, admission(stage, &client, spec).await, proxy(&client, name).await]
        }
        Err(error) => [(); 3].map(|()| Err(format!("{error:#}"))),
    };
    [syncer, members, tokens, admission, proxy]
}

/// A verb, a resource as kubectl writes it, and a namespace, which is empty for all.
type Right<'a> = (&'a str, &'a str, &'a str);

async fn may(
    admin: &Client,
    subject: Subject<'_>,
    (verb, resource, namespace): Right<'_>,
    name: &str,
) -> Result<bool, String> {
    let mut spec = match subject {
        Subject::User(name) => json!({"user": name, "groups": ["system:authenticated"]}),
        Subject::Group(name) => json!({"groups": [name, "system:authenticated"]}),
        Subject::ServiceAccount { namespace, name } => json!({
            "user": format!("system:serviceaccount:{namespace}:{name}"),
            "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{namespace}"), "system:authenticated"],
        }),
    };
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    spec["resourceAttributes"] = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name});
    let review: SubjectAccessReview = from_value(json!({"spec": spec})).map_err(|error| error.to_string())?;
    let answer =
        Api::all(admin.clone()).create(&PostParams::default(), &review).await.map_err(|error| explain(&error))?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

async fn syncer_rights(stage: &Stage, tenant: &str) -> Verdict {
    let account = control_plane(tenant);
    let syncer = Subject::ServiceAccount { namespace: NAMESPACE, name: &account };
    for right @ (verb, resource, namespace) in [
        ("list", "pods", ""),
        ("create", "pods", &stage.free.name),
        ("get", "pods/log", &stage.free.name),
        ("get", "secrets", names::SYSTEM_NAMESPACE),
        ("get", "secrets", NAMESPACE),
        ("create", "pods", NAMESPACE),
        ("create", "namespaces", ""),
        ("get", "nodes/proxy", ""),
        ("patch", "tenants.sublet.dev", ""),
        ("release", "queue.sublet.dev", ""),
    ] {
        if may(&stage.admin, syncer, right, "").await? {
            let place = if namespace.is_empty() { "the whole cluster" } else { namespace };
            return fail(format!("its syncer may {verb} {resource} in {place}"));
        }
    }
    pass("a syncer has no rights over other tenants, nodes or Sublet")
}

async fn control_plane_is_closed(stage: &Stage, tenant: &str, spec: &TenantSpec) -> Verdict {
    let (name, pod) = (control_plane(tenant), control_plane_pod(tenant));
    for member in spec.members.iter().filter_map(|member| member.subject()) {
        // An admin of the host may be a member too.
        if may(&stage.admin, member, ("*", "*.*", ""), "").await? {
            continue;
        }
        for (verb, resource, name) in [
            ("create", "pods", ""),
            ("create", "pods/exec", &pod),
            ("patch", "statefulsets.apps", &name),
            ("patch", "configmaps", &name),
            ("create", "serviceaccounts/token", &name),
        ] {
            if may(&stage.admin, member, (verb, resource, NAMESPACE), name).await? {
                return fail(format!("a member may {verb} {resource} in {NAMESPACE}"));
            }
        }
    }
    pass("no member can enter or change a control plane, or act as its syncer")
}

async fn tokens(stage: &Stage, access: &Access) -> Verdict {
    let token = request_token(&stage.admin, &stage.free.name, "default", 600).await.map_err(|error| explain(&error))?;
    let stranger = access.with_token(token).client(&access.report.server).await.map_err(|error| error.to_string())?;
    match stranger.list_core_api_versions().await {
        Ok(_) => fail("another tenant's token opens it"),
        Err(error) if refusal_code(&error) == Some(401) => pass("another tenant's token does not open it"),
        Err(error) => Err(explain(&error)),
    }
}

async fn admission(stage: &Stage, client: &Client, spec: &TenantSpec) -> Verdict {
    if !spec.rules.enforces(Wall::PodSecurity) {
        return Err("its Tenant does not enforce pod security".into());
    }
    let mut pod: Value = stage.free.pod("sublet-verify", "");
    pod["spec"]["containers"][0]["securityContext"] = json!({"privileged": true});
    pod["spec"]["priorityClassName"].take();
    let (pod, dry_run) =
        (from_value(pod).map_err(|error| error.to_string())?, PostParams { dry_run: true, field_manager: None });
    let answer = Api::<Pod>::namespaced(client.clone(), "default").create(&dry_run, &pod).await;
    refused("run a privileged pod as the admin of a virtual cluster", BY_POD_SECURITY, answer)
}

async fn proxy(client: &Client, tenant: &str) -> Verdict {
    let nodes = Api::<Node>::all(client.clone()).list_metadata(&ListParams::default().limit(1)).await;
    let node = nodes.map_err(|error| explain(&error))?.items.pop().ok_or("it has no node yet")?.name_any();
    for path in ["pods".into(), format!("containerLogs/{NAMESPACE}/{}/syncer", control_plane_pod(tenant))] {
        let request = http::Request::get(format!("/api/v1/nodes/{node}/proxy/{path}")).body(Vec::new());
        match client.request_text(request.map_err(|error| error.to_string())?).await {
            Ok(_) => return fail(format!("its admin can read /{path} of node {node}")),
            Err(error) if explain(&error).contains(NOT_SERVED) => {}
            Err(error) => return Err(explain(&error)),
        }
    }
    pass("a virtual cluster's admin reaches no kubelet, and no pod of the host's")
}
