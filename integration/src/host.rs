//! A host with rebootd installed, as an operator meets it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::Value;

use crate::lab::{built, shipped, write};
use crate::units::SHIPPED_UNITS;
use crate::{Container, Kubernetes, Lab, Machine, Ran, eventually};

/// Units of the root file system that would only slow a boot, or start a server.
const MASKED: [&str; 6] = [
    "etcd.service",
    "console-getty.service",
    "ldconfig.service",
    "apt-daily.timer",
    "apt-daily-upgrade.timer",
    "systemd-journal-catalog-update.service",
];

pub struct Host<M: Machine = Container> {
    pub name: String,
    pub machine: M,
}

impl Host {
    pub fn new(lab: &Lab, name: &str) -> Self {
        Self::on(lab, name)
    }

    /// With no rebootd.
    pub fn bare(lab: &Lab, name: &str) -> Self {
        Self::of(Container::create(lab), name)
    }

    /// Tests wait a second where production waits longer, unless `config` says otherwise. The host
    /// has had rebootd before, so its daemon postpones nothing at its start.
    pub fn configured(self, config: &str) -> Self {
        self.write(
            "/etc/rebootd.toml",
            "health.settle = \"1s\"\ngates.interval = \"1s\"\n",
        );
        self.write("/etc/rebootd.toml.d/test.toml", config);
        self.write("/var/lib/rebootd/last-good.toml", "");
        self
    }

    pub fn in_cluster(self, lab: &Lab, cluster: &Kubernetes) -> Self {
        cluster
            .kubelet_files(lab, &self.name)
            .iter()
            .for_each(|(file, content)| self.write(file, content));
        self.install("examples/kubelet", "/usr/bin/kubelet");
        let service = format!(
            "ExecStart=/usr/bin/kubelet {}\nEnvironment=NODE_IP={} KUBECONFIG=/etc/kubernetes/kubelet.conf",
            self.name, self.machine.address
        );
        self.enable(
            "kubelet.service",
            &format!("[Unit]\nConditionPathExists=!/etc/broken\n[Service]\n{service}\n"),
        );
        self
    }

    /// Adds `web_server PORT`, and the hooks that the packages ship.
    pub fn with_web_server(self) -> Self {
        self.install("examples/web_server", "/usr/bin/web_server");
        self.with_shipped_hooks()
    }

    /// A host that has PostgreSQL and Patroni installed. Neither is set up.
    pub fn with_databases(lab: &Lab, name: &str) -> Self {
        let host = Self::of(Container::with_root(lab, "databases"), name).with_rebootd();
        for unit in ["postgresql.service", "postgresql@.service"] {
            host.mask(unit);
        }
        host.with_shipped_hooks()
    }

    fn with_shipped_hooks(self) -> Self {
        let folder = self.path("/usr/share/rebootd/hooks");
        fs::create_dir_all(&folder).unwrap();
        for hook in fs::read_dir(shipped("conf/hooks")).unwrap().flatten() {
            fs::copy(hook.path(), folder.join(hook.file_name())).unwrap();
        }
        self
    }

    /// Gives it the credentials of a kubelet for the lock alone, so that it has no Node to drain.
    pub fn with_lock_credentials(self, lab: &Lab, cluster: &Kubernetes) -> Self {
        let file =
            cluster.kubeconfig_for(lab, &format!("system:node:{}", self.name), "system:nodes");
        self.write("/etc/lock.conf", &fs::read_to_string(file).unwrap());
        self.write(
            "/etc/rebootd.toml.d/lock.toml",
            "kubernetes.lock_kubeconfig = '/etc/lock.conf'",
        );
        self
    }

