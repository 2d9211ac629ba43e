//! Stores the reboot history and undelivered webhooks. A failure here never blocks or fails a
//! reboot.

use std::collections::VecDeque;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::policy::history::History;
use crate::sys::{files, versioned};
use crate::telemetry::webhook::WebhookPayload;

const FILE: &str = "/var/lib/rebootd/history.json";
const MAX_UNDELIVERED: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HistoryStore {
    pub history: History,
    /// Webhooks are stored until delivered, as the host may reboot before the receiver answers.
    pub undelivered: VecDeque<PendingWebhook>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingWebhook {
    /// The webhook's ID.
    pub to: String,
    #[serde(rename = "bulletin")]
    pub payload: WebhookPayload,
}

impl HistoryStore {
    pub fn read() -> io::Result<Self> {
        Ok(versioned::read(Path::new(FILE))?.unwrap_or_default())
    }

    pub fn save(&self) -> io::Result<()> {
        let write = || files::replace(Path::new(FILE), &versioned::encode(self)?);
        write().map_err(|error| io::Error::other(format!("cannot write {FILE}: {error}")))
    }

    pub fn post(&mut self, pending: PendingWebhook) {
        self.undelivered.push_back(pending);
        self.undelivered
            .drain(..self.undelivered.len().saturating_sub(MAX_UNDELIVERED));
    }
}
