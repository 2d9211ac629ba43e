//! Real etcd, Kubernetes and systemd hosts to run rebootd on.
//!
//! A [`Lab`] is one network and one scratch folder. Labs run side by side inside the namespaces
//! that `scripts/sandbox.sh` makes. Any failure is a panic that says what was awaited.

mod alertmanager;
mod ceph;
mod container;
mod etcd;
mod fleet_lock;
mod haproxy;
mod host;
mod http_proxy;
pub mod installer;
mod interceptor;
mod kubernetes;
mod lab;
pub mod locksmith;
mod machine;
mod manual;
pub mod members;
mod node;
pub mod packages;
mod pki;
mod process;
mod prometheus;
mod proxy;
pub mod relay;
pub mod servers;
mod shares;
pub mod stored;
pub mod uefi;
mod units;
mod updaters;
mod vm;
mod wait;
mod web;
mod witness;
pub mod workloads;

pub use self::alertmanager::Alertmanager;
pub use self::ceph::Ceph;
pub use self::container::Container;
pub use self::etcd::{Etcd, Security};
pub use self::fleet_lock::FleetLock;
pub use self::haproxy::{HaProxy, Requests, Traffic};
pub use self::host::{Host, journal_time};
pub use self::http_proxy::HttpProxy;
pub use self::interceptor::Interceptor;
pub use self::kubernetes::Kubernetes;
pub use self::lab::{Lab, built, shipped};
pub use self::machine::Machine;
pub use self::manual::{Workstation, code_blocks, section, shell_blocks, with_passwords};
pub use self::process::{Ran, copy_program, run, signal};
pub use self::prometheus::Prometheus;
pub use self::proxy::LossyProxy;
pub use self::shares::{Iscsi, Nfs};
pub use self::units::verify_units;
pub use self::vm::Vm;
pub use self::wait::{eventually, set_patience, stays};
pub use self::web::{Web, fetch, serve, serve_tls, serve_with_headers};
pub use self::witness::Witness;

/// The version that the update_engine stand-in stages.
pub const STAGED_VERSION: &str = "4000.0.0";
