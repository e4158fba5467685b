//! The AdmissionReview, with its objects left raw.

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub(crate) struct Review {
    pub(crate) request: Request,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Request {
    pub(crate) uid: String,
    pub(crate) namespace: String,
    pub(crate) user_info: User,
    pub(crate) dry_run: bool,
    pub(crate) object: Value,
    pub(crate) old_object: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct User {
    pub(crate) username: String,
}

#[derive(Default)]
pub(crate) struct Answer {
    pub(crate) refusal: Option<String>,
    pub(crate) patch: Vec<Value>,
    pub(crate) warnings: Vec<String>,
}

impl Answer {
    pub(crate) fn to(self, request: &Request) -> Value {
        let mut response = json!({"uid": request.uid, "allowed": self.refusal.is_none(), "warnings": self.warnings});
        if let Some(message) = self.refusal {
            response["status"] = json!({"code": 403, "reason": "Forbidden", "message": message});
        }
        if !self.patch.is_empty() {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(ByteString(Value::from(self.patch).to_string().into_bytes()));
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
