//! A container that boots real systemd, and starts again when logind reboots it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use crate::lab::{cached, ip};
use crate::process::{run, signal, spawn};
use crate::{Lab, Ran, eventually};

/// How systemd-nspawn ends when its container reboots.
const REBOOTED: i32 = 133;

pub struct Container {
    /// Unique among all labs.
    id: String,
    pub root: PathBuf,
    power: Arc<Mutex<Power>>,
    supervisor: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Power {
    nspawn: Option<u32>,
    boots: Vec<Instant>,
    stays_down: bool,
}

impl Container {
    pub(crate) fn create(lab: &Lab) -> Self {
        let address = lab.new_address();
        let id = format!("{}-{}", lab.bridge(), address.octets()[3]);
        let [root, upper, work] = ["root", "upper", "work"].map(|part| lab.path(&format!("{id}/{part}")));
        for folder in [&root, &upper, &work, &PathBuf::from("/sys/fs/cgroup").join(&id)] {
            fs::create_dir_all(folder).unwrap();
        }
        let layers = format!(
            "lowerdir={},upperdir={},workdir={}",
            cached("container").display(),
            upper.display(),
            work.display()
        );
        run(Command::new("mount").args(["-t", "overlay", "-o", &layers, "lab"]).arg(&root)).ok();

        ip(&format!("netns add {id}"));
        ip(&format!("link add {id} master {} up type veth peer name eth0 netns {id}", lab.bridge()));
        ip(&format!("-netns {id} address add {address}/24 dev eth0"));
        ip(&format!("-netns {id} link set eth0 up"));
        Self { id, root, power: Arc::default(), supervisor: Mutex::default() }
    }

    pub fn power_on(&self) {
        let Self { id, root, .. } = self;
        let mut nspawn = Command::new("sh");
        nspawn.args(["-c", &format!("echo $$ >/sys/fs/cgroup/{id}/cgroup.procs && exec \"$@\""), "sh"]);
        nspawn.args(["systemd-nspawn", "--boot", "--register=no", "--keep-unit", "--console=read-only"]);
        nspawn.args(["--resolv-conf=off", "--timezone=off", "--link-journal=no", "--machine", id]);
        nspawn.arg(format!("--network-namespace-path=/run/netns/{id}")).arg("--directory").arg(root);
        nspawn.env("SYSTEMD_NSPAWN_UNIFIED_HIERARCHY", "1").env("SYSTEMD_NSPAWN_LOCK", "0");

        let (power, log) = (Arc::clone(&self.power), root.with_file_name("console.log"));
        self.await_off();
        power.lock().unwrap().stays_down = false;
        *self.supervisor.lock().unwrap() = Some(thread::spawn(move || {
            loop {
                let mut state = power.lock().unwrap();
                if state.stays_down {
                    return;
                }
                let mut child = spawn(&mut nspawn, &log);
                state.nspawn = Some(child.id());
                state.boots.push(Instant::now());
                drop(state);
                let code = child.wait().unwrap().code();
                power.lock().unwrap().nspawn = None;
                if code != Some(REBOOTED) {
                    return;
                }
            }
        }));
    }

    pub fn cut_power(&self) {
        self.stay_down_after_shutdown();
        eventually("the container is dead", || {
            if let Some(init) = self.init() {
                signal(init, "KILL");
            }
            self.is_off()
        });
    }

    pub fn stay_down_after_shutdown(&self) {
        self.power.lock().unwrap().stays_down = true;
    }

    pub fn is_off(&self) -> bool {
        self.supervisor.lock().unwrap().as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn await_off(&self) {
        eventually("the container is off", || self.is_off());
    }

    /// When each boot began.
    pub fn boots(&self) -> Vec<Instant> {
        self.power.lock().unwrap().boots.clone()
    }

    fn init(&self) -> Option<u32> {
        let nspawn = self.power.lock().unwrap().nspawn?;
        let children = fs::read_to_string(format!("/proc/{nspawn}/task/{nspawn}/children")).ok()?;
        let is_init =
            |pid: &&str| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "systemd\n");
        children.split_whitespace().find(is_init)?.parse().ok()
    }

    /// `None` while it is down.
    pub fn enter(&self, command: &[&str]) -> Option<Ran> {
        let mut nsenter = Command::new("nsenter");
        // A forking nsenter stops when shutdown stops its child, and then the container never ends.
        nsenter.args(["--all", "--no-fork", "--target", &self.init()?.to_string(), "timeout", "--signal=KILL", "60"]);
        Some(run(nsenter.env_clear().env("PATH", "/usr/bin:/usr/sbin:/bin").args(command)))
    }

    /// Works while it is down too.
    pub fn journalctl(&self, arguments: &[&str]) -> Ran {
        let mut command = Command::new("chroot");
        run(command.arg(&self.root).args(["journalctl", "--directory=/var/log/journal", "--quiet"]).args(arguments))
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.cut_power();
        run(Command::new("umount").arg("--lazy").arg(&self.root));
    }
}
