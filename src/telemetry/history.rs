//! Stores the reboot history and undelivered webhooks. A failure here never blocks or fails a
//! reboot.

use std::collections::VecDeque;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::policy::history::{AttemptOutcome, Entry, History};
use crate::policy::phase::Phase;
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

/// The form on disk. Maintenances stand apart, as an older rebootd that an OS rollback brings back
/// could not read a history that has their outcome or phase.
#[derive(Default, Serialize, Deserialize)]
pub struct Stored {
    #[serde(flatten)]
    reboots: HistoryStore,
    /// Each with its place among all entries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    maintenances: Vec<(usize, Entry)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    maintained: Option<u64>,
}

impl Stored {
    fn split(mut reboots: HistoryStore) -> Self {
        let history = &mut reboots.history;
        let is_maintenance = |(_, entry): &(usize, Entry)| {
            entry.outcome == AttemptOutcome::Maintained
                || entry.seconds.contains_key(&Phase::Maintenance)
        };
        let (maintenances, others): (Vec<_>, Vec<_>) = history
            .entries
            .drain(..)
            .enumerate()
            .partition(is_maintenance);
        history
            .entries
            .extend(others.into_iter().map(|(_, entry)| entry));
        Self {
            maintained: history.totals.remove(&AttemptOutcome::Maintained),
            maintenances,
            reboots,
        }
    }

    fn join(mut self) -> HistoryStore {
        let History {
            entries, totals, ..
        } = &mut self.reboots.history;
        for (place, entry) in self.maintenances {
            entries.insert(place.min(entries.len()), entry);
        }
        totals.extend(
            self.maintained
                .map(|count| (AttemptOutcome::Maintained, count)),
        );
        self.reboots
    }
}

impl HistoryStore {
    pub fn read() -> io::Result<Self> {
        let stored: Option<Stored> = versioned::read(Path::new(FILE))?;
        Ok(stored.unwrap_or_default().join())
    }

    pub fn save(&self) -> io::Result<()> {
        let stored = Stored::split(self.clone());
        let write = || files::replace(Path::new(FILE), &versioned::encode(&stored)?);
        write().map_err(|error| io::Error::other(format!("cannot write {FILE}: {error}")))
    }

    pub fn post(&mut self, pending: PendingWebhook) {
        self.undelivered.push_back(pending);
        self.undelivered
            .drain(..self.undelivered.len().saturating_sub(MAX_UNDELIVERED));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maintenances_are_stored_where_an_older_release_does_not_look() {
        let entry = |outcome, phase| Entry {
            outcome,
            seconds: [(phase, 1.5)].into(),
            ..Entry::default()
        };
        let mut store = HistoryStore::default();
        store.history.totals = [(AttemptOutcome::Maintained, 3)].into();
        store.history.entries.extend([
            entry(AttemptOutcome::Maintained, Phase::Maintenance),
            entry(AttemptOutcome::Rebooted, Phase::Rebooting),
            entry(AttemptOutcome::Failed, Phase::Maintenance),
        ]);
        let bytes = versioned::encode(&Stored::split(store.clone())).unwrap();
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
        assert!(!json["history"].to_string().contains("maint"), "{json}");
        assert_eq!(json["history"]["entries"][0]["outcome"], "rebooted");
        assert_eq!(versioned::decode::<Stored>(&bytes).unwrap().join(), store);
    }
}
