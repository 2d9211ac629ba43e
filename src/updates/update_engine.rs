//! Reports the updates that update_engine, Flatcar's updater, has staged.
//! `crate::host::update_engine` implements its protocol.

use async_trait::async_trait;

use super::source::{Observer, Staged, UpdateSource};
use crate::config::Config;
use crate::host::update_engine::{self, Update};

/// What the engine reports for a staged update after it has restarted.
pub const FORGOTTEN_VERSION: &str = "0.0.0";

pub struct UpdateEngine;

#[async_trait(?Send)]
impl UpdateSource for UpdateEngine {
    async fn watch(&self, _config: &Config, observer: &dyn Observer) {
        update_engine::watch(|event| observer.report(event)).await;
    }

    async fn reread(&self, _config: &Config, observer: &dyn Observer) {
        if let Some(event) = update_engine::ask().await {
            observer.report(event);
        }
    }

    async fn staged(&self) -> anyhow::Result<Staged> {
        Ok(match update_engine::update().await? {
            None => Staged::Unknown,
            Some(Update::None | Update::InProgress(_)) => Staged::Nothing,
            Some(Update::Staged(version)) => Staged::Version(version),
        })
    }
}
