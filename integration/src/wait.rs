//! Waiting for a condition. The deadline only ends a test that has failed: no test measures speed.

use std::thread::sleep;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(150);

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(PATIENCE, what, holds);
}

#[track_caller]
pub fn within(patience: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < patience, "gave up waiting until {what}");
        sleep(PAUSE);
    }
}

/// Gives something that must not happen a few seconds to happen.
#[track_caller]
pub fn stays(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(4) {
        assert!(holds(), "it did not stay true that {what}");
        sleep(PAUSE);
    }
}
