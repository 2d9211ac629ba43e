//! A machine, and the daemon's loop on it.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use policy::alarms::stall::GroupProgress;
use policy::baseline::Baseline;
use policy::ids::{BootId, Domain, RequestId, Token};
use policy::lifecycle::{Input, Lifecycle, Rules, Run, State};
use policy::lock::{Holder, Percent, RunFacts};
use policy::order::Order;
use policy::requests::Inbox;
use policy::time::Uptime;
use policy::triggers::TriggerChange;

use super::cluster::Member;
use super::conditions::Conditions;
use super::record::Recorder;
use super::running::Running;
use super::updates::Updater;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    Up,
    /// A reboot call was accepted.
    GoingDown,
    Down,
    /// It never returns.
    Dead,
}

/// One host's part of the store, and what only the checker knows of it.
#[derive(Default)]
pub struct Mailbox {
    pub inbox: Inbox,
    pub backup: Inbox,
    /// The boot that the inventory shows, which may be out of date.
    pub listed_boot: BootId,
    /// The requests that the host has read while its disk had room.
    pub delivered: BTreeSet<RequestId>,
}

pub struct Host {
    pub name: String,
    pub domain: Option<Domain>,
    pub max: u32,
    pub percent: Option<Percent>,
    pub waits_since: Timestamp,
    pub rules: Rules,
    pub power: Power,
    pub boots: u64,
    pub boot: BootId,
    pub uptime: Uptime,
    /// The stamp of the sentinel file, which is under /run.
    pub sentinel: Option<u64>,
    pub disk: Option<State>,
    pub disk_full: bool,
    pub kubelet_broken: bool,
    pub daemon: Option<Lifecycle>,
    pub running: Option<Box<Running>>,
    pub wake_at: Option<Uptime>,
    pub member: Member,
    pub conditions: Conditions,
    pub mailbox: Mailbox,
    pub updater: Updater,
    pub recorder: Option<Recorder>,
    /// What the host last read of its group.
    pub group_progress: GroupProgress,
    /// An operator waived the return checks of the present run.
    pub checks_waived: bool,

    // What only the checker knows.
    pub planned_reboots: u64,
    /// The end of a postponement that the host has accepted.
    pub postponed_until: Option<Timestamp>,
    /// The last run that reached a maintenance.
    pub maintained: Option<Token>,
    /// The operator asked for a reboot in this boot.
    pub requested: bool,
    /// An operator freed the slot, or uncordoned, after the daemon last looked.
    pub overruled: bool,
    pub cordoned_by_admin: bool,
    pub provider_left_early: bool,
    /// The daemon has seen a trigger in this boot.
    pub was_triggered: bool,
    /// What the present run stored before its drain.
    pub baseline: Option<Baseline>,
}

impl Host {
    pub fn new(name: String, domain: Option<Domain>, max: u32, rules: Rules) -> Self {
        let boot = format!("{name}-0").into();
        Self {
            member: Member::new(&boot),
            boot,
            conditions: Conditions::default(),
            checks_waived: false,
            name,
            domain,
            max,
            percent: None,
            waits_since: Timestamp::UNIX_EPOCH,
            rules,
            power: Power::Up,
            boots: 0,
            uptime: Uptime::default(),
            sentinel: None,
            disk: None,
            disk_full: false,
            kubelet_broken: false,
            daemon: None,
            running: None,
            wake_at: None,
            planned_reboots: 0,
            postponed_until: None,
            updater: Updater::default(),
            recorder: None,
            group_progress: GroupProgress::default(),
            maintained: None,
            mailbox: Mailbox::default(),
            requested: false,
            overruled: false,
            cordoned_by_admin: false,
            provider_left_early: false,
            was_triggered: false,
            baseline: None,
        }
    }

