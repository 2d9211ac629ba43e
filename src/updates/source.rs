//! The trait that every source of reboots implements, and the observer that it reports to.

use async_trait::async_trait;

use crate::config::Config;
use crate::policy::triggers::TriggerEvent;

/// Something that asks for reboots: an updater, or a simpler trigger.
#[async_trait(?Send)]
pub trait UpdateSource {
    /// Reports the source's state at once, and again after each change.
    ///
    /// A source that its settings turn off reports that it is cleared, so that it leaves no stored
    /// trigger.
    async fn watch(&self, config: &Config, observer: &dyn Observer);

    /// Reports the source's state again before the drain and before the reboot. This is needed only
    /// if the source can clear without an event.
    async fn reread(&self, _config: &Config, _observer: &dyn Observer) {}

    /// Returns what the source has staged for the next boot.
    async fn staged(&self) -> anyhow::Result<Staged> {
        Ok(Staged::Unknown)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Staged {
    /// The source is not an updater, or the updater is not running.
    Unknown,
    Nothing,
    Version(String),
}

/// Receives a source's reports.
pub trait Observer {
    fn report(&self, event: TriggerEvent);

    /// The source cannot be read for now, and will try again.
    fn warn(&self, message: String);
}
