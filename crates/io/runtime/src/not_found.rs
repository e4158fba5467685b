//! Lets a 404 through only if it is the API server's own word that the object is gone. A proxy or a load balancer
//! in front of it answers 404 too, and callers delete copies and fail Jobs when they hear that.

use http::{Request, Response, StatusCode};
use kube::Client;
use kube::client::Body;
use kube::core::Status;

/// Any other 404 becomes a 502, which callers retry as they would a broken connection.
pub fn vetted(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    Client::new(tower::service_fn(move |request| send(client.clone(), request)), namespace)
}

async fn send(client: Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let uri = request.uri().clone();
    let response = client.send(request).await?;
    let Some(asked) = Asked::from_path(uri.path()).filter(|_| response.status() == StatusCode::NOT_FOUND) else {
        return Ok(response);
    };
    let (mut head, body) = response.into_parts();
    let body = body.collect_bytes().await?;
    if asked.is_named_in(&body) || asked.is_unserved(&client).await {
        return Ok(Response::from_parts(head, body.into()));
    }
    head.status = StatusCode::BAD_GATEWAY;
    let status = Status::failure("something in front of the API server answered 404", "BadGateway").with_code(502);
    let body = serde_json::to_vec(&status).map_err(kube::Error::SerdeError)?;
    Ok(Response::from_parts(head, body.into()))
}

#[derive(Debug, PartialEq)]
struct Asked<'a> {
    /// Empty for the core group.
    group: &'a str,
    version: &'a str,
    /// Each is empty where the path has none.
    namespace: &'a str,
    resource: &'a str,
    name: &'a str,
    subresource: &'a str,
}

impl<'a> Asked<'a> {
    /// `None` for a path that is about no object, or whose answer comes from a pod or a node.
    fn from_path(path: &'a str) -> Option<Self> {
        let segments: Vec<_> = path.trim_matches('/').split('/').collect();
        let (group, version, rest) = match segments[..] {
            ["api", version, ref rest @ ..] => ("", version, rest),
            ["apis", group, version, ref rest @ ..] => (group, version, rest),
            _ => return None,
        };
        let (namespace, rest) = match *rest {
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, ref rest @ ..] if !rest.is_empty() => (namespace, rest),
            _ => ("", rest),
        };
        let [resource, name, subresource] = [0, 1, 2].map(|place| rest.get(place).copied().unwrap_or_default());
        (subresource != "proxy").then_some(Self { group, version, namespace, resource, name, subresource })
    }

    fn is_named_in(&self, body: &[u8]) -> bool {
        let status = serde_json::from_slice::<Status>(body).ok().filter(|status| status.reason == "NotFound");
        let Some(details) = status.and_then(|status| status.details) else { return false };
        let name = percent_encoding::percent_decode_str(self.name).decode_utf8_lossy();
        !details.name.is_empty()
            && (details.name == name || details.kind == "namespaces" && details.name == self.namespace)
    }

    /// The API server's 404 for a kind that it lacks is as bare as a proxy's. So discovery has to say so, with a 200.
    async fn is_unserved(&self, client: &Client) -> bool {
        let resources = if self.group.is_empty() {
            client.list_core_api_resources(self.version).await
        } else {
            let wanted = format!("{}/{}", self.group, self.version);
            let Ok(list) = client.list_api_groups().await else { return false };
            if !list.groups.iter().flat_map(|group| &group.versions).any(|served| served.group_version == wanted) {
                return true;
            }
            client.list_api_group_resources(&wanted).await
        };
        let wanted = match self.subresource {
            "" => self.resource.to_owned(),
            subresource => format!("{}/{subresource}", self.resource),
        };
        !wanted.is_empty() && resources.is_ok_and(|list| list.resources.iter().all(|served| served.name != wanted))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_status_that_names_the_object_or_its_namespace_is_about_it() {
        let asked = Asked::from_path("/apis/batch/v1/namespaces/team/jobs/a%3Ab/status").unwrap();
        assert_eq!((asked.group, asked.resource, asked.subresource), ("batch", "jobs", "status"));
        let is_about = |details| {
            let status = json!({"kind": "Status", "code": 404, "reason": "NotFound", "details": details});
            asked.is_named_in(status.to_string().as_bytes())
        };
        assert!(is_about(json!({"name": "a:b", "kind": "jobs"})));
        assert!(is_about(json!({"name": "team", "kind": "namespaces"})));
        assert!(!is_about(json!({"name": "team", "kind": "clusters"})));
        assert!(!is_about(json!({})));
        assert!(!asked.is_named_in(b"404 page not found"));
        assert_eq!(Asked::from_path("/api/v1/namespaces/team").unwrap().name, "team");
        assert_eq!(Asked::from_path("/api/v1/namespaces/team/pods/web/proxy/missing"), None);
    }
}
