//! Sends the requests of kube's dynamic API, and leaves each answer as JSON. A `DynamicObject` would not do: any
//! member can store `managedFields` that it cannot hold.

use std::time::Duration;

use kube::Client;
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::{Request, request};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use sublet_api::Kind;

use crate::client::{dynamic_api, refusal_code, request_with_warnings, within};

const TIMEOUT: Duration = Duration::from_secs(20);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

type HttpRequest = http::Request<Vec<u8>>;

/// The objects of one kind in one namespace, or one subresource of theirs.
#[derive(Clone)]
pub struct RawApi {
    client: Client,
    requests: Request,
    subresource: Option<&'static str>,
    dry_run: bool,
}

impl RawApi {
    /// An empty namespace means all of them, or none.
    pub fn new(client: &Client, kind: Kind, namespace: &str) -> Self {
        let requests = Request::new(dynamic_api(client, &kind.resource(), namespace).resource_url());
        Self { client: client.clone(), requests, subresource: None, dry_run: false }
    }

    pub fn subresource(&self, name: &'static str) -> Self {
        Self { subresource: Some(name), ..self.clone() }
    }

    pub fn status(&self) -> Self {
        self.subresource("status")
    }

    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    pub fn url(&self, name: &str) -> String {
        format!("{}/{}", self.requests.url_path, utf8_percent_encode(name, ESCAPED))
    }

    pub async fn get(&self, name: &str) -> kube::Result<Value> {
        self.send(self.requests.get(name, &GetParams::default())).await
    }

    /// Returns `None` for what does not exist.
    pub async fn get_opt(&self, name: &str) -> kube::Result<Option<Value>> {
        match self.get(name).await {
            Err(error) if refusal_code(&error) == Some(404) => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn list(&self, which: &ListParams) -> kube::Result<Vec<Value>> {
        match self.send(self.requests.list(which)).await?.get_mut("items") {
            Some(Value::Array(items)) => Ok(std::mem::take(items)),
            _ => Ok(Vec::new()),
        }
    }

    pub async fn create(&self, object: &Value) -> kube::Result<Value> {
        self.send(self.create_request(object)).await
    }

    /// Also returns admission's warnings, which can come with an error. It has no timeout of its own.
    pub async fn create_with_warnings(&self, object: &Value) -> (kube::Result<Value>, Vec<String>) {
        match self.create_request(object) {
            Ok(request) => request_with_warnings(&self.client, request).await,
            Err(error) => (Err(kube::Error::BuildRequest(error)), Vec::new()),
        }
    }

    pub async fn create_subresource(&self, subresource: &str, name: &str, body: &Value) -> kube::Result<Value> {
        let body = body.to_string().into();
        self.send(self.requests.create_subresource(subresource, name, &self.post_params(), body)).await
    }

    pub async fn replace(&self, name: &str, object: &Value) -> kube::Result<Value> {
        self.send(self.replace_request(name, object)).await
    }

    /// Sends a strategic merge patch.
    pub async fn patch(&self, name: &str, patch: &Value) -> kube::Result<Value> {
        self.send(self.patch_request(name, patch)).await
    }

    pub async fn json_patch(&self, name: &str, operations: &Value) -> kube::Result<Value> {
        let patch = Patch::Json(Deserialize::deserialize(operations).map_err(kube::Error::SerdeError)?);
        self.send(self.any_patch_request(name, PatchParams::default(), &patch)).await
    }

    /// Applies on the server's side, over whatever other managers have set.
    pub async fn apply(&self, manager: &str, name: &str, object: &Value) -> kube::Result<Value> {
        self.send(self.any_patch_request(name, PatchParams::apply(manager).force(), &Patch::Apply(object))).await
    }

    pub async fn delete(&self, name: &str, params: &DeleteParams) -> kube::Result<()> {
        self.send(self.requests.delete(name, params)).await.map(drop)
    }

    pub fn create_request(&self, object: &Value) -> Result<HttpRequest, request::Error> {
        self.requests.create(&self.post_params(), object.to_string().into())
    }

    pub fn replace_request(&self, name: &str, object: &Value) -> Result<HttpRequest, request::Error> {
        let body = object.to_string().into();
        match self.subresource {
            Some(subresource) => self.requests.replace_subresource(subresource, name, &self.post_params(), body),
            None => self.requests.replace(name, &self.post_params(), body),
        }
    }

    pub fn patch_request(&self, name: &str, patch: &Value) -> Result<HttpRequest, request::Error> {
        self.any_patch_request(name, PatchParams::default(), &Patch::Strategic(patch))
    }

    fn any_patch_request(
        &self,
        name: &str,
        params: PatchParams,
        patch: &Patch<&Value>,
    ) -> Result<HttpRequest, request::Error> {
        let params = PatchParams { dry_run: self.dry_run, ..params };
        match self.subresource {
            Some(subresource) => self.requests.patch_subresource(subresource, name, &params, patch),
            None => self.requests.patch(name, &params, patch),
        }
    }

    fn post_params(&self) -> PostParams {
        PostParams { dry_run: self.dry_run, field_manager: None }
    }

    async fn send(&self, request: Result<HttpRequest, request::Error>) -> kube::Result<Value> {
        within(TIMEOUT, self.client.request(request.map_err(kube::Error::BuildRequest)?)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_stays_one_segment() {
        let client = Client::try_from(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        let request = RawApi::new(&client, Kind::DISRUPTION_BUDGET, "n").replace_request("a b+?watch=1", &Value::Null);
        let path = "/apis/policy/v1/namespaces/n/poddisruptionbudgets/a%20b+%3Fwatch=1";
        assert_eq!(request.unwrap().uri().path(), path);
        assert_eq!(RawApi::new(&client, Kind::NODE, "").requests.url_path, "/api/v1/nodes");
    }
}
