//! Receiving an AdmissionReview, and answering it.

use std::time::Duration;

use axum::body::{HttpBody, to_bytes};
use axum::extract::{FromRequest, Request};
use http::StatusCode;
use k8s_openapi::ByteString;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// An update holds two objects, each of up to the API server's 3 MiB.
const LARGEST_BODY: usize = 7 << 20;
/// Nearly every review is smaller than this, and never waits for room.
const SMALL_BODY: usize = 64 << 10;
/// By then the API server has given up.
const TIMEOUT: Duration = Duration::from_secs(15);

/// In bytes. Large reviews take turns, since each takes many times its size once it is parsed.
static ROOM: Semaphore = Semaphore::const_new(LARGEST_BODY);

/// A review, which keeps its room until it is dropped.
pub struct Received<T> {
    pub review: T,
    _room: Option<SemaphorePermit<'static>>,
}

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Received<T> {
    type Rejection = (StatusCode, String);

    async fn from_request(request: Request, _: &S) -> Result<Self, Self::Rejection> {
        let size = request.body().size_hint().upper().unwrap_or(LARGEST_BODY as u64);
        if size > LARGEST_BODY as u64 {
            return Err((StatusCode::PAYLOAD_TOO_LARGE, "a review can have 7 MiB".into()));
        }
        let receive = async {
            let room = if size > SMALL_BODY as u64 { ROOM.acquire_many(size as u32).await.ok() } else { None };
            let review = serde_json::from_slice(&to_bytes(request.into_body(), LARGEST_BODY).await?)?;
            anyhow::Ok(Self { review, _room: room })
        };
        let late = |_| (StatusCode::REQUEST_TIMEOUT, "the review could not be read in time".into());
        timeout(TIMEOUT, receive).await.map_err(late)?.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
    }
}

#[derive(Default)]
pub struct Answer {
    pub refusal: Option<String>,
    pub patch: Vec<Value>,
    pub warnings: Vec<String>,
}

impl Answer {
    pub fn refuse(message: String) -> Self {
        Self { refusal: Some(message), ..Self::default() }
    }

    pub fn warn(message: &str) -> Self {
        Self { warnings: vec![message.into()], ..Self::default() }
    }

    /// The review to send back for the request of this UID.
    pub fn to(self, uid: &str) -> Value {
        let mut response = json!({"uid": uid, "allowed": self.refusal.is_none(), "warnings": self.warnings});
        if let Some(message) = self.refusal {
            response["status"] = json!({"code": 403, "reason": "Forbidden", "message": message});
        }
        if !self.patch.is_empty() {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(ByteString(Value::from(self.patch).to_string().into_bytes()));
        }
        let mut review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"});
        review["response"] = response;
        review
    }
}
