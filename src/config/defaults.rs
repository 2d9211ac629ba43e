//! The value of each setting that no file gives.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::Gates;
use super::reporting::Reporting;
use super::settings::{
    Abort, Argv, Config, Drain, Etcd, FleetLock, Health, Kubernetes, Lock, Reboot, Shutdown, Trigger,
};
use crate::policy::drain::{self, Stuck, Unmanaged};
use crate::policy::lifecycle::{OnTimeout, OnVolumeTimeout, VolumeRules};
use crate::policy::lock::Backend;
use crate::policy::pacing;
use crate::policy::schedule::Schedule;
use crate::policy::selector::Selector;

impl Default for Config {
    fn default() -> Self {
        Self {
            strategy: None,
            lock: Lock { group: None, max: 1, domain: None, spacing: Duration::ZERO, reclaim_deleted: false },
            etcd: Etcd::default(),
            fleet_lock: FleetLock { url: None, id: None, ca_file: None, interval: Duration::from_secs(10) },
            kubernetes: Kubernetes {
                enabled: true,
                load_balancer_delay: Duration::from_secs(30),
                ..Kubernetes::default()
            },
            trigger: Trigger {
                files: vec!["/run/reboot-required".into()],
                command: Argv::default(),
                interval: Duration::from_mins(10),
                max_uptime: None,
                annotation: false,
                loop_window: Duration::from_mins(10),
            },
            schedule: Schedule {
                windows: Vec::new(),
                blackout: Vec::new(),
                timezone: TimeZone::UTC,
                margin: Duration::ZERO,
            },
            gates: Gates::default(),
            hooks: Vec::new(),
            caveats_of_origin: Vec::new(),
            reporting: Reporting::default(),
            drain: Drain {
                enabled: true,
                timeout: Duration::from_mins(30),
                on_timeout: OnTimeout::Abort,
                grace_period: None,
                pods: drain::Rules {
                    pod_selector: Selector::default(),
                    unmanaged: Unmanaged::Evict,
                    stuck: Stuck::Wait,
                    stuck_after: Duration::from_mins(5),
                    providers: Vec::new(),
                    pacing: pacing::Rules {
                        enabled: true,
                        timeout: Duration::from_mins(5),
                        pause: Duration::from_secs(30),
                    },
                },
            },
            volumes: VolumeRules {
                timeout: Duration::from_mins(10),
                on_timeout: OnVolumeTimeout::Abort,
                delay: Duration::ZERO,
            },
            shutdown: Shutdown {
                timeout: Duration::from_mins(2),
                grace_period: Duration::from_secs(30),
                backstop: Duration::from_mins(3),
            },
            health: Health { settle: Duration::from_secs(30), halt_on_rollback: true },
            abort: Abort { backoff: Duration::from_mins(10) },
            reboot: Reboot { command: Argv::default(), kexec: false, timeout: Duration::from_mins(5) },
        }
    }
}

impl Default for Etcd {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            api: Backend::V3,
            prefix: "/rebootd/".to_owned(),
            timeout: Duration::from_secs(5),
            ca_file: None,
            cert_file: None,
            key_file: None,
            username: None,
            password: None,
            password_file: None,
        }
    }
}
