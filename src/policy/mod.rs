//! Every decision rebootd makes, with no I/O, clock or randomness.
//!
//! [`lifecycle`] names the task to run and sees only its verdict. The other modules each
//! decide one task's next move from a fresh view of the world, so any of them can be
//! killed and started again. The daemon and the simulator drive the same code.

pub mod availability;
pub mod cordon;
pub mod drain;
pub mod gates;
pub mod health;
pub mod history;
pub mod hooks;
pub mod ids;
pub mod lifecycle;
pub mod lock;
pub mod node;
pub mod notes;
pub mod pacing;
pub mod phase;
pub mod schedule;
pub mod selector;
pub mod time;
pub mod triggers;
pub mod volumes;

const MAX_REASON_LENGTH: usize = 1000;

/// For a reason that may quote a server, so that it fits the status, the journal and the history.
fn shortened(reason: &str) -> String {
    reason.chars().take(MAX_REASON_LENGTH).collect()
}

/// The first of several things waited for, and how many more there are.
pub fn first_of(mut reasons: impl Iterator<Item = String>) -> Option<String> {
    let first = reasons.next()?;
    Some(match reasons.count() {
        0 => first,
        more => format!("{first} (and {more} more)"),
    })
}
