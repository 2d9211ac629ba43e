//! Restores the lock's store from a backup in the middle of reboots, by the steps of
//! `docs/lock.md`. With the lock in Kubernetes, the Nodes and pods go back too.

use std::collections::BTreeSet;
use std::path::Path;

use lab::{Host, eventually};

use crate::recorder::{Fact, Store};
use crate::site::Site;
use crate::workload::shell;

impl Site {
    pub fn restore(&self, backup: &Path) {
        let set_links = |is_up| {
            self.hosts
                .iter()
                .for_each(|host| host.machine.set_link(is_up));
        };
        set_links(false);
        // This stands for the loss of the store, after which no host can commit.
        self.pause_all();
        self.recorder.begin_recovery();
        self.replace_data(backup);
        self.order(&["pause", "--all", "--name=soak"]);
        set_links(true);

        eventually("no reboot is under way", || {
            self.hosts
                .iter()
                .all(|host| self.see_out_of_its_reboot(host))
        });
        self.recorder.catch_up(&self.etcd);
        eventually("the slots of finished reboots are free", || {
            let holders = self.recorder.holders();
            for name in &holders {
                self.rebootd(&["unlock", name, "--force"]);
            }
            holders.is_empty()
        });
        // A host that starts no other run would keep a cordon that has come back with its Node.
        for host in &self.hosts {
            let mut refusals = BTreeSet::new();
            eventually("no cordon of that time is left", || {
                let Some(node) = self.node(host) else {
                    return false;
                };
                let is_clean = node["metadata"]["annotations"]["rebootd/claim"].is_null();
                if !is_clean {
                    let cluster = self.cluster.read().unwrap();
                    let unlock = cluster.rebootd(&["unlock", &host.name, "--force"]);
                    if !unlock.succeeded() && refusals.insert(unlock.stderr.clone()) {
                        eprint!("{}", unlock.stderr);
                    }
                }
                is_clean
            });
        }
        self.recorder.catch_up(&self.etcd);
        self.recorder.end_recovery();
        self.resume_all();
        self.order(&["resume"]);
    }

    fn replace_data(&self, backup: &Path) {
        let mut etcd = self.etcd.write().unwrap();
        match self.store {
            Store::Etcd => etcd.restore(Some(backup)),
            Store::Kubernetes => self.cluster.write().unwrap().restore(&mut etcd, backup),
        }
        self.recorder.follow_from_now(&etcd, Fact::Restored);
    }

    /// Returns whether the host is between two reboots.
    fn see_out_of_its_reboot(&self, host: &Host) -> bool {
        let standing = host.standing().unwrap_or_default();
        self.restart_controllers_if_stuck(&host.name, &standing);
        if standing.contains("a reboot may be under way") {
            let name = host.name.clone();
            self.recorder.note(Fact::Cancel { host: name });
            shell(host, "rebootd cancel --force");
        }
        ["idle", "pending", "queued"]
            .iter()
            .any(|phase| standing.starts_with(phase))
    }
}
