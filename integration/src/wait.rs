//! Waits for conditions. The timeout exists only to end a failed test, and no test measures speed.

use std::cell::Cell;
use std::thread::sleep;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(150);

thread_local! {
    static TIMEOUT: Cell<Duration> = const { Cell::new(Duration::from_mins(2)) };
}

/// Sets the timeout of [`eventually`] for the rest of this test. Tests on an emulated machine need
/// a longer timeout, because such a machine is slow.
pub fn set_patience(patience: Duration) {
    TIMEOUT.set(patience);
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < TIMEOUT.get(),
            "gave up waiting until {what}"
        );
        // The interval grows, because polling takes CPU time from the machine being waited for.
        sleep(PAUSE.max(start.elapsed() / 50));
    }
}

/// Asserts that a condition stays true for a few seconds, which gives an unwanted event time to
/// happen.
#[track_caller]
pub fn stays(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(4) {
        assert!(holds(), "it did not stay true that {what}");
        sleep(PAUSE);
    }
}
