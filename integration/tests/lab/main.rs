//! rebootd's shipped unit on container hosts, against real servers. `examples/demo.rs` is the whole rollout.

mod cordon;
mod drain;
mod etcd;
mod kubeconfig;
mod reboot_call;
mod recovery;
mod semaphore;
mod service;
mod setups;
mod triggers;
mod verifying;
mod volumes;