    pub fn with_update_engine(self) -> Self {
        self.install("examples/update_engine", "/usr/bin/update_engine");
        let policy =
            r#"<allow own="com.coreos.update1"/><allow send_destination="com.coreos.update1"/>"#;
        let policy = format!(r#"<busconfig><policy user="root">{policy}</policy></busconfig>"#);
        self.write("/etc/dbus-1/system.d/update-engine.conf", &policy);
        let service =
            "[Service]\nType=dbus\nBusName=com.coreos.update1\nExecStart=/usr/bin/update_engine\n";
        self.enable("update-engine.service", service);
        self.disguise_debian();
        // Each boot is a new version, as after an update that took.
        fs::remove_file(self.path("/etc/os-release")).unwrap();
        self.write(
            "/etc/tmpfiles.d/new-version.conf",
            "f+ /etc/os-release - - - - VERSION=%b\n",
        );
        self
    }

    /// Keeps rebootd from following apt, for a host that stands for another system.
    pub fn disguise_debian(&self) {
        fs::remove_file(self.path("/etc/debian_version")).unwrap();
    }

    /// For a host [`Self::with_update_engine`]: the OS version of its boots from now on.
    pub fn boots_into(&self, version: &str) {
        self.write(
            "/etc/tmpfiles.d/new-version.conf",
            &format!("f+ /etc/os-release - - - - VERSION={version}\n"),
        );
    }

    pub fn with_small_state_disk(self, lab: &Lab) -> Self {
        let disk = lab.path(&self.name);
        fs::create_dir(&disk).unwrap();
        crate::run(
            std::process::Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=1m,mode=755", "state"])
                .arg(&disk),
        )
        .ok();
        self.machine.bind(&disk, "/var/lib/rebootd");
        self
    }

    /// For a host [`Self::with_small_state_disk`].
    pub fn fill_state_disk(&self, lab: &Lab, is_full: bool) {
        let filler = lab.path(&self.name).join("filler");
        assert_eq!(
            fs::write(filler, vec![0; usize::from(is_full) << 20]).is_err(),
            is_full
        );
    }

    pub fn booted(self) -> Self {
        self.machine.power_on();
        eventually(&format!("{} has booted", self.name), || {
            self.machine
                .enter(&["systemctl", "is-active", "multi-user.target"])
                .is_some_and(|ran| ran.succeeded())
        });
        self
    }
}

impl<M: Machine> Host<M> {
    pub(crate) fn of(machine: M, name: &str) -> Self {
        let host = Self {
            name: name.to_owned(),
            machine,
        };
        let id = fs::read_to_string("/proc/sys/kernel/random/uuid")
            .unwrap()
            .replace('-', "");
        host.write("/etc/machine-id", &id);
        host.write("/etc/hostname", name);
        for unit in &MASKED {
            host.mask(unit);
        }
        host
    }

    pub(crate) fn on(lab: &Lab, name: &str) -> Self {
        Self::of(M::create(lab), name).with_rebootd()
    }

    /// Installs the shipped units on a machine that is still off.
    pub(crate) fn with_rebootd(self) -> Self {
        self.install("rebootd", "/usr/bin/rebootd");
        symlink("rebootd", self.path("/usr/bin/locksmithctl")).unwrap();
        for unit in &SHIPPED_UNITS {
            self.enable(
                unit,
                &fs::read_to_string(shipped("systemd").join(unit)).unwrap(),
            );
        }
        self
    }

    pub fn disable(&self, unit: &str) {
        fs::remove_file(self.path(&format!(
            "/etc/systemd/system/multi-user.target.wants/{unit}"
        )))
        .unwrap();
    }

    fn install(&self, program: &str, file: &str) {
        crate::copy_program(built(program), self.path(file));
    }

    pub fn mask(&self, unit: &str) {
        symlink(
            "/dev/null",
            self.path(&format!("/etc/systemd/system/{unit}")),
        )
        .unwrap();
    }

    pub fn enable(&self, unit: &str, content: &str) {
        self.write(&format!("/etc/systemd/system/{unit}"), content);
        self.want(unit);
    }

