//! What goes wrong. Several threads inject faults at once, and each undoes its own, but for the
//! administrator's cordon.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, RwLock};
use std::thread::sleep;
use std::time::Duration;

use lab::{Host, Machine};
use serde_json::json;

use crate::operator::Inboxes;
use crate::recorder::Fact;
use crate::site::Site;
use crate::workload::shell;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    PowerCut,
    FrozenDaemon,
    Partition,
    FullDisk,
    Reload,
    BrokenKubelet,
    BadSettings,
    BarePod,
    EtcdRestart,
    FrozenEtcd,
    EtcdOutage,
    Compaction,
    ApiRestart,
    Pause,
    PauseAll,
    SetMax,
    Cordon,
    Cancel,
    Unlock,
    Request,
    Maintenance,
    CancelFromAfar,
    RestoredRequests,
    /// Takes a backup, or restores the one that was taken.
    BackupOrRestore,
}

use Fault::*;

const WEIGHTS: [(Fault, usize); 25] = [
    (Kill, 16),
    (PowerCut, 4),
    (FrozenDaemon, 4),
    (Partition, 4),
    (FullDisk, 4),
    (Reload, 2),
    (BrokenKubelet, 3),
    (BadSettings, 4),
    (BarePod, 4),
    (EtcdRestart, 3),
    (FrozenEtcd, 2),
    (EtcdOutage, 1),
    (Compaction, 2),
    (ApiRestart, 1),
    (Pause, 2),
    (PauseAll, 2),
    (SetMax, 2),
    (Cordon, 4),
    (Cancel, 3),
    (Unlock, 2),
    (Request, 8),
    (Maintenance, 4),
    (CancelFromAfar, 3),
    (RestoredRequests, 4),
    (BackupOrRestore, 1),
];

#[derive(Clone, Copy)]
struct Injection<'a> {
    fault: Fault,
    host: &'a Host,
    /// Of etcd.
    member: usize,
    duration: Duration,
}

impl Injection<'_> {
    /// Two faults on the same thing would undo each other, so they never overlap.
    fn subject(&self) -> String {
        let Self {
            fault,
            host,
            member,
            ..
        } = self;
        match fault {
            Kill | PowerCut | FrozenDaemon | Partition | FullDisk | Reload | BrokenKubelet
            | BadSettings | Unlock => {
                format!("{fault:?} of {}", host.name)
            }
            // The checker must know in which order a host got these.
            Cancel | Request | Maintenance | CancelFromAfar => {
                format!("requests for {}", host.name)
            }
            EtcdRestart | FrozenEtcd => format!("member {member}"),
            EtcdOutage | Compaction | ApiRestart | Pause | PauseAll | SetMax | Cordon | BarePod
            | RestoredRequests | BackupOrRestore => format!("{fault:?}"),
        }
    }
}

pub struct FaultInjector<'a> {
    site: &'a Site,
    /// The subjects of the faults that are under way.
    active: Mutex<BTreeSet<String>>,
    /// A backup and a restore wait for the other faults to end, and keep new ones out.
    turns: RwLock<()>,
    cordoned: Mutex<Option<&'a Host>>,
    /// As they were when they were last restored.
    inboxes: Mutex<Inboxes>,
    backup: Mutex<Option<PathBuf>>,
}

