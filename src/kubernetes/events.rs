//! Writes the Events and annotations that `kubectl describe node` shows for a reboot.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use serde_json::json;

use super::api::request;
use super::convert::FIELD_MANAGER;
use super::{Error, NodeApi};
use crate::sys::text::printable;

/// The API's own limit is 1 kB.
const MAX_MESSAGE_LENGTH: usize = 1000;

pub struct NodeEvent<'a> {
    pub is_warning: bool,
    pub reason: String,
    pub message: &'a str,
    pub time: Timestamp,
}

impl NodeApi {
    pub async fn annotate(&self, key: &str, value: &str) -> Result<(), Error> {
        request(self.merge(json!({"metadata": {"annotations": {key: value}}})))
            .await
            .map(drop)
    }

    pub async fn post_event(&self, event: &NodeEvent<'_>) -> Result<(), Error> {
        let node = Some(self.name.to_string());
        let message = printable(event.message);
        // The name is deterministic, so that a retry does not create a second Event.
        let name = format!(
            "{}.{:x}.{}",
            self.name,
            event.time.as_nanosecond(),
            event.reason.to_lowercase()
        );
        let event = core::Event {
            metadata: ObjectMeta {
                name: Some(name),
                ..ObjectMeta::default()
            },
            // Use the Node's name as its UID, as the kubelet's Events do, because kubectl looks for
            // that.
            involved_object: core::ObjectReference {
                kind: Some("Node".to_owned()),
                name: node.clone(),
                uid: node.clone(),
                ..core::ObjectReference::default()
            },
            type_: Some(
                if event.is_warning {
                    "Warning"
                } else {
                    "Normal"
                }
                .to_owned(),
            ),
            reason: Some(event.reason.clone()),
            message: Some(message[..message.floor_char_boundary(MAX_MESSAGE_LENGTH)].to_owned()),
            source: Some(core::EventSource {
                component: Some(FIELD_MANAGER.to_owned()),
                host: node,
            }),
            first_timestamp: Some(Time(event.time)),
            last_timestamp: Some(Time(event.time)),
            count: Some(1),
            ..core::Event::default()
        };
        match request(
            self.within("default")
                .create(&PostParams::default(), &event),
        )
        .await
        {
            Err(error) if error.has_code(409) => Ok(()),
            other => other.map(drop),
        }
    }
}