    pub fn want(&self, unit: &str) {
        symlink(
            format!("../{unit}"),
            self.path(&format!(
                "/etc/systemd/system/multi-user.target.wants/{unit}"
            )),
        )
        .unwrap();
    }

    pub fn id(&self) -> String {
        self.read("/etc/machine-id").trim().to_owned()
    }

    /// A file on its disk, which /run is not. A virtual machine takes its copy at its first boot.
    pub fn path(&self, file: &str) -> PathBuf {
        self.machine.root().join(file.trim_start_matches('/'))
    }

    pub fn write(&self, file: &str, content: &str) {
        write(&self.path(file), content);
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    #[track_caller]
    pub fn run(&self, command: &str) -> Ran {
        self.machine
            .enter(&["sh", "-c", command])
            .expect("the host is down")
    }

    #[track_caller]
    pub fn raise_sentinel(&self) {
        self.run("touch /run/reboot-required").ok();
    }

    /// Has the update_engine stand-in begin an update, which it soon finishes.
    #[track_caller]
    pub fn apply_update(&self) {
        self.call_update_engine("AttemptUpdate");
    }

    #[track_caller]
    pub fn call_update_engine(&self, method: &str) {
        self.run(&format!(
            "busctl call com.coreos.update1 /com/coreos/update1 com.coreos.update1.Manager {method}"
        ))
        .ok();
    }

    pub fn reboots(&self) -> usize {
        self.machine.power().boots().len() - 1
    }

    /// `phase: reason`. `None` while the daemon is down.
    pub fn standing(&self) -> Option<String> {
        self.machine.ask_daemon()
    }

    #[track_caller]
    pub fn await_standing(&self, phase: &str, words: &str) -> String {
        let mut found = None;
        eventually(&format!("{} is {phase} with {words:?}", self.name), || {
            found = self
                .standing()
                .filter(|line| line.starts_with(phase) && line.contains(words));
            found.is_some()
        });
        found.unwrap()
    }

    /// Waits for the end of reboot number `count`, and fails if there were more.
    #[track_caller]
    pub fn await_reboots(&self, count: usize) {
        eventually(&format!("{} has rebooted {count} times", self.name), || {
            self.reboots() >= count
        });
        self.await_standing("idle", "");
        assert_eq!(self.reboots(), count, "reboots of {}", self.name);
    }

    pub fn journal(&self) -> String {
        self.machine
            .journalctl(&["--unit=rebootd*", "--output=short-precise"])
    }

    /// The journal's entries of one kind, with their fields.
    pub fn events(&self, name: &str) -> Vec<Value> {
        let entries = self
            .machine
            .journalctl(&["--output=json", &format!("REBOOTD_EVENT={name}")]);
        entries
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// When the newest such event was logged, in seconds.
    pub fn logged_at(&self, name: &str) -> f64 {
        journal_time(self.events(name).last().unwrap())
    }

    #[track_caller]
    pub fn await_event(&self, name: &str, words: &str) {
        let says = |event: &Value| event["MESSAGE"].as_str().unwrap().contains(words);
        eventually(&format!("{} logs {name} with {words:?}", self.name), || {
            self.events(name).iter().any(says)
        });
    }
}

impl<M: Machine> Drop for Host<M> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let console = self.machine.console();
            let console_end = console
                .lines()
                .rev()
                .take(15)
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
                .collect::<Vec<_>>();
            let kubelet = self.machine.journalctl(&["--unit=kubelet", "--lines=15"]);
            eprintln!(
                "--- {}: {:?}\n{}\n{kubelet}{}",
                self.name,
                self.standing(),
                console_end.join("\n"),
                self.journal()
            );
        }
    }
}

/// The time of an entry of the journal, in seconds.
pub fn journal_time(entry: &Value) -> f64 {
    let micros = entry["__REALTIME_TIMESTAMP"].as_str().unwrap();
    micros.parse::<f64>().unwrap() / 1e6
}
