//! Closed while a program holds a logind lock that blocks shutdown.

use super::{Verdict, closed_by};
use crate::config::Config;
use crate::host::logind::Logind;

pub async fn read(config: &Config) -> Verdict {
    if !config.gates.inhibitors {
        return Ok(());
    }
    let Some(logind) = Logind::connect().await? else { return Ok(()) };
    closed_by(logind.inhibitors().await?.into_iter())
}
