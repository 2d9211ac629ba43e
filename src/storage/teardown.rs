//! Releases all volumes concurrently, under one deadline, until a survey finds nothing left.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures::FutureExt;
use futures::future::join_all;
use rustix::process::{Signal, kill_process};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::action::Action;
use super::plan::{Plan, plan};
use super::processes::{self, Process};
use crate::config;
use crate::sys::procfs::{self, Pid};

const ATTEMPTS: u32 = 3;
const POLL: Duration = Duration::from_millis(100);
const SERVICE_POLL: Duration = Duration::from_secs(1);
/// udev and a dying container let go of a device a moment after it looks free.
const BUSY_RETRIES: u32 = 10;
const BUSY_RETRY_DELAY: Duration = Duration::from_millis(300);
/// A process that outlasts SIGKILL is stuck on one volume, and must not keep its others from being
/// flushed.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
const LAST_RESORT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeOutcome {
    pub volume: String,
    pub fate: Fate,
    pub detail: Option<String>,
    /// The service processes that still use the volume.
    #[serde(skip)]
    pub awaits: Vec<Pid>,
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
    /// When to stop waiting for services and other volumes. It leaves time for a grace period and a
    /// flush.
    cut_off: Instant,
    /// After this, a call that has not returned counts as hung, and the volume is released by
    /// force.
    clean_release_deadline: Instant,
    deadline: Instant,
    log: &'a dyn Fn(String),
    /// When each container's first process got its one SIGTERM.
    signalled: RefCell<BTreeMap<Pid, Instant>>,
    /// The newest plans, and when their survey began.
    plans: RefCell<Option<(Instant, Vec<Rc<Plan>>)>>,
}

#[derive(Default)]
struct Progress {
    doing: String,
    flush_error: Option<String>,
}

impl<'a> Teardown<'a> {
    pub fn new(settings: &config::Shutdown, log: &'a dyn Fn(String)) -> Self {
        let start = Instant::now();
        let grace = settings.grace_period;
        Self {
            grace,
            cut_off: start + settings.clean_release_timeout().saturating_sub(grace) * 4 / 5,
            clean_release_deadline: start + settings.clean_release_timeout(),
            deadline: start + settings.timeout,
            log,
            signalled: RefCell::default(),
            plans: RefCell::default(),
        }
    }

    pub async fn run(&self) -> io::Result<Vec<VolumeOutcome>> {
        let (last, first): (Vec<_>, Vec<_>) = self
            .plans_since(Instant::now())?
            .into_iter()
            .partition(|plan| plan.is_used_by_a_server());
        let first = join_all(first.into_iter().map(|plan| self.release_or_force(plan))).shared();
        let last = join_all(last.into_iter().map(async |plan| {
            let _ = timeout_at(self.cut_off, first.clone()).await;
            self.release_or_force(plan).await
        }));
        let (first, last) = tokio::join!(first.clone(), last);
        Ok([first, last].concat())
    }

    /// Returns plans from a survey that began at or after `moment`. Volumes that ask at about the
    /// same time share one survey.
    fn plans_since(&self, moment: Instant) -> io::Result<Vec<Rc<Plan>>> {
        if let Some((_, plans)) = self
            .plans
            .borrow()
            .as_ref()
            .filter(|(began, _)| *began >= moment)
        {
            return Ok(plans.clone());
        }
        let began = Instant::now();
        let plans: Vec<_> = plan(Path::new("/"))?
            .into_iter()
            .filter(|it| it.backs.is_none())
            .map(Rc::new)
            .collect();
        self.plans.replace(Some((began, plans.clone())));
        Ok(plans)
    }

    /// `None` once the volume has gone.
    async fn plan_again(&self, old: &Plan, delay: Duration) -> anyhow::Result<Option<Rc<Plan>>> {
        let now = Instant::now();
        sleep(delay).await;
        let plans = self
            .plans_since(now)
            .map_err(|error| anyhow!("cannot survey the host: {error}"))?;
        Ok(plans.into_iter().find(|plan| plan.base == old.base))
    }

    async fn release_or_force(&self, mut plan: Rc<Plan>) -> VolumeOutcome {
        let volume = plan.name.clone();
        let mut progress = Progress::default();
        let answered = timeout_at(
            self.clean_release_deadline,
            self.release(&mut plan, &mut progress),
        )
        .await;
        let (fate, detail) = match (answered, progress.flush_error) {
            (Err(_), _) => {
                let why = format!("no answer while trying to {}", progress.doing);
                (self.log)(format!(
                    "{volume}: {why}; what is not yet written to it may be lost"
                ));
                let _ = timeout_at(self.deadline, self.escalate(&plan)).await;
                (Fate::Lost, Some(why))
            }
            (_, Some(error)) => (Fate::Lost, Some(error)),
            (Ok(Err(why)), None) => (Fate::Held, Some(format!("{why:#}"))),
            (Ok(Ok(())), None) => (Fate::Released, None),
        };
        let awaits = plan
            .services
            .iter()
            .flatten()
            .map(|process| process.pid)
            .collect();
        VolumeOutcome {
            volume,
            fate,
            detail,
            awaits,
        }
    }

