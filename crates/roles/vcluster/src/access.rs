//! A member's way into a virtual cluster, got with nothing but their rights on the host.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use k8s_openapi::ByteString;
use kube::client::Body;
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config};
use serde_json::{Value, json};
use sublet_api::virtual_cluster::{NAMESPACE, Pass, Report, SERVER_NAME, control_plane, is_host_namespace};
use sublet_api::{ConditionReason, Role, Tenant, TenantStatus};
use sublet_runtime::{eventually, explain, names_allowed, request_token};

use crate::report::reports;
use crate::snapshots::{SETTLED, SNAPSHOT};

const FOR_A_START: Duration = Duration::from_secs(180);

#[derive(Clone)]
pub struct Access {
    pub report: Report,
    /// The name that the virtual cluster was made under.
    pub name: String,
    pub host_namespaces: Vec<String>,
    tenant: String,
    token: String,
}

impl Access {
    /// Waits for a control plane that is only just starting.
    pub async fn request(host: &Client, tenant: &str, seconds: i64) -> Result<Self> {
        let tenants = Api::<Tenant>::all(host.clone());
        let found =
            tenants.get(tenant).await.map_err(|error| anyhow!("cannot read tenant {tenant}: {}", explain(&error)))?;
        ensure!(
            found.spec.has_virtual_cluster(),
            "tenant {tenant} has no virtual cluster; use your own kubeconfig, or ask an admin for isolation: virtualCluster"
        );
        let has_started = async || {
            let status = tenants.get(tenant).await?.status.unwrap_or_default();
            let ready = status
                .condition(TenantStatus::READY)
                .filter(|ready| ready.observed_generation >= found.metadata.generation);
            let ready = ready.context("the operator has not acted on it")?;
            ensure!(ready.reason != ConditionReason::ControlPlaneNotReady.code(), "{}", ready.message);
            Ok(())
        };
        eventually(FOR_A_START, has_started).await.with_context(|| format!("tenant {tenant} is not ready"))?;
        Self::request_now(host, tenant, seconds).await
    }

    /// Whatever state the control plane is in.
    pub async fn request_now(host: &Client, tenant: &str, seconds: i64) -> Result<Self> {
        let refused = |error| {
            anyhow!("only a member of tenant {tenant} or an admin may use its virtual cluster: {}", explain(&error))
        };
        let found = Api::<Tenant>::all(host.clone()).get_opt(tenant).await.map_err(refused)?;
        let spec = found.as_ref().and_then(Tenant::in_force).cloned().unwrap_or_default();
        let name = spec.virtual_cluster_of(tenant);
        let report = reports(host).get_opt(&control_plane(name)).await.map_err(refused)?.and_then(|report| report.data);
        // A tenant that has handed its virtual cluster over still has the name of that.
        let report = report.filter(|_| spec.has_virtual_cluster());
        let report = report.with_context(|| {
            format!("tenant {tenant} has no running virtual cluster; kubectl describe tenant {tenant} says why")
        })?;

        let [accounts] =
            names_allowed(host, NAMESPACE, [("create", "", "serviceaccounts/token")]).await.map_err(refused)?;
        let passes = accounts.iter().filter_map(|account| Pass::from_account(name, account));
        let pass = passes.min_by_key(|pass| pass.role == Role::Viewer).unwrap_or_else(Pass::of_host_admins);
        let token = request_token(host, NAMESPACE, &pass.account(name), seconds).await.map_err(refused)?;
        let host_namespaces = spec.namespaces.iter().flatten().filter(|it| is_host_namespace(it)).cloned().collect();
        Ok(Self {
            report: Report::from_data(&report),
            name: name.into(),
            host_namespaces,
            tenant: tenant.into(),
            token,
        })
    }

    pub fn kubeconfig(&self, server: &str) -> Value {
        let name = format!("sublet-{}", self.tenant);
        let cluster = json!({
            "server": server,
            "tls-server-name": SERVER_NAME,
            "certificate-authority-data": ByteString(self.report.authority.clone().into()),
        });
        sublet_runtime::kubeconfig(&name, cluster, json!({"token": self.token}))
    }

    pub async fn client(&self, server: &str) -> Result<Client> {
        let file = serde_json::from_value(self.kubeconfig(server))?;
        let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        (config.default_retry, config.connect_timeout) = (false, Some(Duration::from_secs(10)));
        sublet_runtime::skip_proxy_for_loopback(&mut config);
        Ok(config.try_into()?)
    }

    /// For trying whether another token opens it.
    pub fn with_token(&self, token: String) -> Self {
        Self { token, ..self.clone() }
    }

    pub async fn download(&self, server: &str, file: &mut impl Write) -> Result<()> {
        let mut body = self.call(server, Method::GET, SNAPSHOT, Vec::new()).await?.into_body();
        while let Some(frame) = body.frame().await.transpose().context("the download broke off")? {
            frame.data_ref().map(|data| file.write_all(data)).transpose()?;
        }
        Ok(())
    }

    /// The control plane then restarts.
    pub async fn upload(&self, server: &str, snapshot: Vec<u8>) -> Result<()> {
        self.call(server, Method::PUT, SNAPSHOT, snapshot).await.map(drop)
    }

    pub async fn until_restored(&self, server: &str) -> Result<()> {
        eventually(FOR_A_START, async || self.call(server, Method::GET, SETTLED, Vec::new()).await.map(drop)).await
    }

    async fn call(&self, server: &str, method: Method, path: &str, body: Vec<u8>) -> Result<Response<Body>> {
        let request = Request::builder().method(method).uri(path).body(body.into())?;
        let answer = self.client(server).await?.send(request).await.map_err(|error| {
            anyhow!("cannot reach {server} ({}); pass --server with an address that leads to port 8443 of the control plane", explain(&error))
        })?;
        let status = answer.status();
        if !status.is_success() {
            let reason = answer.into_body().collect_bytes().await?;
            bail!("{server} answers {status}: {}", String::from_utf8_lossy(&reason).trim());
        }
        Ok(answer)
    }
}