impl<'a> FaultInjector<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self {
            site,
            active: Mutex::default(),
            turns: RwLock::default(),
            cordoned: Mutex::default(),
            inboxes: Mutex::default(),
            backup: Mutex::default(),
        }
    }

    pub fn inject(&self, rng: &mut fastrand::Rng) {
        let faults = WEIGHTS.map(|(fault, weight)| vec![fault; weight]).concat();
        let injection = Injection {
            fault: rng.choice(faults).unwrap(),
            host: rng.choice(&self.site.hosts).unwrap(),
            member: rng.usize(..3),
            duration: Duration::from_millis(rng.u64(200..3000)),
        };
        // Or each burst would begin at a reboot call.
        sleep(Duration::from_millis(rng.u64(..2000)));
        if let BackupOrRestore = injection.fault {
            let _alone = self.turns.write().unwrap();
            self.note_and_apply(injection);
        } else {
            let _shared = self.turns.read().unwrap();
            self.note_and_apply(injection);
        }
    }

    fn note_and_apply(&self, injection: Injection<'a>) {
        let Injection {
            fault, duration, ..
        } = injection;
        let subject = injection.subject();
        let mut active = self.active.lock().unwrap();
        let others = active.len();
        if !active.insert(subject.clone()) {
            return;
        }
        drop(active);
        let what = format!("{fault:?} ({subject}) for {duration:?}");
        self.site.recorder.note(Fact::Fault { what, others });
        self.apply(injection);
        self.active.lock().unwrap().remove(&subject);
    }

    fn apply(&self, injection: Injection<'a>) {
        let Injection {
            fault,
            host,
            member,
            duration,
        } = injection;
        let site = self.site;
        let etcd = || site.etcd.read().unwrap();
        let restart_etcd = |member| site.etcd.write().unwrap().restart(member);
        let signal = |name| {
            drop(shell(
                host,
                &format!("systemctl kill --kill-whom=main -s {name} rebootd"),
            ));
        };
        let during = |begin: &dyn Fn(), end: &dyn Fn()| {
            begin();
            sleep(duration);
            end();
        };
        let note_cancel = || {
            site.recorder.note(Fact::Cancel {
                host: host.name.clone(),
            });
        };
        match fault {
            Kill => signal("KILL"),
            Reload => signal("HUP"),
            FrozenDaemon => during(&|| signal("STOP"), &|| signal("CONT")),
            PowerCut => during(&|| host.machine.cut_power(), &|| host.machine.power_on()),
            Partition => during(&|| host.machine.set_link(false), &|| {
                host.machine.set_link(true);
            }),
            FullDisk => during(&|| host.fill_state_disk(&site.lab, true), &|| {
                host.fill_state_disk(&site.lab, false);
            }),
            BrokenKubelet => during(&|| break_kubelet(host), &|| repair_kubelet(host)),
            BadSettings => site.restart_with_bad_files(host, duration),
            BarePod => site.run_bare_pod(host, duration),
            EtcdRestart => restart_etcd(member),
            FrozenEtcd => during(&|| etcd().freeze(member), &|| etcd().thaw(member)),
            EtcdOutage => (0..3).for_each(restart_etcd),
            Compaction => drop(etcd().ctl(&["compact", &site.recorder.revision().to_string()])),
            ApiRestart => site.cluster.write().unwrap().restart_api(),
            Pause => during(&|| site.order(&["pause", "--group=default"]), &|| {
                site.order(&["resume", "--group=default"]);
            }),
            PauseAll => during(&|| site.pause_all(), &|| site.resume_all()),
            SetMax => during(&|| site.order(&["set-max", "1"]), &|| {
                site.order(&["set-max", "default"]);
            }),
            Cordon if self.lift_cordon() => {
                *self.cordoned.lock().unwrap() = self.set_cordon(host, true).then_some(host);
            }
            // Both are refused once the host has committed.
            Cancel => {
                note_cancel();
                shell(host, "rebootd cancel && rm -f /run/reboot-required");
            }
            Unlock => drop(site.rebootd(&["unlock", &host.name])),
            Request => site.request_reboot(host),
            Maintenance => drop(site.rebootd(&[
                "maintenance",
                "start",
                "--host",
                &host.name,
                "--reason=soak",
            ])),
            CancelFromAfar => {
                note_cancel();
                site.rebootd(&["cancel", "--host", &host.name]);
            }
            RestoredRequests => {
                let earlier =
                    std::mem::replace(&mut *self.inboxes.lock().unwrap(), site.save_inboxes());
                site.restore_inboxes(&earlier);
            }
            // A restore of the Nodes would lift the administrator's cordon, or bring it back.
            BackupOrRestore => {
                lab::eventually("the administrator has left", || self.lift_cordon());
                let mut backup = self.backup.lock().unwrap();
                if let Some(file) = backup.take() {
                    site.restore(&file);
                } else {
                    lab::eventually("etcd is healthy", || {
                        etcd().ctl(&["endpoint", "health"]).succeeded()
                    });
                    *backup = Some(etcd().back_up());
                }
            }
            Cordon => {}
        }
    }

    /// Returns whether none is left. The administrator waits until rebootd has left the Node.
    pub fn lift_cordon(&self) -> bool {
        let mut cordoned = self.cordoned.lock().unwrap();
        *cordoned = cordoned.filter(|host| !self.set_cordon(host, false));
        cordoned.is_none()
    }

    /// Returns whether it was done. A write whose answer is lost is followed up until that is known.
    fn set_cordon(&self, host: &Host, wanted: bool) -> bool {
        let site = self.site;
        let Some(node) = site.node(host) else {
            return false;
        };
        if !wanted {
            site.recorder
                .note(Fact::Cordon(node["spec"]["unschedulable"] == true));
        }
        if !node["metadata"]["annotations"]["rebootd/claim"].is_null() {
            return false;
        }
        let path = format!("/api/v1/nodes/{}", host.name);
        let version = &node["metadata"]["resourceVersion"];
        let patch = json!({
            "metadata": {"resourceVersion": version, "labels": {"cordoned-by-admin": wanted.then_some("yes")}},
            "spec": {"unschedulable": wanted.then_some(true)},
        });
        let mut after = None;
        lab::eventually("the Node has changed", || {
            after = site
                .request("PATCH", &path, &patch)
                .or_else(|| site.node(host));
            after
                .as_ref()
                .is_some_and(|it| it["metadata"]["resourceVersion"] != *version)
        });
        after.unwrap()["metadata"]["labels"]["cordoned-by-admin"].is_string() == wanted
    }
}

/// Through any reboot, too.
fn break_kubelet(host: &Host) {
    host.write("/etc/broken", "");
    shell(host, "systemctl stop --no-block kubelet");
}

fn repair_kubelet(host: &Host) {
    std::fs::remove_file(host.path("/etc/broken")).unwrap();
    lab::eventually("the kubelet runs", || {
        shell(
            host,
            "systemctl start kubelet && systemctl is-active kubelet",
        ) == "active"
    });
}
