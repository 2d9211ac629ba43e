//! Carries out the plans side by side, under one deadline, until a survey finds nothing left.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use futures::future::join_all;
use rustix::process::{Signal, kill_process};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::action::Action;
use super::devices::DeviceNumber;
use super::plan::{Plan, plan};
use super::processes::{self, Pid, Process};
use crate::config;

const ATTEMPTS: u32 = 3;
const POLL: Duration = Duration::from_millis(100);
/// udev and a dying container let go of a device a moment after it looks free.
const BUSY_RETRIES: u32 = 10;
const BUSY_PAUSE: Duration = Duration::from_millis(300);
const LAST_RESORT_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub volume: String,
    pub fate: Fate,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Released,
    /// Flushed but still attached, as something holds it.
    Held,
    /// Writes may have been lost.
    Lost,
}

pub struct Teardown<'a> {
    grace: Duration,
    start: Instant,
    /// From here on, a call that has not returned never will.
    patience_ends: Instant,
    deadline: Instant,
    log: &'a dyn Fn(String),
    /// When each container's first process got its one SIGTERM.
    signalled: RefCell<BTreeMap<Pid, Instant>>,
}

struct Progress {
    name: String,
    attempts: u32,
    doing: String,
    trouble: Option<(Fate, String)>,
    given_up: bool,
}

impl<'a> Teardown<'a> {
    pub fn new(settings: &config::Shutdown, log: &'a dyn Fn(String)) -> Self {
        let start = Instant::now();
        let (patience_ends, deadline) = (start + settings.patience(), start + settings.timeout);
        Self { grace: settings.grace_period, start, patience_ends, deadline, log, signalled: RefCell::default() }
    }

    pub async fn run(&self) -> io::Result<Vec<Outcome>> {
        let mut all = BTreeMap::<DeviceNumber, RefCell<Progress>>::new();
        loop {
            let mut plans = plan(Path::new("/"))?;
            plans.retain(|plan| plan.backs.is_none());
            let left: Vec<_> = plans.iter().map(|plan| plan.base).collect();
            plans.retain(|plan| !all.entry(plan.base).or_insert_with(|| Progress::of(plan).into()).borrow().given_up);
            if plans.is_empty() || Instant::now() >= self.patience_ends {
                return Ok(all.into_iter().map(|(base, it)| it.into_inner().outcome(left.contains(&base))).collect());
            }
            if plans.iter().any(|plan| !plan.is_used_by_a_server() && plan.services.is_empty()) {
                plans.retain(|plan| !plan.is_used_by_a_server());
            }
            join_all(plans.iter().map(|plan| self.attempt(plan, &all[&plan.base]))).await;
        }
    }

    async fn attempt(&self, plan: &Plan, progress: &RefCell<Progress>) {
        let answered = timeout_at(self.patience_ends, self.release(plan, progress)).await;
        let (doing, attempts) = (progress.borrow().doing.clone(), progress.borrow().attempts);
        match answered {
            Ok(Ok(())) => progress.borrow_mut().given_up = attempts > ATTEMPTS,
            Ok(Err(why)) => {
                let is_last =
                    if plan.services.is_empty() { attempts >= ATTEMPTS } else { self.start.elapsed() >= self.grace };
                progress.borrow_mut().note(Fate::Held, why, is_last);
            }
            Err(_) => {
                let why = format!("no answer while trying to {doing}");
                (self.log)(format!("{}: {why}; what is not yet written to it may be lost", plan.name));
                progress.borrow_mut().note(Fate::Lost, why, true);
                let _ = timeout_at(self.deadline, self.escalate(plan)).await;
            }
        }
    }

