//! Random delays, which keep the hosts of a fleet from acting in step.

use std::ops::Range;
use std::time::Duration;

pub fn delay(range: Range<Duration>) -> Duration {
    range.start
        + range
            .end
            .saturating_sub(range.start)
            .mul_f64(fastrand::f64())
}
