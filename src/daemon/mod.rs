//! The loop that feeds inputs to the lifecycle, stores its state, and runs its tasks.

mod banner;
pub mod context;
mod first_start;
mod fleet_settings;
pub mod history;
mod inbox;
pub mod job;
mod loaded_settings;
pub mod publish;
mod settings_watch;
pub mod snapshot;
#[cfg(test)]
pub mod stand_in;
pub mod tasks;
mod waits;

use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use policy::lifecycle::{EventKind, Input, Lifecycle, Stage, State, Task, Upkeep};
use policy::phase::Phase;
use policy::requests::Request;
use policy::time::Uptime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use self::context::Context;
use self::job::JobSlot;
use self::snapshot::SettingsFiles;
use crate::config::last_good;
use crate::control::{self, Message, Response};
use crate::fleet::settings::Comparison;
use crate::host::coordinator::{self, Coordinator};
use crate::host::{identity, notify, systemctl};
use crate::lock::LockMemory;
use crate::state_file::{self, StateFile};
use crate::sys::clock;
use crate::telemetry::{self, LogFields};
use crate::{config, updates};

/// How long an idle host keeps its Kubernetes clients, which is enough to send its last Events and
/// notices.
const IDLE_DELAY: Duration = Duration::from_secs(10);

/// The daemon starts without an answer that takes longer.
const START_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    State(#[from] state_file::Error),
    #[error(transparent)]
    Identity(#[from] identity::Error),
    #[error(transparent)]
    Coordinator(#[from] coordinator::Error),
    #[error("cannot start: {0}")]
    Setup(#[from] std::io::Error),
}

/// Runs until SIGTERM or SIGINT. Stopping undoes nothing: the next start resumes.
pub async fn run(config_file: Option<&Path>) -> Result<(), Error> {
    telemetry::start();
    let ended = async { Daemon::new(config_file).await?.serve(config_file).await }.await;
    ended.inspect_err(|error| {
        let kind = if matches!(error, Error::Config(_)) {
            EventKind::BadConfig
        } else {
            EventKind::BadState
        };
        telemetry::event(kind, &error.to_string(), &LogFields::default());
        notify::status(&error.to_string());
    })
}

/// An upgrade in the middle of a reboot may find no copy of the settings that it can read.
fn settings_to_finish_with(config_file: Option<&Path>) -> Option<config::Loaded> {
    state_file::read().ok()??.run?;
    config::load_known_keys(config_file).ok()
}

fn lock_memory_in(file: Rc<StateFile>, state: &State) -> LockMemory {
    let stored = file.content().lock;
    LockMemory::new(
        stored,
        &state.host,
        state.last_token.as_ref(),
        move |memory| {
            if let Err(error) = file.save_lock_memory(memory) {
                tracing::warn!("{error}");
            }
        },
    )
}

struct Daemon {
    lifecycle: Lifecycle,
    state_file: Rc<StateFile>,
    /// `None` while the daemon has only run with `dry_run`, as another coordinator may be at work.
    coordinator: Option<Coordinator>,
    settings: config::Loaded,
    files: SettingsFiles,
    context: Rc<Context>,
    task: JobSlot<Task>,
    watch: JobSlot<Task>,
    triggers: JobSlot<()>,
    taint: JobSlot<bool>,
    upkeep: JobSlot<Upkeep>,
    publisher: JobSlot<()>,
    first_checks: JobSlot<()>,
    /// Whether the copy on disk has the settings that the daemon runs with.
    has_saved_settings: bool,
    status_line: String,
    logged_stage: Option<Stage>,
    clock_steps: clock::Steps,
    /// When to drop the Kubernetes clients, whose connection pools would keep waking an idle host.
    drop_clients_at: Option<Uptime>,
}

impl Daemon {
    async fn new(config_file: Option<&Path>) -> Result<Self, Error> {
        let (settings, failure) = match config::load_with_origins(Path::new("/"), config_file) {
            Ok(settings) => (settings, None),
            Err(error) => match last_good::read(config_file)
                .or_else(|| settings_to_finish_with(config_file))
            {
                Some(settings) => (settings, Some(error)),
                None => return Err(error.into()),
            },
        };
        let (host, boot) = (identity::host_id()?, identity::boot_id()?);
        let files = SettingsFiles {
            problem: None,
            is_stale: failure.is_some(),
        };
        if let Some(error) = failure {
            let message =
                format!("running with the last good settings, and starting no reboot: {error}");
            telemetry::event(EventKind::BadConfig, &message, &LogFields::default());
        }
        let state_file = Rc::new(StateFile::open()?);
        let mut entropy = [0; 16];
        rustix::rand::getrandom(&mut entropy, rustix::rand::GetRandomFlags::empty())
            .map_err(std::io::Error::from)?;
        let lifecycle = Lifecycle::resume(
            Some(state_file.content().lifecycle),
            host.clone(),
            boot.clone(),
            settings.config.rules(),
            u128::from_ne_bytes(entropy),
            clock::now(),
        );
        let lock_memory = lock_memory_in(Rc::clone(&state_file), lifecycle.state());
        let context = Context::new(settings.config.clone(), host, boot, lock_memory);
        context.settings_summary.replace(settings.summary());
        Ok(Self {
            lifecycle,
            state_file,
            coordinator: if settings.config.dry_run {
                None
            } else {
                Some(Coordinator::acquire().await?)
            },
            settings,
            files,
            context: Rc::new(context),
            task: JobSlot::EMPTY,
            watch: JobSlot::EMPTY,
            triggers: JobSlot::EMPTY,
            taint: JobSlot::EMPTY,
            upkeep: JobSlot::EMPTY,
            publisher: JobSlot::EMPTY,
            first_checks: JobSlot::EMPTY,
            has_saved_settings: false,
            status_line: String::new(),
            logged_stage: None,
            clock_steps: clock::Steps::from_now(),
            drop_clients_at: None,
        })
    }

    async fn serve(mut self, config_file: Option<&Path>) -> Result<(), Error> {
        let mut hangup = signal(SignalKind::hangup())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut messages = pin!(control::listen()?);
        let mut update_engine = self
            .context
            .job(async |_, inputs| updates::engine::watch(inputs).await);
        let watchdog = notify::watchdog_interval();
        let next_heartbeat = || watchdog.map(|interval| clock::now() + interval);
        let mut heartbeat = next_heartbeat();

        let mut settings_problems = settings_watch::problems(config_file);
        let mut versions = self.context.versions.subscribe();
        let mut comparisons = self.context.fleet_settings.subscribe();
        self.start().await;
        notify::ready();

        loop {
            tokio::select! {
                input = self.task.next() => {
                    if let Input::Verdict(_) = input {
                        self.task = JobSlot::EMPTY;
                    }
                    self.step(input);
                }
                input = self.watch.next() => self.step(input),
                input = self.triggers.next() => self.step(input),
                input = self.taint.next() => self.step(input),
                input = self.publisher.next() => self.step(input),

                input = self.first_checks.next() => self.step(input),
                Some(problem) = settings_problems.next() => {
                    self.files.problem = problem;
                    if self.files.is_stale && self.files.problem.is_none() {
                        self.reload(config_file).await;
                    }
                    self.report();
                }
                _ = versions.changed() => self.report(),
                _ = comparisons.changed() => self.on_fleet_settings(config_file).await,
                input = self.upkeep.next() => self.step(input),
                input = update_engine.next() => {
                    // update_engine creates its trigger file before it reports the update, so the
                    // lifecycle must learn of the two in that order.
                    self.step(Input::Trigger(updates::files::scan(&self.context.config)));
                    self.step(input);
                }
                () = clock::sleep_until(self.lifecycle.wake_at()) => self.step(Input::Timer),
                Some((message, client)) = messages.next() => {
                    let response = self.answer(message, client.is_root, config_file);
                    client.respond(&response).await;
                }
                () = clock::sleep_until_time(self.lifecycle.next_expiry()) => self.step(Input::Timer),
                // The heartbeat is sent from this loop, so that systemd's watchdog notices if the
                // loop hangs.
                () = clock::sleep_until(heartbeat) => {
                    notify::alive();
                    heartbeat = next_heartbeat();
                }
                () = clock::sleep_until(self.drop_clients_at) => {
                    self.drop_clients_at = None;
                    crate::kubernetes::forget_clients();
                    crate::sys::heap::trim();
                }
                _ = hangup.recv() => {
                    self.reload(config_file).await;
                    self.report();
                    // A file that is not watched may have changed.
                    settings_problems = settings_watch::problems(config_file);
                }
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        // The jobs end first, so that none acts while the daemon is stopping.
        let context = Rc::clone(&self.context);
        let run = self.lifecycle.state().run.clone();
        drop(self);
        tokio::join!(
            publish::inventory::publish_stop(&context),
            tasks::leave_queue(&context, run)
        );
        Ok(())
    }

    /// Opens the stored data, and takes the first steps.
    async fn start(&mut self) {
        self.log(
            EventKind::Started,
            concat!("rebootd ", env!("REBOOTD_VERSION"), " started"),
        );
        self.log_caveats();
        if let Err(error) = self.context.history.open() {
            self.log(
                EventKind::BadState,
                &format!(
                    "{error}; it is left as it is, and no history is kept until it is moved away"
                ),
            );
        }
        // Both are needed before the first step, which may end a run and write its history.
        let (soft_reboots, booted) = tokio::join!(
            timeout(START_TIMEOUT, systemctl::soft_reboots()),
            timeout(START_TIMEOUT, publish::versions::read_booted(&self.context)),
        );
        let soft_reboots = soft_reboots.ok().and_then(|count| count.ok()?);
        self.lifecycle
            .step(Input::SoftReboots(soft_reboots), clock::now());
        if matches!(booted, Ok(Ok(()))) {
            let version = self.context.versions.borrow().booted.clone();
            self.lifecycle
                .step(Input::BootedVersion(version), clock::now());
        }
        if !last_good::exists() {
            // No task starts between these steps.
            for input in first_start::look_for_triggers(&self.context.config).await {
                self.lifecycle.step(input, clock::now());
            }
            self.first_checks.run(Some(()), |()| {
                self.context
                    .job(async |context, inputs| first_start::run_checks(context, inputs).await)
            });
        }
        // Scan the trigger files before any task starts, because a stored trigger's file may have
        // been removed while the daemon was down.
        self.step(Input::Trigger(updates::files::scan(&self.context.config)));
    }

    /// It must be called before each input, as that may bring a time by the clock as it now is.
    fn notice_clock_being_set(&mut self) {
        if let Some(step) = self.clock_steps.take() {
            self.lifecycle.step(Input::ClockSet(step), clock::now());
        }
    }

    fn step(&mut self, input: Input) {
        self.notice_clock_being_set();
        self.lifecycle.step(input, clock::now());
        // If saving fails, `follow_lifecycle` tells the lifecycle, which retries.
        let _ = self.follow_lifecycle();
    }

    /// Saves the lifecycle's state, and only then starts or cancels jobs to match it.
    fn follow_lifecycle(&mut self) -> Result<(), state_file::Error> {
        // This comes first, so that no task starts under a waiver that has ended.
        let time = clock::time();
        if self.lifecycle.next_expiry().is_some_and(|end| end <= time) {
            self.lifecycle.step(Input::WallClock(time), clock::now());
        }
        self.log_change_of_stage();
        let saved = self.save();
        if let Err(error) = &saved {
            self.lifecycle
                .step(Input::Unsaved(error.to_string()), clock::now());
        }
        self.report();
        if !self.lifecycle.state().may_be_going_down() {
            updates::updaters::release();
        }

        let context = &self.context;
        self.task.run(self.lifecycle.task(), |task| {
            context.job(async |context, inputs| tasks::run_task(context, task, inputs).await)
        });
        self.watch.run(self.lifecycle.watch(), |task| {
            context.job(async |context, inputs| tasks::run_watch(context, task, inputs).await)
        });
        self.upkeep.run(self.lifecycle.upkeep(), |work| {
            context.job(async |context, inputs| tasks::run_upkeep(context, work, inputs).await)
        });
        self.triggers.run(Some(()), |()| {
            context.job(async |context, inputs| updates::watch(&context.config, inputs).await)
        });
        self.publisher.run(Some(()), |()| {
            context.job(async |context, inputs| publish::publish_status(context, inputs).await)
        });

        self.taint.run(self.lifecycle.taint(), |wanted| {
            let was_wanted = self.lifecycle.state().tainted;
            context.job(async move |context, inputs| {
                tasks::taint::set_taint(context, wanted, was_wanted, inputs).await;
            })
        });
        saved
    }

    fn log_change_of_stage(&mut self) {
        let stage = self.lifecycle.state().run.as_ref().map(|run| run.stage);
        let before = std::mem::replace(&mut self.logged_stage, stage);
        if before != stage {
            let name =
                |stage: Option<_>| stage.map_or("no run".to_owned(), |stage| format!("{stage:?}"));
            tracing::debug!("stage: {} -> {}", name(before), name(stage));
        }
    }

    /// The settings come second, as their copy also says that the first start is over. A host that
    /// cannot save them starts nothing.
    fn save(&mut self) -> Result<(), state_file::Error> {
        self.state_file.save_lifecycle(self.lifecycle.state())?;
        if !self.has_saved_settings {
            last_good::save(&self.settings).map_err(state_file::Error::Settings)?;
            self.has_saved_settings = true;
        }
        Ok(())
    }

    fn answer(&mut self, message: Message, is_root: bool, config_file: Option<&Path>) -> Response {
        match message {
            Message::Status => Response::Status {
                status: self.context.status_of(&self.lifecycle).into(),
                wanted_since: self.context.snapshot().wanted_since,
            },
            Message::Settings => Response::Settings(
                loaded_settings::settings(&self.settings, config_file, is_root).into(),
            ),
            Message::Order(request) => self.obey(*request),
        }
    }

    fn obey(&mut self, request: Request) -> Response {
        self.notice_clock_being_set();
        match self
            .lifecycle
            .command(request, clock::now())
            .map(|done| (done, self.follow_lifecycle()))
        {
            Ok((done, Ok(()))) => Response::Done(done),
            Ok((done, Err(error))) => {
                Response::Refused(format!("{done}, but it waits, as the daemon {error}"))
            }
            Err(refusal) => Response::Refused(refusal.0),
        }
    }

    async fn load_settings(&mut self, config_file: Option<&Path>) -> Result<(), Error> {
        let loaded = config::load_with_origins(Path::new("/"), config_file);
        self.files.is_stale = loaded.is_err();
        let settings = loaded?;
        if !settings.config.dry_run && self.coordinator.is_none() {
            self.coordinator = Some(Coordinator::acquire().await?);
        }
        self.context.settings_summary.replace(settings.summary());
        self.settings = settings;
        self.has_saved_settings = false;
        Ok(())
    }

    async fn on_fleet_settings(&mut self, config_file: Option<&Path>) {
        let comparison = self.context.fleet_settings.borrow().clone();
        match comparison {
            Some(Comparison::Changed(new)) => {
                // The copy comes first, so that a restart cannot go back to older settings.
                if let Err(error) = new.save_copy() {
                    return self.log(EventKind::BadState, &error.to_string());
                }
                self.context.fleet_settings.send_replace(None);
                self.reload(config_file).await;
                self.report();
            }
            Some(Comparison::Bad(problem) | Comparison::Vanished(problem)) => {
                self.log(EventKind::BadConfig, &problem);
            }
            Some(Comparison::Same) | None => {}
        }
    }

    async fn reload(&mut self, config_file: Option<&Path>) {
        if let Err(error) = self.load_settings(config_file).await {
            return self.log(
                EventKind::BadConfig,
                &format!("keeping the old settings: {error}"),
            );
        }
        let config = self.settings.config.clone();
        self.log(EventKind::Reloaded, "the configuration is reloaded");
        if config == self.context.config {
            return;
        }
        self.context = Rc::new(self.context.reloaded(config));
        self.log_caveats();
        // Tasks start again with the new settings, except those that must not be cut short.
        if !matches!(self.task.key(), Some(Task::Reboot(_) | Task::Hooks(_))) {
            self.task = JobSlot::EMPTY;
        }
        self.watch = JobSlot::EMPTY;
        self.triggers = JobSlot::EMPTY;
        self.taint = JobSlot::EMPTY;
        self.publisher = JobSlot::EMPTY;
        self.upkeep = JobSlot::EMPTY;
        self.step(Input::Reloaded(self.context.config.rules().into()));
    }

    fn report(&mut self) {
        let events = self.lifecycle.take_events();
        for event in &events {
            self.log(event.kind, &event.message);
        }
        if let Err(error) = history::follow(&self.context, &self.lifecycle, &events) {
            self.log(EventKind::BadState, &error.to_string());
        }
        self.context.take_snapshot(&self.lifecycle, &self.files);
        if !self.context.config.dry_run {
            self.context.node_events.add(&events);
        }
        let line = format!("{}: {}", self.lifecycle.phase(), self.lifecycle.reason());
        if line != self.status_line {
            notify::status(&line);
            self.status_line = line;
            self.drop_clients_at =
                (self.lifecycle.phase() == Phase::Idle).then(|| clock::now() + IDLE_DELAY);
        }
        let banner = banner::of(&self.lifecycle, &self.context.config);
        if let Some(Err(error)) = self.coordinator.as_mut().map(|it| it.show(banner)) {
            self.log(
                EventKind::BadState,
                &format!("cannot update the login banner: {error}"),
            );
        }
    }

    fn log_caveats(&self) {
        for caveat in self.context.config.caveats() {
            self.log(
                EventKind::Caveat,
                &format!("{}; {}", caveat.message, caveat.fix),
            );
        }
    }

    fn log(&self, kind: EventKind, message: &str) {
        let fields = LogFields {
            phase: Some(self.lifecycle.phase()),
            group: Some(self.context.config.group().name),
        };
        telemetry::event(kind, message, &fields);
    }
}
