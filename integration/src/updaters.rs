//! Hosts that have the real updaters, or stand-ins for those that cannot be installed.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::lab::{cached, shipped};
use crate::{Container, Host, Lab, Machine, serve};

impl Host {
    /// A host that has ostree, systemd-sysupdate, apt, dnf, zypper and Nix installed. None of them
    /// is set up.
    pub fn with_updaters(lab: &Lab, name: &str) -> Self {
        Self::bare_with_updaters(lab, name).with_rebootd()
    }

    /// The same with no rebootd.
    pub fn bare_with_updaters(lab: &Lab, name: &str) -> Self {
        let host = Self::of(Container::with_root(lab, "updaters"), name);
        for unit in [
            "unattended-upgrades.service",
            "dnf-makecache.timer",
            "ostree-remount.service",
        ] {
            host.mask(unit);
        }
        host
    }

    /// Boots version 1 as an ostree deployment. `ostree-lab stage VERSION` stages another.
    pub fn on_ostree(self) -> Self {
        self.install_stand_in("ostree-lab");
        self.runs_at_boot("ostree-lab boot");
        self
    }

    pub fn install_stand_in(&self, name: &str) {
        let script = shipped("integration/scripts/updaters").join(format!("{name}.sh"));
        crate::copy_program(script, self.path("/usr/bin").join(name));
    }

    /// For a host [`Self::on_ostree`]: the real Zincati, with the settings of Fedora CoreOS. It is not
    /// started.
    pub fn with_zincati(self) -> Self {
        self.install_stand_in("rpm-ostree");
        crate::copy_program(cached("bin/zincati"), self.path("/usr/libexec/zincati"));
        self.write(
            "/usr/lib/zincati/config.d/30-updates.toml",
            "updates = { enabled = true, strategy = 'immediate' }\nagent.timing.steady_interval_secs = 1",
        );
        self.write("/etc/zincati-lab/cmdline", "ignition.platform.id=metal");
        // Zincati insists on this user name, and the stand-in for rpm-ostree needs root.
        self.write("/etc/zincati-lab/passwd", "zincati:x:0:0::/:/bin/sh\n");
        self.write(
            "/usr/lib/systemd/system/zincati.service",
            "[Service]\nType=notify\nRuntimeDirectory=zincati/public zincati/private\n\
             BindReadOnlyPaths=/etc/zincati-lab/cmdline:/proc/cmdline /etc/zincati-lab/passwd:/etc/passwd\n\
             ExecStart=/usr/libexec/zincati agent -v\n",
        );
        self
    }

    /// For a running host [`Self::with_zincati`]: serves a Cincinnati graph from version 1 to `version`.
    /// Zincati reads its address when it starts.
    pub fn offer_update_to_zincati(&self, lab: &Lab, version: &str) {
        let node = |version: &str| {
            let metadata = json!({
                "org.fedoraproject.coreos.scheme": "checksum",
                "org.fedoraproject.coreos.releases.age_index": version,
            });
            let checksum = self.run(&format!("ostree-lab commit {version}")).ok();
            json!({"version": version, "payload": checksum, "metadata": metadata})
        };
        let graph = json!({"nodes": [node("1"), node(version)], "edges": [[0, 1]]}).to_string();
        let url = serve(lab, move |_, _| (200, graph.clone()));
        self.write(
            "/etc/zincati/config.d/50-graph.toml",
            &format!("cincinnati.base_url = {url:?}"),
        );
    }
}

impl<M: Machine> Host<M> {
    pub fn write_script(&self, file: &str, script: &str) {
        self.write(file, &format!("#!/bin/sh -e\n{script}\n"));
        fs::set_permissions(self.path(file), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// A container has no boot loader, so a script that runs before rebootd takes its place.
    pub fn runs_at_boot(&self, script: &str) {
        self.write_script("/usr/local/bin/boot-loader", script);
        self.enable(
            "boot-loader.service",
            "[Unit]\nBefore=rebootd.service\n[Service]\nType=oneshot\nRemainAfterExit=yes\n\
             ExecStart=/usr/local/bin/boot-loader\n",
        );
    }
}