    /// Releases a volume cleanly. Keeps `plan` current, as the caller needs it for a forced
    /// release.
    async fn release(&self, plan: &mut Rc<Plan>, progress: &mut Progress) -> anyhow::Result<()> {
        let mut attempts = 0;
        loop {
            // A container that only sees the volume is stopped only on the last attempt, as
            // unmounting within it is usually enough.
            self.stop_and_flush(plan, attempts + 1 == ATTEMPTS, progress)
                .await;
            let (failure, delay) = if plan.services.is_empty() {
                attempts += 1;
                // Some devices vanish only a moment later.
                (
                    self.remove(plan, progress).await.err(),
                    POLL * attempts.pow(2),
                )
            } else {
                (None, SERVICE_POLL)
            };
            let Some(fresh) = self.plan_again(plan, delay).await? else {
                return Ok(());
            };
            *plan = fresh;
            if let Some(service) = plan
                .services
                .iter()
                .flatten()
                .next()
                .filter(|_| Instant::now() >= self.cut_off)
            {
                bail!("left to systemd, as {} uses it", service.workload);
            }
            if attempts == ATTEMPTS {
                return Err(
                    failure.unwrap_or_else(|| anyhow!("it is still there after every step"))
                );
            }
        }
    }

    async fn stop_and_flush(&self, plan: &Plan, onlookers_too: bool, progress: &mut Progress) {
        let containers = || {
            plan.containers
                .iter()
                .chain(plan.onlookers.iter().filter(|_| onlookers_too))
        };
        for first in containers().filter_map(|container| container.first()) {
            self.begin(
                plan,
                format!("stop {} ({})", first.workload, first.name),
                progress,
            );
        }
        join_all(containers().map(|container| self.stop(container))).await;
        for flush in &plan.flushes {
            self.begin(plan, flush.to_string(), progress);
            if let Err(error) = flush.run_in_child().await {
                progress.flush_error = Some(format!("could not {flush}: {error}"));
            }
        }
    }

    async fn remove(&self, plan: &Plan, progress: &mut Progress) -> anyhow::Result<()> {
        for removal in plan.removals.iter().filter(|removal| !removal.is_moot()) {
            self.begin(plan, removal.to_string(), progress);
            insist(removal)
                .await
                .map_err(|error| anyhow!("could not {removal}: {error}"))?;
        }
        Ok(())
    }

    fn begin(&self, plan: &Plan, step: String, progress: &mut Progress) {
        if step != progress.doing {
            (self.log)(format!("{}: {step}", plan.name));
        }
        progress.doing = step;
    }

    /// Stops a container as a runtime does: SIGTERM to its first process, and SIGKILL to all of its
    /// processes after the grace period.
    async fn stop(&self, container: &[Process]) {
        let is_first =
            |process: &&Process| container.iter().all(|other| other.pid != process.parent);
        let mut kill_at = Instant::now() + self.grace;
        for first in container.iter().filter(is_first) {
            let mut signalled = self.signalled.borrow_mut();
            kill_at = *signalled
                .entry(first.pid)
                .or_insert_with(|| signal(first.pid, Signal::TERM))
                + self.grace;
        }
        if timeout_at(kill_at, ended(container)).await.is_err() {
            let mut members =
                processes::read(Path::new("/proc")).unwrap_or_else(|_| container.to_vec());
            members.retain(|process| {
                container
                    .iter()
                    .any(|known| known.workload == process.workload)
            });
            for process in &members {
                _ = signal(process.pid, Signal::KILL);
            }
            let _ = timeout(KILL_TIMEOUT, ended(container)).await;
        }
    }

    async fn escalate(&self, plan: &Plan) {
        for action in plan.last_resorts.iter().filter(|action| !action.is_moot()) {
            let answer = timeout(LAST_RESORT_TIMEOUT, action.run_in_child()).await;
            let result = match answer {
                Ok(Ok(())) => "done".to_owned(),
                Ok(Err(error)) => format!("{error:#}"),
                Err(_) => "no answer".to_owned(),
            };
            (self.log)(format!("{}: {action}: {result}", plan.name));
        }
    }
}

async fn insist(action: &Action) -> anyhow::Result<()> {
    for _ in 1..BUSY_RETRIES {
        if action.run_in_child().await.is_ok() {
            return Ok(());
        }
        sleep(BUSY_RETRY_DELAY).await;
    }
    action.run_in_child().await
}

async fn ended(container: &[Process]) {
    while container
        .iter()
        .any(|process| procfs::is_running(process.pid))
    {
        sleep(POLL).await;
    }
}

/// Sends the signal and returns the time. Errors are ignored, as the process may have ended.
fn signal(pid: Pid, signal: Signal) -> Instant {
    let _ = rustix::process::Pid::from_raw(pid).map(|pid| kill_process(pid, signal));
    Instant::now()
}
