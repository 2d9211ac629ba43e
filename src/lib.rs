//! rebootd reboots a fleet of Linux hosts a few at a time.
//!
//! The modules are listed in layers, and each imports only from the layers below it.
//! `docs/architecture.md` tells how they work together.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used))]

mod cli;

mod check;
mod install;
mod locksmithctl;

mod daemon;

mod gates;
mod shutdown;

mod this_host;

mod cluster;
mod host;
mod lock;
mod report;
mod storage;

mod config;

mod sys;

mod policy;

pub use cli::main;

// Inside the crate, so that the policy need not be public.
#[cfg(test)]
#[path = "../tests/formats/mod.rs"]
mod formats;
#[cfg(test)]
#[path = "../tests/search/mod.rs"]
mod search;
#[cfg(test)]
#[path = "../tests/simulator/mod.rs"]
mod simulator;

#[cfg(feature = "bench")]
#[path = "../benches/internal/mod.rs"]
pub mod bench;
#[cfg(any(test, feature = "fuzz"))]
#[path = "../tests/fuzz/mod.rs"]
pub mod fuzz;
#[cfg(any(test, feature = "fuzz"))]
#[path = "../tests/formats/samples.rs"]
mod samples;
