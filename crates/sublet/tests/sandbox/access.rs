//! The control-plane wall.

use crate::harness::*;

fn members(team: &str) -> Value {
    json!(["owner", "editor", "viewer"].map(|role| json!({"user": format!("{team}-{role}"), "role": role})))
}

fn role_binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}

#[test]
fn an_editor_does_a_days_work() {
    let team = Team::new("day", json!({}));
    let web = deployment("web", &pod("", json!({})));
    team.editor.apply(&web).ok();
    team.editor.apply(&web.set("/spec/template/spec/containers/0/image", "example.com/work:2")).ok();
    for command in [
        "scale deployment web --replicas 2",
        "rollout restart deployment web",
        "rollout status deployment web --timeout 60s",
        "rollout undo deployment web",
        "autoscale deployment web --max 3",
        "expose deployment web --port 80",
        "create secret generic token --from-literal a=b",
        "run shell --image example.com/work",
        "debug shell --image example.com/tools",
        "describe pod shell",
        "get all,events,resourcequotas,networkpolicies",
    ] {
        team.editor.run(command).ok();
    }
    // Simulated nodes run no container, so these can only be asked about.
    for right in
        ["create pods --subresource exec", "create pods --subresource portforward", "get pods --subresource log"]
    {
        assert!(team.editor.can(right), "{right}");
    }
    for kind in [
        "pytorchjobs.kubeflow.org",
        "mpijobs.kubeflow.org",
        "trainjobs.trainer.kubeflow.org",
        "rayjobs.ray.io",
        "jobsets.jobset.x-k8s.io",
        "leaderworkersets.leaderworkerset.x-k8s.io",
        "inferenceservices.serving.kserve.io",
        "workflows.argoproj.io",
        "raycronjobs.ray.io",
        "disaggregatedsets.disaggregatedset.x-k8s.io",
        "sparkapplications.sparkoperator.k8s.io",
        "services.serving.knative.dev",
        "daskclusters.kubernetes.dask.org",
    ] {
        assert!(may(&team, "patch", kind), "{kind}");
    }
    assert!(!may(&team, "create", "applications.argoproj.io"));
}

/// Unlike `auth can-i`, this works for a kind that the cluster does not have.
fn may(team: &Team, verb: &str, kind: &str) -> bool {
    let (resource, group) = kind.split_once('.').unwrap();
    let asked = json!({"namespace": team.namespace, "verb": verb, "group": group, "resource": resource});
    let review = object("authorization.k8s.io/v1", "SelfSubjectAccessReview", "", json!({"resourceAttributes": asked}));
    team.editor.with("--validate=false").create(&review).json()["status"]["allowed"] == true
}

#[test]
fn an_admin_adds_a_kind_by_aggregation() {
    let team = Team::new("aggregate", json!({}));
    assert!(!may(&team, "create", "sparkapplications.example.com"));
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "spark"},
        "rules": [{"apiGroups": ["example.com"], "resources": ["sparkapplications"], "verbs": ["*"]}],
    });
    team.admin.apply(&role.label("sublet.dev/aggregate-to-editor", "true")).ok();
    eventually_eq(|| may(&team, "create", "sparkapplications.example.com"), true);
}

#[test]
fn a_viewer_reads_all_but_secrets() {
    let team = Team::new("view", json!({"members": members("view")}));
    let viewer = team.user("view-viewer");
    viewer.run("get all,configmaps,events,resourcequotas").ok();
    viewer.run("get tenant/view namespace/tenant-view").ok();
    viewer.run("get secrets").forbidden("cannot list resource \"secrets\"");
    viewer.create(&pod("p", json!({}))).forbidden("cannot create resource \"pods\"");
}

#[test]
fn no_member_sees_another_tenant_or_touches_the_walls() {
    let (team, _other) = (Team::new("nosy", json!({"members": members("nosy")})), Team::new("private", json!({})));
    let owner = team.user("nosy-owner");
    for (command, reason) in [
        ("get tenants", "cannot list resource \"tenants\""),
        ("get tenant private", "cannot get resource \"tenants\""),
        ("get namespaces", "cannot list resource \"namespaces\""),
        ("get pods -n tenant-private", "cannot list resource \"pods\""),
        ("label tenant nosy a=b", "cannot patch resource \"tenants\""),
        ("label namespace tenant-nosy sublet.dev/tenant-", "cannot patch resource \"namespaces\""),
        ("label namespace kube-system sublet.dev/tenant=nosy", "cannot get resource \"namespaces\""),
        ("delete networkpolicy sublet-default-deny", "cannot delete resource \"networkpolicies\""),
        ("delete resourcequota sublet-backstop", "cannot delete resource \"resourcequotas\""),
        ("delete rolebinding sublet-editor", "Sublet manages objects"),
        ("delete --raw /apis/rbac.authorization.k8s.io/v1/namespaces/tenant-nosy/rolebindings", "Sublet manages"),
        ("label rolebinding sublet-editor sublet.dev/managed-", "Sublet manages objects"),
    ] {
        owner.run(command).forbidden(reason);
    }
    for right in ["create pods --subresource binding", "create bindings", "patch pods --subresource status"] {
        assert!(!owner.can(right), "{right}");
    }
}

