//! What goes wrong. Each fault is mended before the next, but for the administrator's cordon.

use std::thread::sleep;
use std::time::Duration;

use lab::{Host, Machine};
use serde_json::{Value, json};

use crate::recorder::Fact;
use crate::site::Site;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    PowerCut,
    FrozenDaemon,
    Partition,
    FullDisk,
    Reload,
    EtcdRestart,
    FrozenEtcd,
    EtcdOutage,
    Compaction,
    ApiRestart,
    Pause,
    SetMax,
    Cordon,
    Cancel,
    Unlock,
    BrokenKubelet,
    Request,
    CancelFromAfar,
    RestoredRequests,
}

use Fault::*;

const WEIGHTS: [(Fault, usize); 20] = [
    (Kill, 16),
    (PowerCut, 4),
    (FrozenDaemon, 4),
    (Partition, 4),
    (FullDisk, 4),
    (Reload, 2),
    (EtcdRestart, 3),
    (FrozenEtcd, 2),
    (EtcdOutage, 1),
    (Compaction, 2),
    (ApiRestart, 1),
    (Pause, 2),
    (SetMax, 2),
    (Cordon, 4),
    (Cancel, 3),
    (Unlock, 2),
    (BrokenKubelet, 3),
    (Request, 8),
    (CancelFromAfar, 3),
    (RestoredRequests, 4),
];

pub struct Mischief<'a> {
    site: &'a Site,
    rng: fastrand::Rng,
    cordoned: Option<&'a Host>,
    /// The name and the value of each inbox, as they were at the last restore.
    backup: Vec<(String, String)>,
}

impl<'a> Mischief<'a> {
    pub fn new(site: &'a Site, seed: u64) -> Self {
        Self {
            site,
            rng: fastrand::Rng::with_seed(seed),
            cordoned: None,
            backup: Vec::new(),
        }
    }

    pub fn strike(&mut self) {
        let faults: Vec<_> = WEIGHTS
            .iter()
            .flat_map(|(fault, weight)| vec![*fault; *weight])
            .collect();
        let site = self.site;
        let fault = self.rng.choice(faults).unwrap();
        let host = self.rng.choice(&site.hosts).unwrap();
        let member = self.rng.usize(..3);
        let a_while = Duration::from_millis(self.rng.u64(200..3000));
        site.recorder.note(Fact::Fault(format!(
            "{fault:?} of {} or member {member} for {a_while:?}",
            host.name
        )));
        let signal = |name: &str| {
            drop(host.machine.enter(&[
                "systemctl",
                "kill",
                "--kill-whom=main",
                "--signal",
                name,
                "rebootd",
            ]));
        };
        let during = |set: &dyn Fn(bool)| {
            set(true);
            sleep(a_while);
            set(false);
        };
        let mut etcd = site.etcd.lock().unwrap();
        let order = |words: &[&str]| site.order(words);
        match fault {
            Kill => signal("KILL"),
            Reload => signal("HUP"),
            FrozenDaemon => during(&|on| signal(if on { "STOP" } else { "CONT" })),
            PowerCut => during(&|on| {
                if on {
                    host.machine.cut_power();
                } else {
                    host.machine.power_on();
                }
            }),
            Partition => during(&|on| host.machine.set_link(!on)),
            FullDisk => during(&|on| host.fill_state_disk(&site.lab, on)),
            EtcdRestart => etcd.restart(member),
            FrozenEtcd => during(&|on| {
                if on {
                    etcd.freeze(member);
                } else {
                    etcd.thaw(member);
                }
            }),
            EtcdOutage => (0..3).for_each(|member| etcd.restart(member)),
            Compaction => drop(etcd.ctl(&[
                "compact",
                &site.recorder.revision.lock().unwrap().to_string(),
            ])),
            ApiRestart => site.cluster.write().unwrap().restart_api(),
            Pause => during(&|on| order(&[if on { "pause" } else { "resume" }])),
            SetMax => during(&|on| order(&["set-max", if on { "1" } else { "default" }])),
            Cordon if self.lift_cordon() => {
                self.cordoned = self.set_cordon(host, true).then_some(host);
            }
            Cordon => {}
            // Both are refused once the host has committed.
            Cancel => {
                site.recorder.note(Fact::Cancel {
                    host: host.name.clone(),
                });
                host.machine
                    .enter(&["sh", "-c", "rebootd cancel && rm -f /run/reboot-required"]);
            }
            Request => site.request_reboot(host),
            CancelFromAfar => {
                site.recorder.note(Fact::Cancel {
                    host: host.name.clone(),
                });
                site.lab
                    .workstation(&site.workstation, &["cancel", "--host", &host.name]);
                // A cancel leaves the sentinel, which would keep the host from being triggered
                // again.
                host.machine.enter(&[
                    "sh",
                    "-c",
                    "rebootd status | grep -q 'Phase   idle' && rm -f /run/reboot-required",
                ]);
            }
            RestoredRequests => {
                let now = site.save_inboxes(&etcd);
                site.restore_inboxes(&etcd, &std::mem::replace(&mut self.backup, now));
            }
            Unlock => drop(
                site.lab
                    .workstation(&site.workstation, &["unlock", &host.name]),
            ),
            BrokenKubelet => during(&|on| {
                if on {
                    break_kubelet(host);
                } else {
                    repair_kubelet(host);
                }
            }),
        }
        sleep(a_while / 2);
    }

    /// Whether none is left. The administrator waits until rebootd has left the Node.
    pub fn lift_cordon(&mut self) -> bool {
        self.cordoned = self.cordoned.filter(|host| !self.set_cordon(host, false));
        self.cordoned.is_none()
    }

    fn set_cordon(&self, host: &Host, wanted: bool) -> bool {
        let cluster = self.site.cluster.read().unwrap();
        let path = format!("/api/v1/nodes/{}", host.name);
        let Some(node) = cluster.request("GET", &path, &Value::Null) else {
            return false;
        };
        if !wanted {
            self.site
                .recorder
                .note(Fact::Cordon(node["spec"]["unschedulable"] == true));
        }
        let patch = json!({"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"unschedulable": wanted.then_some(true)}});
        node["metadata"]["annotations"]["rebootd/claim"].is_null()
            && cluster.request("PATCH", &path, &patch).is_some()
    }
}

/// Through any reboot, too.
fn break_kubelet(host: &Host) {
    host.write("/etc/broken", "");
    host.machine
        .enter(&["systemctl", "stop", "--no-block", "kubelet"]);
}

fn repair_kubelet(host: &Host) {
    std::fs::remove_file(host.path("/etc/broken")).unwrap();
    let start = [
        "sh",
        "-c",
        "systemctl start kubelet && systemctl is-active kubelet",
    ];
    lab::eventually("the kubelet runs", || {
        host.machine
            .enter(&start)
            .is_some_and(|ran| ran.succeeded())
    });
}
