//! The locks: rebootd's own on etcd v3, locksmith's on etcd v2, both of those together, and a
//! FleetLock server's.
//!
//! The daemon reaches each through [`run`] and the [`backend::LockBackend`] trait. Operators'
//! commands go through [`Operator`]. The decisions are in `crate::policy::lock`.

mod backend;
mod both;
mod credentials;
mod error;
mod etcd;
mod fleet_lock;
mod locksmith;
mod memory;
mod operator;
mod routing;
pub mod split;
mod store;

pub use self::backend::{Observer, Session};
pub use self::error::{Cause, Error};
pub use self::etcd::{Etcd, Membership, claim, named_holders, publish_progress};
pub use self::fleet_lock::FleetLock;
pub use self::memory::LockMemory;
pub use self::operator::{Operator, Overview};
pub use self::routing::run;