#[test]
fn an_owner_gives_roles_to_the_tenants_own_service_accounts_only() {
    let team = Team::new("grant", json!({"members": members("grant"), "namespaces": ["grant-a", "grant-b"]}));
    let owner = team.user("grant-owner");
    let account = |namespace| json!({"kind": "ServiceAccount", "namespace": namespace, "name": "ci"});
    owner.apply(&role_binding("ci", "sublet-editor", account("grant-b"))).ok();
    eventually_eq(|| team.user("system:serviceaccount:grant-b:ci").can("create jobs"), true);
    owner.run("create role logs --verb get --resource pods/log").ok();

    let only_own = "only to the tenant's own service accounts";
    owner.dry_run(&role_binding("x", "sublet-viewer", account("default"))).forbidden(only_own);
    owner.dry_run(&role_binding("x", "sublet-viewer", json!({"kind": "User", "name": "friend"}))).forbidden(only_own);
    owner.dry_run(&role_binding("sublet-x", "sublet-viewer", account("grant-a"))).forbidden("kept for Sublet");
    owner.dry_run(&role_binding("x", "cluster-admin", account("grant-a"))).forbidden("not currently held");
    team.editor.dry_run(&role_binding("x", "sublet-viewer", account("grant-a"))).forbidden("cannot create");
}

#[test]
fn a_service_account_is_a_member_by_namespace_and_name() {
    let team = Team::new("robot", json!({"members": [{"serviceAccount": "ci/deployer"}]}));
    assert!(team.user("system:serviceaccount:ci:deployer").can("create jobs"));
    assert!(!team.user("system:serviceaccount:other:deployer").can("get pods"));
    assert!(!team.user("deployer").can("get pods"));
}

#[test]
fn broad_rights_inside_a_namespace_do_not_take_it_out_of_its_tenant() {
    let team = Team::new("tamper", json!({}));
    team.admin.run("create rolebinding legacy --clusterrole cluster-admin --serviceaccount tenant-tamper:old").ok();
    let old = team.user("system:serviceaccount:tenant-tamper:old");
    let guard = "come from its Tenant";
    eventually(|| old.run("label namespace tenant-tamper harmless=yes").result());
    for metadata in [
        json!({"labels": {"sublet.dev/tenant": null}}),
        json!({"labels": {"sublet.dev/mode": "audit"}}),
        json!({"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}),
        json!({"annotations": {"sublet.dev/enforced-walls": ""}}),
    ] {
        old.patch("namespace tenant-tamper", json!({"metadata": metadata})).forbidden(guard);
        old.patch("namespace tenant-tamper --subresource status", json!({"metadata": metadata})).forbidden(guard);
    }
    let stripped = team.admin.get("namespace tenant-tamper").set("/metadata/labels", json!({}));
    old.with_input("replace --raw /api/v1/namespaces/tenant-tamper/finalize -f -", &stripped.to_string())
        .forbidden(guard);
    old.run("delete resourcequota sublet-backstop").forbidden("Sublet manages objects");
    let open = object("networking.k8s.io/v1", "NetworkPolicy", "open", json!({"podSelector": {}, "ingress": [{}]}));
    old.apply(&open).forbidden("could widen the tenant's network wall");

    // Nor does the right to edit every namespace put one into a tenant.
    team.admin.run("create clusterrole labeller --verb get,patch --resource namespaces").ok();
    team.admin.run("create clusterrolebinding labeller --clusterrole labeller --user labeller").ok();
    eventually(|| team.user("labeller").run("label namespace kube-public sublet.dev/tenant=tamper").failure(guard))
        .forbidden(guard);
}

#[test]
fn all_of_a_tenants_requests_are_one_flow() {
    let team = Team::new("flow", json!({}));
    let uid = team.admin.get("flowschema sublet-tenant-flow")["metadata"]["uid"].take();
    let is_ours = |user: Kubectl| {
        user.run("get --raw /api/v1/namespaces/tenant-flow/pods -v 8").stderr.contains(uid.as_str().unwrap())
    };
    eventually_eq(|| is_ours(team.editor.clone()), true);
    assert!(is_ours(team.user("system:serviceaccount:tenant-flow:default")));
    assert!(!is_ours(team.user("someone-else")));
    team.admin.sees("flowschema sublet-tenant-flow", "/status/conditions/0/reason", "Found");
}
