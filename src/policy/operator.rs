//! Who asked for something, when and why.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::ids::RequestId;

/// A host's clock and an operator's may differ by this much without a wrong verdict.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_mins(5);

/// The operator's own machine says who it is, so it proves nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribution {
    pub by: String,
    pub reason: Option<String>,
    pub time: Timestamp,
}

/// An operator's order to take a host out of service, and keep it out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Maintenance {
    pub id: RequestId,
    #[serde(flatten)]
    pub attribution: Attribution,
}

impl Attribution {
    /// Whether the operator acted after `moment`, which is by a host's clock.
    pub fn is_well_after(&self, moment: Timestamp) -> bool {
        self.time.duration_since(moment) > CLOCK_MARGIN
    }
}

impl fmt::Display for Attribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "by {}", self.by)?;
        self.reason
            .iter()
            .try_for_each(|reason| write!(f, ": {reason}"))
    }
}

impl fmt::Display for Maintenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "maintenance since {:.0}, {}",
            self.attribution.time, self.attribution
        )
    }
}
