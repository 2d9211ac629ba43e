//! Shutdown with a real kernel, kubelet, containerd and storage servers. `make test-all` runs the
//! ignored ones too.

mod cycle;
mod kinds;
mod rbd;
mod site;
mod units;
