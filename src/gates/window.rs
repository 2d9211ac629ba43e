//! Closed outside the maintenance windows.

use std::time::Duration;

use jiff::Timestamp;

use super::Verdict;
use crate::policy::gates::Moment;
use crate::policy::schedule::Schedule;

pub fn read(schedule: &Schedule, moment: Moment) -> Verdict {
    // The margin is there for the drain to use.
    let margin = if moment == Moment::LastCheck { Duration::ZERO } else { schedule.margin };
    Ok(schedule.allows(Timestamp::now(), margin)?)
}
