//! The semaphore on etcd v3.

mod claims;
mod connection;
mod credentials;
mod keys;
mod members;
mod semaphore;
mod watch;

pub use self::connection::Etcd;
pub use self::members::Cluster;
pub use self::semaphore::Semaphore;
use crate::sys::versioned::Unreadable;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("etcd.endpoints is not set")]
    NoEndpoints,
    #[error("etcd.{key}: {}: {problem}", file.display())]
    Credentials { key: &'static str, file: std::path::PathBuf, problem: String },
    #[error("etcd failed: {0}")]
    Request(String),
    #[error("the etcd key {key} {problem}, and is left as it is")]
    Record { key: String, problem: Unreadable },
    #[error("cannot encode an etcd record: {0}")]
    Encoding(#[from] serde_json::Error),
}