    pub fn as_holder(&self) -> Holder {
        let id = self.name.as_str().into();
        let name = self.name.as_str().into();
        Holder {
            id,
            name,
            boot: self.boot.clone(),
            domain: self.domain.clone(),
            max: self.max,
            percent: self.percent,
            run: RunFacts {
                waits_since: self.waits_since,
                has_failed: (self.disk.as_ref().and_then(|it| it.run.as_ref()))
                    .is_some_and(Run::has_failed),
                ..RunFacts::default()
            },
            ..Holder::default()
        }
    }

    pub fn start_daemon(&mut self, entropy: u128) {
        let id = self.name.as_str().into();
        self.daemon = Some(Lifecycle::resume(
            self.disk.clone(),
            id,
            self.boot.clone(),
            self.rules.clone(),
            entropy,
            self.uptime,
        ));
        self.scan();
    }

    pub fn kill_daemon(&mut self) {
        self.daemon = None;
        self.running = None;
        self.wake_at = None;
        if let Some(recorder) = &mut self.recorder {
            recorder.lose_what_is_unsaved();
        }
    }

    pub fn power_off(&mut self) {
        self.kill_daemon();
        self.power = Power::Down;
        self.sentinel = None;
        self.updater.staged = None;
        self.requested = false;
        self.was_triggered = false;
    }

    pub fn power_on(&mut self) {
        self.power = Power::Up;
        self.uptime = Uptime::default() + Duration::from_secs(1);
        self.boots += 1;
        self.boot = format!("{}-{}", self.name, self.boots).into();
        if let Some(recorder) = &mut self.recorder {
            recorder.note_boot(&self.boot);
        }
    }

    pub fn scan(&mut self) {
        self.was_triggered |= self.sentinel.is_some();
        let files = self
            .sentinel
            .iter()
            .map(|stamp| ("/run/reboot-required".to_owned(), stamp.to_string()));
        self.deliver(Input::Trigger(TriggerChange::Files(files.collect())));
        if let Some(input) = self.updater.report() {
            self.was_triggered |= self.updater.staged.is_some();
            self.deliver(Input::Trigger(input));
        }
    }

    pub fn deliver(&mut self, input: Input) {
        if let Input::Verdict(_) = input {
            self.running = None;
        }
        if let Some(daemon) = &mut self.daemon {
            daemon.step(input, self.uptime);
            self.follow();
        }
    }

    #[expect(clippy::needless_pass_by_value, reason = "as the lifecycle takes it")]
    pub fn command(&mut self, command: Order) -> bool {
        let accepted = self
            .daemon
            .as_mut()
            .is_some_and(|daemon| daemon.command(command.clone(), self.uptime).is_ok());
        self.was_triggered |= accepted && matches!(command, Order::Reboot { .. });
        self.follow();
        accepted
    }

    /// As the daemon does: store the intent, and only then act on it.
    fn follow(&mut self) {
        let Some(daemon) = &mut self.daemon else {
            return;
        };
        let has_changed = self.disk.as_ref() != Some(daemon.state());
        if !self.disk_full {
            self.checks_waived &= daemon
                .state()
                .run
                .as_ref()
                .is_none_or(|run| !run.stage.is_outbound());
            if has_changed {
                self.disk = Some(daemon.state().clone());
                // An abort too, as a full disk can keep every state before it from being stored.
                let before_reboot = daemon
                    .state()
                    .run
                    .as_ref()
                    .filter(|run| !run.is_verifying());
                before_reboot.inspect(|run| self.baseline.clone_from(&run.baseline));
            }
        } else if has_changed {
            daemon.step(Input::Unsaved("the disk is full".to_owned()), self.uptime);
        }
        let events = daemon.take_events();
        // The daemon does this after every step, which would double the time of a run.
        if let Some(recorder) = &mut self.recorder
            && (has_changed || !events.is_empty())
        {
            recorder.follow(daemon, &events, self.disk_full);
        }
        for event in events {
            super::trace::trace(format_args!("{}: {}", self.name, event.message));
        }
        self.wake_at = daemon.wake_at();
        let task = daemon.task();
        if self.running.as_ref().map(|running| &running.task) != task.as_ref() {
            self.running = task.map(|task| Running::new(task).into());
        }
    }
}
