//! Network storage on this host: finding it, and releasing it.
//!
//! Finding reads only /proc and /sys, which never wait for a server. Anything that may wait is an
//! [`Action`], which runs in a child process that can be abandoned.

mod action;
mod devices;
mod evidence;
mod ioctl;
mod mount_watch;
mod mountinfo;
mod plan;
mod processes;
pub mod shutdown;
mod survey;
mod teardown;
mod users;
mod volumes;

pub use self::action::{ACTION_COMMAND, perform_encoded};
pub use self::evidence::host_volumes;
pub use self::mount_watch::MountWatch;
pub use self::plan::plan;
pub use self::teardown::{Fate, Teardown, VolumeOutcome};

#[cfg(test)]
mod tests;
