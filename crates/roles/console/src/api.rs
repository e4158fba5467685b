//! The routes under `/api/v1`.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use jiff::{Span, Timestamp};
use serde_json::{Value, json};
use sublet_client::usage_records;
use sublet_jobs::{Submission, prepare, submit};
use sublet_usage::{Dimension, Query, Report, day_of};
use tokio::task::block_in_place;

use crate::access::{Access, Viewer};
use crate::caches::Snapshots;
use crate::problem::Problem;
use crate::snapshot::ConsoleSnapshot;
use crate::view;

const LARGEST_BODY: usize = 256 << 10;
const DAYS_OF_HISTORY: i32 = 30;

pub(crate) struct Shared {
    pub(crate) access: Access,
    pub(crate) snapshots: Snapshots,
}

pub(crate) fn routes(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/api/v1/state", get(state))
        .route("/api/v1/nodes/{name}", get(node))
        .route("/api/v1/tenants/{name}/history", get(history))
        .route("/api/v1/namespaces/{name}/jobs", post(run))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .with_state(shared)
}

/// Every route takes one, so none can forget to ask who is there.
struct Visit(Arc<Viewer>, Arc<ConsoleSnapshot>);

impl FromRequestParts<Arc<Shared>> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Problem> {
        let snapshot = shared.snapshots.clone().wait_for(Option::is_some).await.ok().and_then(|latest| latest.clone());
        let snapshot =
            snapshot.ok_or(Problem(StatusCode::SERVICE_UNAVAILABLE, "the console has stopped watching".into()))?;
        Ok(Self(shared.access.viewer(&parts.headers, &snapshot.namespaces).await?, snapshot))
    }
}

async fn state(Visit(viewer, snapshot): Visit, headers: HeaderMap) -> Response {
    let body = block_in_place(|| serde_json::to_vec(&view::state(&snapshot, &viewer.rights))).unwrap_or_default();
    let tag = format!("\"{:x}\"", BuildHasherDefault::<DefaultHasher>::default().hash_one(&body));
    if headers.get(header::IF_NONE_MATCH).is_some_and(|known| *known == *tag) {
        return StatusCode::NOT_MODIFIED.into_response();
    }
    ([(header::ETAG, tag.as_str()), (header::CONTENT_TYPE, "application/json")], body).into_response()
}

async fn node(Visit(viewer, snapshot): Visit, Path(name): Path<String>) -> Result<Json<Value>, Problem> {
    view::pods_on(&snapshot, &viewer.rights, &name)
        .map(Json)
        .ok_or(Problem(StatusCode::NOT_FOUND, "you can see no such GPU node".into()))
}

async fn history(Visit(viewer, _): Visit, Path(name): Path<String>) -> Result<Json<Report>, Problem> {
    if !sublet_api::is_subdomain(&name) || !viewer.rights.tenants.has(&name) {
        return Err(Problem(StatusCode::NOT_FOUND, "you can see no such tenant".into()));
    }
    let until = day_of(Timestamp::now());
    let since = until.saturating_sub(Span::new().days(DAYS_OF_HISTORY - 1));
    let query = Query { since, until, by: vec![Dimension::Day], rolled_up: Default::default() };
    let report = usage_records::report(&viewer.client, Some(&[name]), &query).await;
    report.map(Json).map_err(|error| Problem(StatusCode::BAD_GATEWAY, format!("{error:#}")))
}

/// A form on another site cannot send JSON's content type, and a script there is not allowed to.
async fn run(
    Visit(viewer, _): Visit,
    Path(namespace): Path<String>,
    submission: Result<Json<Submission>, JsonRejection>,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let Json(submission) = submission.map_err(|wrong| Problem(wrong.status(), wrong.body_text()))?;
    let objects = prepare(Some(&viewer.client), &namespace, &submission).await;
    let objects = objects.map_err(|error| Problem(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")))?;
    let job = submit(&viewer.client, &objects).await?.job;
    Ok((StatusCode::CREATED, Json(json!({"namespace": namespace, "name": job["metadata"]["name"]}))))
}
