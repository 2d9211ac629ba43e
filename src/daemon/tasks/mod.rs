//! Performs the I/O for each task that the lifecycle asks for.

mod cordon;
mod drain;
mod gates;
mod health;
mod hooks;
mod lock;
pub mod taint;
mod volumes;

use std::time::Duration;

use super::context::Context;
use super::job::EventSender;
use super::requests;
use crate::gates::{engine, inhibitors, sessions};
use crate::host::reboot;
use crate::policy::baseline::Baseline;
use crate::policy::cordon::uncordon;
use crate::policy::gates::{Checkpoint, GateContext, Purpose};
use crate::policy::lifecycle::{Event, Task, Upkeep, Verdict};
use crate::policy::notes::Notes;
use crate::updates::{self, Replacement};

const WATCH_RETRY_DELAY: Duration = Duration::from_secs(5);

/// The lifecycle retries every failure alike, so only its message is passed on.
pub async fn run_task(context: &Context, task: Task, events: &EventSender) {
    let verdict = perform(context, task, events, |reason| {
        events.send(Event::Waiting(reason));
    })
    .await;
    events.send(Event::Verdict(
        verdict.unwrap_or_else(|error| Verdict::Failed(format!("{error:#}"))),
    ));
}

/// Runs a background watch until it has a verdict. Failures are retried and not reported, because
/// no guarantee depends on a watch.
pub async fn run_watch(context: &Context, task: Task, events: &EventSender) {
    loop {
        match perform(context, task.clone(), events, drop).await {
            Ok(verdict) => return events.send(Event::Watched(verdict)),
            Err(error) => tracing::debug!("a watch failed, and will start again: {error:#}"),
        }
        tokio::time::sleep(WATCH_RETRY_DELAY).await;
    }
}

pub async fn run_upkeep(context: &Context, work: Upkeep, events: &EventSender) {
    match work {
        Upkeep::KeepCordon(node, token) => {
            cordon::keep_cordon(context, &node, &token, events).await;
        }
        Upkeep::UndoLatePreparation => gates::undo_late_preparations(context, events).await,
    }
}

async fn perform(
    context: &Context,
    task: Task,
    events: &EventSender,
    waiting: impl Fn(String),
) -> anyhow::Result<Verdict> {
    let done = |()| Verdict::Done;
    Ok(match task {
        Task::Lock(goal, group, token) => {
            Verdict::Lock(lock::run(context, &goal, &group, &token, events, &waiting).await?)
        }
        Task::AwaitGates(checkpoint, run) => {
            gates::await_open(context, checkpoint, &run, waiting).await
        }
        Task::WatchGates(run) => gates::await_closed(context, &run).await,
        Task::AwaitLogouts(run) => sessions::await_logouts(&context.gate_input(&run), waiting)
            .await
            .map(done)?,
        Task::Inspect => {
            updates::reread(&context.config, events).await;
            Verdict::Inspected(drain::inspect(context).await?.map(Box::new))
        }
        Task::TakeNotes(run) => Verdict::Noted(take_notes(context, &run).await?),
        Task::Hooks(hooks) => hooks::run_hooks(context, &hooks, events).await,
        Task::PrepareGates(notes) => gates::prepare(context, &notes).await.map(done)?,
        Task::Cordon(node, token) => cordon::cordon(context, &node, &token, events).await?,
        Task::Recount(run, node) => {
            Verdict::Counted(gates::recount(context, &run, &node, waiting).await?)
        }
        Task::Drain(baseline, removal, scope) => {
            Verdict::Drain(drain::drain(context, baseline, removal, scope, waiting).await?)
        }
        Task::AwaitVolumes(baseline, delay) => volumes::await_release(&baseline, delay, waiting)
            .await
            .map(done)?,
        Task::Check {
            gate_context,
            drained,
            volumes,
        } => last_check(context, &gate_context, drained, volumes, events).await?,
        Task::Reboot(run) => call_for_reboot(context, &run).await,
        Task::CompareVersion(old) if updates::is_rolled_back(&old)? => Verdict::Denied(format!(
            "the update was rolled back: the host booted version {old} again"
        )),
        Task::CompareVersion(_) => Verdict::Done,
        Task::AwaitReturn(expected, settle) => {
            health::await_return(context, expected, settle, waiting).await?
        }
        Task::Uncordon(node, token) => cordon::undo(&node, |node| uncordon(node, &token)).await?,
        Task::AwaitRecovery(notes) => {
            gates::await_recovery(context, &notes, waiting).await;
            Verdict::Done
        }
        Task::AwaitWorkloads(baseline) => {
            gates::await_workloads(context, &baseline.local_replicas, waiting).await;
            Verdict::Done
        }
        Task::CleanUpGates(notes) => gates::clean_up(context, &notes).await.map(done)?,
        Task::Unmark { node, rebooted } => cordon::unmark(context, &node, rebooted, events).await?,
    })
}

async fn take_notes(context: &Context, run: &GateContext) -> anyhow::Result<Notes> {
    let mut notes = Notes::default();
    if let Replacement::Of(version) = replacement(context, run).await? {
        notes.outgoing_version = Some(version);
    }
    gates::take_notes(context, run, &mut notes).await?;
    Ok(notes)
}

async fn replacement(context: &Context, run: &GateContext) -> anyhow::Result<Replacement> {
    if !context.config.health.halt_on_rollback {
        return Ok(Replacement::Unknown);
    }
    match updates::replacement().await {
        // Waiving the `engine` gate lets an operator reboot a host whose updater does not respond.
        Err(_) if run.waives(engine::NAME) => Ok(Replacement::Unknown),
        answer => answer,
    }
}

async fn last_check(
    context: &Context,
    run: &GateContext,
    drained: Option<Baseline>,
    checks_volumes: bool,
    events: &EventSender,
) -> anyhow::Result<Verdict> {
    updates::reread(&context.config, events).await;
    if matches!(run.purpose, Purpose::Requests(_)) {
        requests::reread(context, events).await?;
    }
    if let Some(reason) = gates::denial(context, Checkpoint::LastCheck, run).await {
        return Ok(Verdict::Denied(reason));
    }
    match replacement(context, run).await? {
        Replacement::Unknown => {}
        Replacement::Nothing => events.send(Event::OutgoingVersion(None)),
        Replacement::Of(version) => events.send(Event::OutgoingVersion(Some(version))),
    }
    match drained {
        Some(baseline) => drain::check(context, &baseline, checks_volumes).await,
        None if context.config.drain.enabled && context.find_node().await?.is_some() => {
            Ok(Verdict::Undrained)
        }
        None => Ok(Verdict::Done),
    }
}

async fn call_for_reboot(context: &Context, run: &GateContext) -> Verdict {
    match reboot::reboot(
        &context.config.reboot,
        inhibitors::are_waived(&context.gate_input(run)),
    )
    .await
    {
        Ok(()) => Verdict::Done,
        Err(reboot::Error::Refused(why)) => Verdict::Refused(why),
        Err(reboot::Error::Unknown(why)) => Verdict::Failed(why),
    }
}
