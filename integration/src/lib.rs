//! Real etcd, Kubernetes and systemd hosts to run rebootd on.
//!
//! A [`Lab`] is one network and one scratch folder. Labs run side by side inside the namespaces
//! that `scripts/sandbox.sh` makes. Any failure is a panic that says what was awaited.

mod container;
mod etcd;
mod host;
mod kubernetes;
mod lab;
mod pki;
mod process;
mod proxy;
mod wait;
mod witness;
pub mod workloads;

pub use self::container::Container;
pub use self::etcd::{Etcd, Security};
pub use self::host::Host;
pub use self::kubernetes::Kubernetes;
pub use self::lab::Lab;
pub use self::process::Ran;
pub use self::proxy::LossyProxy;
pub use self::wait::{eventually, stays};
pub use self::witness::Witness;
