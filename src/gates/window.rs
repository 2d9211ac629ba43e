//! Closed outside the maintenance windows.

use std::time::Duration;

use jiff::Timestamp;

use super::Verdict;
use crate::policy::gates::Checkpoint;
use crate::policy::schedule::Schedule;

pub fn read(schedule: &Schedule, checkpoint: Checkpoint) -> Verdict {
    // The margin is there for the drain to use.
    let margin = if checkpoint == Checkpoint::LastCheck { Duration::ZERO } else { schedule.margin };
    Ok(schedule.allows(Timestamp::now(), margin)?)
}
