//! Performs the I/O for each task that the lifecycle asks for.

mod conflicts;
mod cordon;
mod drain;
pub mod evictions;
mod gates;
mod health;
mod hooks;
mod jobs;
mod load_balancers;
mod lock;
mod obstacles;
mod reboot;
mod rehearsal;
mod surge;
pub mod taint;
mod volumes;

use std::time::Duration;

use policy::baseline::Baseline;
use policy::cordon::uncordon;
use policy::gates::{Checkpoint, GateContext, Purpose};
use policy::lifecycle::{Input, Task, Upkeep, Verdict};
use policy::notes::Notes;

pub use self::lock::leave_queue;
use super::context::Context;
use super::inbox;
use super::job::InputSender;
use crate::gates::{GateSet, engine, sessions};
use crate::host::services;
use crate::sys::clock;
use crate::updates::engine::Replacement;
use crate::updates::{self, updaters};

const WATCH_RETRY_DELAY: Duration = Duration::from_secs(5);

/// The lifecycle retries every failure alike, so only its message is passed on.
pub async fn run_task(context: &Context, task: Task, inputs: &InputSender) {
    let verdict = perform(context, task, inputs, |reason| {
        inputs.send(Input::Waiting(reason));
    })
    .await;
    inputs.send(Input::Verdict(
        verdict.unwrap_or_else(|error| Verdict::Failed(format!("{error:#}"))),
    ));
}

/// Runs a background watch until it has a verdict. Failures are retried and not reported, because
/// no guarantee depends on a watch.
pub async fn run_watch(context: &Context, task: Task, inputs: &InputSender) {
    loop {
        match perform(context, task.clone(), inputs, drop).await {
            Ok(verdict) => return inputs.send(Input::Watched(verdict)),
            Err(error) => tracing::debug!("a watch failed, and will start again: {error:#}"),
        }
        tokio::time::sleep(WATCH_RETRY_DELAY).await;
    }
}

pub async fn run_upkeep(context: &Context, work: Upkeep, inputs: &InputSender) {
    match work {
        Upkeep::KeepCordon(node, token, membership) => {
            cordon::keep_cordon(context, &node, &token, membership, inputs).await;
        }
        Upkeep::KeepSurge(baseline, token) => surge::keep(&baseline, &token, inputs).await,
        Upkeep::UndoLatePreparation => gates::undo_late_preparations(context, inputs).await,
        Upkeep::LockUpdates(unlocked) => reboot::lock_updates(&unlocked, inputs).await,
    }
}

