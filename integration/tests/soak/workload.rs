//! Keeps the hosts wanting reboots, and ends each wait that only the soak can end.

use jiff::{Timestamp, ToSpan};
use lab::{Host, Machine, eventually};

use crate::recorder::Fact;
use crate::site::{BOOT_ID, GATE, Site, WINDOW_CLOSED};

const WINDOW_SETTINGS: &str = "/etc/rebootd.toml.d/window.toml";

impl Site {
    pub fn keep_hosts_rebooting(&self) {
        self.recorder.note_replicas();
        for host in &self.hosts {
            if self.unblock(host).is_some_and(|it| it.starts_with("idle")) {
                self.trigger(host);
            }
        }
    }

    pub fn unblock_hosts(&self) {
        for host in &self.hosts {
            self.unblock(host);
        }
    }

    /// Returns the host's phase and reason, unless its daemon is down.
    fn unblock(&self, host: &Host) -> Option<String> {
        let standing = host.standing()?;
        self.recorder.note_standing(&host.name, &standing);
        self.restart_controllers_if_stuck(&host.name, &standing);
        if standing.contains("gate own") {
            host.write(GATE, "");
        } else if standing.contains("window") {
            shell(
                host,
                &format!("rm -f {WINDOW_CLOSED} {WINDOW_SETTINGS}; systemctl reload rebootd"),
            );
        } else if standing.starts_with("maintenance") {
            self.end_maintenance(host);
        } else if standing.contains("has lost data") {
            self.rebootd(&["resume"]);
        }
        if standing.starts_with("idle") && standing.contains("still needed") {
            // A cancel leaves the sentinel, which would keep the host from being triggered again.
            shell(host, "rm -f /run/reboot-required");
        }
        let is_in = |phase| standing.starts_with(phase);
        if ["idle", "pending", "queued", "detaching"]
            .into_iter()
            .any(is_in)
        {
            self.sync_volumes(host, is_in("detaching"));
        }
        Some(standing)
    }

    /// Of every eight reboots, one must first wait at a gate that cannot be read, and one for its window.
    fn trigger(&self, host: &Host) {
        let block = match self.recorder.reboots() % 8 {
            0 => format!("rm -f {GATE}"),
            4 => {
                let start = (Timestamp::now() + 12.hours()).strftime("%H:%M");
                // Unlike a reload, a restart returns when the settings are in force.
                format!(
                    "echo 'window = [{{start = \"{start}\", length = \"1h\"}}]' >{WINDOW_SETTINGS} && \
                     systemctl restart rebootd && rebootd status | grep -q 'Phase   idle' && \
                     touch {WINDOW_CLOSED}"
                )
            }
            _ => ":".to_owned(),
        };
        let sentinel = "/run/reboot-required";
        let boot = shell(
            host,
            &format!("[ ! -e {sentinel} ] && {BOOT_ID} && {block} && touch {sentinel}"),
        );
        if !boot.is_empty() {
            self.recorder.note(Fact::Trigger { boot });
        }
    }

    /// With no new fault or trigger, every reboot that is wanted must end, and leave nothing behind.
    pub fn await_rest(&self) {
        eventually("all is at rest", || {
            self.unblock_hosts();
            self.hosts.iter().all(|host| self.is_at_rest(host))
                && self.recorder.holders().is_empty()
        });
        for host in &self.hosts {
            let boot = host.run(BOOT_ID).ok();
            self.recorder.note(Fact::Rest { boot });
        }
        self.recorder.catch_up(&self.etcd);
    }

    fn is_at_rest(&self, host: &Host) -> bool {
        let is_idle = host.standing().is_some_and(|it| it.starts_with("idle"));
        let is_answered = shell(host, "test -e /run/reboot-required || echo yes") == "yes";
        let is_untouched = self.node(host).is_some_and(|node| {
            node["metadata"]["annotations"]["rebootd/claim"].is_null()
                && node["spec"]["unschedulable"] != true
        });
        is_idle && is_answered && is_untouched
    }
}

/// What a script printed. The host may be down, or go down meanwhile.
pub fn shell(host: &Host, script: &str) -> String {
    let ran = host.machine.enter(&["sh", "-c", script]);
    ran.map(|it| it.stdout.trim().to_owned())
        .unwrap_or_default()
}
