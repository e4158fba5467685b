use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use sublet_api::names;

use crate::refusal_code;

/// A warning Event, in its subject's namespace. Its name follows from what it says, so that it is told only once.
#[derive(Clone)]
pub struct WarningEvent {
    pub name: String,
    pub subject: ObjectReference,
    pub reason: String,
    pub message: String,
}

impl WarningEvent {
    pub async fn make(self, client: Client) -> kube::Result<()> {
        self.make_annotated(client, BTreeMap::new()).await
    }

    pub async fn make_annotated(self, client: Client, annotations: BTreeMap<String, String>) -> kube::Result<()> {
        let (Self { name, subject, reason, message }, now) = (self, Some(Time(Timestamp::now())));
        let api = Api::<Event>::namespaced(client, subject.namespace.as_deref().unwrap_or_default());
        let event = Event {
            metadata: ObjectMeta {
                name: Some(name.to_lowercase()),
                annotations: Some(annotations),
                ..Default::default()
            },
            involved_object: subject,
            type_: Some("Warning".into()),
            reason: Some(reason),
            message: Some(sublet_api::clip(&message).into()),
            source: Some(EventSource { component: Some(names::EVENT_SOURCE.into()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Default::default()
        };
        match api.create(&PostParams::default(), &event).await {
            Err(error) if refusal_code(&error) != Some(409) => Err(error),
            _ => Ok(()),
        }
    }
}
