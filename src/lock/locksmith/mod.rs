//! locksmith's semaphore on etcd v2.

mod backend;
mod client;
mod pauses;
mod semaphore;

pub use self::backend::LocksmithBackend;
pub use self::semaphore::Locksmith;
