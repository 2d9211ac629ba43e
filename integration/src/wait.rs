//! Waiting for a condition. The deadline only ends a test that has failed: no test measures speed.

use std::cell::Cell;
use std::thread::sleep;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(150);

thread_local! {
    static TIMEOUT: Cell<Duration> = const { Cell::new(Duration::from_mins(2)) };
}

/// For the rest of this test, as an emulated machine is slow.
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
        // Asking takes from the machine that is being waited for.
        sleep(PAUSE.max(start.elapsed() / 50));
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