async fn perform(
    context: &Context,
    task: Task,
    inputs: &InputSender,
    waiting: impl Fn(String),
) -> anyhow::Result<Verdict> {
    let done = |()| Verdict::Done;
    Ok(match task {
        Task::Lock(goal, group, token) => {
            Verdict::Lock(lock::run(context, &goal, &group, &token, inputs, &waiting).await?)
        }
        Task::AwaitGates(checkpoint, run) => {
            gates::await_open(context, checkpoint, &run, waiting).await
        }
        Task::Rehearse(run, on_drain_timeout) => {
            rehearsal::rehearse(context, &run, on_drain_timeout, inputs).await
        }
        Task::WatchGates(run) => gates::await_closed(context, &run).await,
        Task::OfferTurn(turn, terms) => jobs::offer_turn(context, &turn, terms).await,
        Task::AwaitLogouts(run) => sessions::await_logouts(&context.gate_input(&run), waiting)
            .await
            .map(done)?,
        Task::Inspect => {
            updates::reread_triggers(&context.config, inputs).await;
            Verdict::Inspected(drain::inspect(context).await?.map(Box::new))
        }
        Task::TakeNotes(run) => Verdict::Noted(take_notes(context, &run, inputs).await?),
        Task::Hooks(hooks) => {
            let verdict = hooks::run_hooks(context, &hooks, inputs).await;
            context.kubelet_disturbed_at.set(clock::time());
            verdict
        }
        Task::PrepareGates(notes) => gates::prepare(context, &notes).await,
        Task::Cordon(node, token) => cordon::cordon(context, &node, &token, inputs).await?,
        Task::Recount(run, baseline, terms) => {
            obstacles::recount(context, &run, &baseline, terms, waiting).await?
        }
        Task::AwaitJobs(baseline, turn, terms) => {
            jobs::await_end(context, &baseline, turn.as_ref(), terms, waiting).await?
        }
        Task::Surge(baseline, token, terms) => {
            surge::start(context, &baseline, &token, terms, inputs, waiting).await?
        }
        Task::EndSurge(baseline, token) => surge::end(&baseline, &token, inputs).await?,
        Task::LeaveLoadBalancers(baseline, token) => {
            load_balancers::leave(context, &baseline, &token, inputs, waiting).await?
        }
        Task::WaitUntil(moment) => {
            clock::sleep_until(Some(moment)).await;
            Verdict::Done
        }
        Task::Drain(baseline, removal, scope, terms) => {
            drain::drain(context, baseline, removal, scope, terms, inputs, waiting).await?
        }
        Task::AwaitVolumes(baseline, delay) => {
            volumes::await_release(&baseline, delay, waiting).await?
        }
        Task::Check {
            gate_context,
            drained,
            volumes,
        } => last_check(context, &gate_context, drained, volumes, inputs).await?,
        Task::Reboot(order) => reboot::call_for_reboot(context, &order).await,
        Task::CompareVersion { outgoing, updates } => {
            reboot::compare_version(context, outgoing.as_deref(), &updates, inputs, waiting).await?
        }
        Task::AwaitReturn(expected, settle) => {
            health::await_return(context, expected, settle, waiting).await?
        }
        Task::Uncordon(node, token) => cordon::undo(&node, |node| uncordon(node, &token)).await?,
        Task::AwaitRecovery { notes, has_booted } => {
            gates::await_recovery(context, &notes, has_booted, waiting).await
        }
        Task::AwaitWorkloads(baseline) => {
            gates::await_workloads(context, &baseline.local_replicas, waiting).await
        }
        Task::CheckEvictions { keeps_slot } => {
            evictions::check(context, keeps_slot).await.map(done)?
        }
        Task::CleanUpGates(notes) => GateSet::new(&context.config)
            .clean_up(&notes)
            .await
            .map(done)?,
        Task::Unmark { node, rebooted } => cordon::unmark(context, &node, rebooted, inputs).await?,
    })
}

async fn take_notes(
    context: &Context,
    run: &GateContext,
    inputs: &InputSender,
) -> anyhow::Result<Notes> {
    // The last check needs the updaters' answers, so a drain is in vain without them.
    unless_waived(run, updaters::reread(&context.config, inputs).await)?;
    let mut notes = Notes::default();
    if let Replacement::Of(version) = replacement(context, run).await? {
        notes.outgoing_version = Some(version);
    }
    if context.gate_input(run).awaits_services().await? {
        notes.services = services::running().await?;
    }
    let gates = GateSet::new(&context.config);
    notes.gates = gates.take_notes(&context.gate_input(run)).await?;
    Ok(notes)
}

async fn replacement(context: &Context, run: &GateContext) -> anyhow::Result<Replacement> {
    if !context.config.health.halt_on_rollback {
        return Ok(Replacement::Unknown);
    }
    let answer = updates::engine::replacement().await;
    Ok(unless_waived(run, answer)?.unwrap_or(Replacement::Unknown))
}

/// Waiving the `engine` gate lets an operator reboot a host whose updater does not respond.
fn unless_waived<T>(run: &GateContext, answer: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match answer {
        Err(_) if run.waives(engine::NAME) => Ok(None),
        answer => answer.map(Some),
    }
}

async fn last_check(
    context: &Context,
    run: &GateContext,
    drained: Option<Baseline>,
    checks_volumes: bool,
    inputs: &InputSender,
) -> anyhow::Result<Verdict> {
    updates::reread_triggers(&context.config, inputs).await;
    unless_waived(run, updaters::reread(&context.config, inputs).await)?;
    if matches!(run.purpose, Purpose::Requests(_)) {
        inbox::reread(context, inputs).await?;
    }
    let (gates, input) = (GateSet::new(&context.config), context.gate_input(run));
    if let Err(denial) = gates.check(&input, Checkpoint::LastCheck).await {
        return Ok(Verdict::Denied(denial.to_string()));
    }
    match replacement(context, run).await? {
        Replacement::Unknown => {}
        Replacement::Nothing => inputs.send(Input::OutgoingVersion(None)),
        Replacement::Of(version) => inputs.send(Input::OutgoingVersion(Some(version))),
    }
    match drained {
        Some(baseline) => drain::check(context, &baseline, checks_volumes).await,
        None if context.config.drain.enabled && context.find_node().await?.is_some() => {
            Ok(Verdict::Undrained)
        }
        None => Ok(Verdict::Done),
    }
}
