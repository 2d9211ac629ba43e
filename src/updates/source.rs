//! What a source of reboots is.

use async_trait::async_trait;

use crate::config::Config;
use crate::policy::triggers::TriggerEvent;

/// Something that asks for reboots: an updater, or a simpler trigger.
#[async_trait(?Send)]
pub trait UpdateSource {
    /// Reports its state now, and after each change.
    ///
    /// A source that its settings turn off reports that it is cleared, so that it leaves no stored
    /// trigger.
    async fn watch(&self, config: &Config, observer: &dyn Observer);

    /// Reports its state once more before the drain and the reboot, if it can clear with no event.
    async fn reread(&self, _config: &Config, _observer: &dyn Observer) {}

    /// What it has staged for the next boot.
    async fn staged(&self) -> anyhow::Result<Staged> {
        Ok(Staged::Unknown)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Staged {
    /// It is no updater, or it is not running.
    Unknown,
    Nothing,
    Version(String),
}

/// Where a source reports to.
pub trait Observer {
    fn report(&self, event: TriggerEvent);

    /// The source cannot be read for now, and will try again.
    fn warn(&self, message: String);
}
