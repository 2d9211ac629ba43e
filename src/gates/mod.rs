//! The conditions for a reboot. Each gate is open, or closed with a reason, and one that cannot be read is closed.

pub mod alerts;
pub mod ceph;
mod custom;
mod engine;
mod gate_set;
mod inhibitors;
mod nodes;
pub mod noupdate;
pub mod partition;
mod paused;
mod pods;
pub mod quorum;
mod window;
pub mod workloads;

use std::fmt::Display;

pub use self::gate_set::GateSet;

/// Why a gate is closed. Any error is a reason.
pub struct Closed(pub String);

impl<E: Display> From<E> for Closed {
    fn from(reason: E) -> Self {
        Self(reason.to_string())
    }
}

type Verdict = Result<(), Closed>;

fn closed_by(reasons: impl Iterator<Item = String>) -> Verdict {
    crate::policy::first_of(reasons).map_or(Ok(()), |reason| Err(Closed(reason)))
}
