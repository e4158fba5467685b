use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use sublet_jobs::Failure;

/// Sent as `{"error": TEXT}`.
pub(crate) struct Problem(pub(crate) StatusCode, pub(crate) String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

impl From<Failure> for Problem {
    fn from(Failure { code, message }: Failure) -> Self {
        Self(code.and_then(|code| StatusCode::from_u16(code).ok()).unwrap_or(StatusCode::BAD_GATEWAY), message)
    }
}

impl From<kube::Error> for Problem {
    fn from(error: kube::Error) -> Self {
        Failure::from(error).into()
    }
}
