//! rebootd's shipped unit on container hosts, against real servers. `examples/demo.rs` is the whole rollout.

mod ceph;
mod cluster_gates;
mod cordon;
mod drain;
mod etcd;
mod flatcar;
mod fleet_lock;
mod hooks;
mod kubeconfig;
mod local_gates;
mod locksmith;
mod locksmithctl;
mod marks;
mod operating;
mod packages;
mod quorum;
mod reboot_call;
mod recovery;
mod semaphore;
mod service;
mod setups;
mod triggers;
mod verifying;
mod volumes;
