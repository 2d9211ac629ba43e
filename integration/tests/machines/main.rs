//! Tests boots and shutdowns with a real boot loader, kernel, kubelet, containerd and storage servers.
//! `make test-all` runs these tests, and `make test` one of them.

mod boot_loader;
mod cycle;
mod helm;
mod kinds;
mod rbd;
mod restore;
mod site;
mod sysext;
mod units;
