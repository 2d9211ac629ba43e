//! Closed while update_engine is applying an update.
//!
//! It creates `/run/reboot-required` before it has finished. And after a `ResetStatus`, it may be
//! overwriting the very partition that would boot next.

use super::{Closed, Verdict};
use crate::host::update_engine::{self, UNIT, Update};

pub async fn read() -> Verdict {
    match update_engine::update().await? {
        Some(Update::InProgress(status)) => Err(Closed(format!("update_engine is applying an update ({status})"))),
        None if update_engine::is_starting().await? => Err(Closed(format!("{UNIT} is starting"))),
        _ => Ok(()),
    }
}
