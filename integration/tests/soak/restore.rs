//! Restores the lock's store from a backup in the middle of reboots, by the steps of
//! `docs/lock.md`. With the lock in Kubernetes, the Nodes and pods go back too.

use std::path::Path;

use lab::{Host, eventually};

use crate::recorder::{Fact, Store};
use crate::site::Site;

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
            self.hosts.iter().all(is_between_reboots)
        });
        self.recorder.catch_up(&self.etcd);
        eventually("the slots of finished reboots are free", || {
            let holders = self.recorder.holders();
            for name in &holders {
                self.rebootd(&["unlock", name, "--force"]);
            }
            holders.is_empty()
        });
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
}

fn is_between_reboots(host: &Host) -> bool {
    let is_waiting = |it: String| {
        ["idle", "pending", "queued"]
            .iter()
            .any(|phase| it.starts_with(phase))
    };
    host.standing().is_some_and(is_waiting)
}
