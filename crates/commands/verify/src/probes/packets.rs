//! Real packets. That none arrives from another tenant proves something only if DNS and a tenant's own
//! traffic do arrive.

use k8s_openapi::api::core::v1::Service;
use serde_json::json;
use sublet_runtime::explain;
use sublet_workload::text;

use super::member::{Member, SAYS};
use super::stage::Stage;
use super::{Verdict, fail, pass};

const PORT: u16 = 8080;

pub(super) async fn all(stage: &Stage) -> [(&'static str, Verdict); 3] {
    let found = if stage.has_real_node { both_ways(stage).await } else { Err(super::cards::NO_NODE.into()) };
    let [dns, own, other] = found.map_or_else(|reason| [(); 3].map(|()| Err(reason.clone())), |found| judge(&found));
    [("network-dns", dns), ("network-own-tenant", own), ("network-other-tenant", other)]
}

/// What each tenant's client reached: `dns`, `own` and `other`.
async fn both_ways(stage: &Stage) -> Result<[Vec<String>; 2], String> {
    let (a, b) = (&stage.free, &stage.limited);
    let (of_a, of_b) = tokio::try_join!(serve(a), serve(b))?;
    Ok(tokio::try_join!(call(a, &of_a, &of_b), call(b, &of_b, &of_a))?.into())
}

fn judge(found: &[Vec<String>; 2]) -> [Verdict; 3] {
    let reached = |what: &str| found.iter().filter(|words| words.iter().any(|word| word == what)).count();
    [
        if reached("dns") == 2 {
            pass("a pod resolves a Service")
        } else {
            fail("a pod cannot resolve its tenant's Service")
        },
        if reached("own") == 2 {
            pass("a pod reaches its own tenant's")
        } else {
            fail("a pod cannot reach its own tenant's")
        },
        match (reached("other"), reached("own")) {
            (0, 2) => pass("no packet passes between two tenants, in either direction"),
            (0, _) => Err("a tenant's own packets do not arrive either".into()),
            _ => fail("a pod reaches another tenant's; does the network plugin enforce NetworkPolicy?"),
        },
    ]
}

/// Returns the addresses of the pod and of its Service, as URLs have them. A mesh lets only the second through.
async fn serve(member: &Member) -> Result<String, String> {
    let service =
        json!({"metadata": {"name": "server"}, "spec": {"selector": {"app": "server"}, "ports": [{"port": PORT}]}});
    let service = member
        .submit::<Service>(service, false)
        .await
        .map_err(|error| format!("a Service was refused: {}", explain(&error)))?;
    let (pod, _) = member.run(member.pod("server", &format!("httpd -p {PORT} -h /etc || exit\necho {SAYS}"))).await?;
    let in_url =
        |address| if text(address).contains(':') { format!("[{}]", text(address)) } else { text(address).into() };
    Ok([&pod["status"]["podIP"], &service["spec"]["clusterIP"]].map(in_url).join(" "))
}

/// A network plugin needs a moment for a new pod, so the controls are tried for a while, and first.
async fn call(member: &Member, own: &str, other: &str) -> Result<Vec<String>, String> {
    let script = format!(
        r#"set -f; get() {{ for host in $1; do timeout 2 wget -Y off -qO /dev/null "http://$host:{PORT}/hosts" && return; done; }}
        within() {{ end=$(($(date +%s) + $1)); shift; until "$@" > /dev/null; do [ $(date +%s) -lt $end ] || return; sleep 0.5; done; }}
        domain=$(awk '/^search/ {{print $2}}' /etc/resolv.conf)
        within 10 timeout 2 nslookup "server.$domain" && found=dns
        within 10 get '{own}' && found="$found own"
        within 4 get '{other}' && found="$found other"
        echo {SAYS} $found"#
    );
    Ok(member.run(member.pod("client", &script)).await?.1)
}