    async fn release(&self, plan: &Plan, progress: &RefCell<Progress>) -> Result<(), String> {
        let doing = |what: String| {
            (self.log)(format!("{}: {what}", plan.name));
            progress.borrow_mut().doing = what;
        };
        // A container that only sees the volume is stopped only once unmounting within it has failed.
        let onlookers = plan.onlookers.iter().filter(|_| progress.borrow().attempts + 1 >= ATTEMPTS);
        let containers: Vec<_> = plan.containers.iter().chain(onlookers).collect();
        for first in containers.iter().filter_map(|container| container.first()) {
            doing(format!("stop {} ({})", first.workload, first.name));
        }
        join_all(containers.into_iter().map(|container| self.stop(container))).await;

        for flush in &plan.flushes {
            doing(flush.to_string());
            if let Err(error) = flush.run_in_child().await {
                progress.borrow_mut().note(Fate::Lost, format!("could not {flush}: {error}"), false);
            }
        }
        if let Some(service) = plan.services.first() {
            sleep(Duration::from_secs(1)).await;
            return Err(format!("left to systemd, as {service} uses it"));
        }
        progress.borrow_mut().attempts += 1;
        for removal in plan.removals.iter().filter(|removal| !removal.is_moot()) {
            doing(removal.to_string());
            insist(removal).await.map_err(|error| format!("could not {removal}: {error}"))?;
        }
        // Some devices vanish only a moment later.
        let attempts = progress.borrow().attempts;
        sleep(POLL * attempts.pow(2)).await;
        Ok(())
    }

    /// As a runtime does: SIGTERM to the first process, and after the grace period SIGKILL to all.
    async fn stop(&self, container: &[Process]) {
        let is_first = |process: &&Process| container.iter().all(|other| other.pid != process.parent);
        let mut kill_at = Instant::now() + self.grace;
        for first in container.iter().filter(is_first) {
            let mut signalled = self.signalled.borrow_mut();
            kill_at = *signalled.entry(first.pid).or_insert_with(|| signal(first.pid, Signal::TERM)) + self.grace;
        }
        if timeout_at(kill_at, ended(container)).await.is_err() {
            let mut members = processes::read(Path::new("/proc")).unwrap_or_else(|_| container.to_vec());
            members.retain(|process| container.iter().any(|known| known.workload == process.workload));
            members.iter().for_each(|process| _ = signal(process.pid, Signal::KILL));
            ended(container).await;
        }
    }

    async fn escalate(&self, plan: &Plan) {
        for action in plan.last_resorts.iter().filter(|action| !action.is_moot()) {
            let answer = timeout(LAST_RESORT_PATIENCE, action.run_in_child()).await;
            let result = answer.unwrap_or(Err("no answer".to_owned())).err().unwrap_or("done".to_owned());
            (self.log)(format!("{}: {action}: {result}", plan.name));
        }
    }
}

impl Progress {
    fn of(plan: &Plan) -> Self {
        Self { name: plan.name.clone(), attempts: 0, doing: "start".to_owned(), trouble: None, given_up: false }
    }

    /// A possible loss outranks anything later.
    fn note(&mut self, fate: Fate, why: String, give_up: bool) {
        self.given_up |= give_up;
        if !matches!(self.trouble, Some((Fate::Lost, _))) {
            self.trouble = Some((fate, why));
        }
    }

    fn outcome(self, is_left: bool) -> Outcome {
        let (fate, detail) = match self.trouble {
            Some((fate, why)) if is_left || fate == Fate::Lost => (fate, Some(why)),
            None if is_left && self.attempts == 0 => (Fate::Lost, Some("its turn never came".to_owned())),
            None if is_left => (Fate::Held, Some("it is still there after every step".to_owned())),
            _ => (Fate::Released, None),
        };
        Outcome { volume: self.name, fate, detail }
    }
}

async fn insist(action: &Action) -> Result<(), String> {
    for _ in 1..BUSY_RETRIES {
        if action.run_in_child().await.is_ok() {
            return Ok(());
        }
        sleep(BUSY_PAUSE).await;
    }
    action.run_in_child().await
}

async fn ended(container: &[Process]) {
    while container.iter().any(|process| processes::is_running(process.pid)) {
        sleep(POLL).await;
    }
}

/// Returns when it was sent. A process that has ended needs none.
fn signal(pid: Pid, signal: Signal) -> Instant {
    let _ = rustix::process::Pid::from_raw(pid).map(|pid| kill_process(pid, signal));
    Instant::now()
}
