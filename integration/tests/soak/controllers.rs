//! Restarts Kubernetes's controllers when they have left a workload short for minutes.
//!
//! That can follow a restart of the API server, and a host rightly waits for as long as it lasts. A restart of the
//! controllers cures nothing that rebootd has done, such as a cordon that it has left, so the soak still fails on that.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::recorder::Fact;
use crate::site::Site;

/// After an outage of the API, a controller may wait a minute before it watches again.
const PATIENCE: Duration = Duration::from_mins(2);
/// What a host says while only the controllers can let it go on.
const WAITS: [&str; 4] = [
    "disruption budget",
    "replicas ready",
    "a ready replacement",
    "kube-controller-manager",
];
const LISTINGS: [&str; 3] = [
    "get nodes -o custom-columns=NAME:.metadata.name,CORDON:.spec.unschedulable,TAINTS:.spec.taints[*].key",
    "get pods,replicasets,poddisruptionbudgets -o wide",
    "get events --field-selector=reason=FailedScheduling",
];

/// Since when each host has been waiting for the controllers.
pub type ControllerWaits = BTreeMap<String, Instant>;

impl Site {
    pub fn restart_controllers_if_stuck(&self, host: &str, standing: &str) {
        let mut waits = self.controller_waits.lock().unwrap();
        if !WAITS.iter().any(|wait| standing.contains(wait)) {
            waits.remove(host);
            return;
        }
        let since = waits.entry(host.to_owned()).or_insert_with(Instant::now);
        if since.elapsed() < PATIENCE {
            return;
        }
        waits.clear();
        let mut cluster = self.cluster.write().unwrap();
        eprintln!("restarting the controllers, as {host} still says: {standing}");
        for listing in LISTINGS {
            let arguments: Vec<_> = listing.split(' ').collect();
            eprint!("{}", cluster.kubectl(&arguments).stdout);
        }
        cluster.restart_controllers();
        self.recorder.note(Fact::ControllersRestarted);
    }
}
