//! The work that each stage needs.

use std::time::Duration;

use super::{Call, DrainMode, LastSteps, Lifecycle, Proof, Run, Stage, Task, Upkeep};
use crate::policy::drain::Removal;
use crate::policy::gates::{Checkpoint, Gate, GateContext};
use crate::policy::hooks::{HookContext, HookPoint};
use crate::policy::lock::Goal;
use crate::policy::node::{Baseline, Residents};

impl Lifecycle {
    /// The task that should be running. The driver drops any other.
    pub fn task(&self) -> Option<Task> {
        if self.retry_at.is_some() {
            return None;
        }
        let Some(run) = &self.state.run else {
            return self
                .audit_task()
                .or_else(|| self.may_start().then(|| Task::AwaitGates(Checkpoint::Local, self.gate_context())));
        };
        let (baseline, token) = (run.baseline.clone(), run.token.clone());
        Some(match run.stage {
            Stage::Queued => lock_task(run, Goal::Acquire)?,
            Stage::Admitting | Stage::Readmitting => Task::AwaitGates(Checkpoint::Admission, self.gate_context()),
            Stage::WarningUsers => Task::AwaitLogouts(self.gate_context()),
            Stage::Inspecting | Stage::Locating => Task::Inspect,
            Stage::Noting => Task::TakeNotes(self.gate_context()),
            Stage::Hooks(at) => Task::Hooks(HookContext {
                at,
                token,
                node: baseline.map(|baseline| baseline.node),
                cause: run.cause.clone(),
                abort: run.abort.as_ref().map(|abort| abort.cause().to_owned()),
            }),
            Stage::SettingNoout => Task::Noout(true),
            Stage::Cordoning => Task::Cordon(baseline?.node, token),
            Stage::Recounting => Task::Recount(self.gate_context(), baseline?.node),
            Stage::Draining if run.drain == Some(DrainMode::Delete) => {
                Task::Drain(baseline?, Removal::Delete, run.scope)
            }
            Stage::Draining => Task::Drain(baseline?, Removal::Evict, run.scope),
            Stage::Detaching => Task::AwaitVolumes(baseline?, self.rules.volumes.delay),
            Stage::Confirming | Stage::Rechecking => Task::AwaitGates(Checkpoint::LastCheck, self.gate_context()),
            Stage::Rebooting if run.call == Call::Accepted => return None,
            Stage::Rebooting => match self.last_steps {
                LastSteps::Check => Task::Check {
                    gate_context: self.gate_context(),
                    drained: baseline.filter(|_| run.drain.is_some()),
                    volumes: !run.volumes_waived,
                },
                LastSteps::Commit => lock_task(run, Goal::Commit)?,
                LastSteps::Call(_) => Task::Reboot { waives_inhibitors: self.gate_context().waives(Gate::Inhibitors) },
            },
            Stage::ComparingVersions => Task::CompareVersion(run.notes.clone()?.outgoing_version?),
            Stage::AwaitingNode => {
                Task::AwaitReturn(Baseline { residents: Residents::new(), ..baseline? }, Duration::ZERO)
            }
            Stage::Uncordoning => Task::Uncordon(baseline?.node, token),
            Stage::Settling => Task::AwaitReturn(baseline?, self.rules.settle),
            Stage::Rejoining => Task::Rejoin(run.notes.clone()?),
            Stage::AwaitingWorkloads => Task::AwaitWorkloads(baseline?),
            Stage::ClearingNoout => Task::Noout(false),
            Stage::Unmarking => Task::Unmark { node: baseline?.node, rebooted: run.abort.is_none() },
            Stage::Releasing => lock_task(run, Goal::Release)?,
            Stage::Withdrawing => lock_task(run, Goal::Withdraw)?,
            Stage::PausingGroup => lock_task(run, Goal::Pause(run.failure.clone()?))?,
            Stage::Shedding | Stage::Resting | Stage::Halted => return None,
        })
    }

    /// A watch to run beside the task, so that `pause`, `unlock` and a closing gate take effect at once.
    /// Safety does not rest on it: the last check and the commit look at all three.
    pub fn watch(&self) -> Option<Task> {
        let run = self.state.run.as_ref()?;
        match run.stage {
            Stage::Queued => Some(Task::WatchGates(self.gate_context())),
            Stage::Releasing => None,
            _ if run.is_revocable() => lock_task(run, Goal::WatchSlotAndPause),
            _ if run.is_verifying() && run.proof == Proof::Full => lock_task(run, Goal::WatchSlot),
            _ => None,
        }
    }

    pub fn upkeep(&self) -> Option<Upkeep> {
        let run = self.state.run.as_ref();
        if let Some(run) = run.filter(|run| must_stay_cordoned(run)) {
            return Some(Upkeep::KeepCordon(run.baseline.clone()?.node, run.token.clone()));
        }
        // From its notes on, a run may need the flag itself.
        (self.state.noout_unconfirmed && run.is_none_or(|run| run.notes.is_none())).then_some(Upkeep::ClearLateNoout)
    }

    /// Whether the Node should be tainted. `None` if its taints are not rebootd's affair.
    pub fn taint(&self) -> Option<bool> {
        (self.rules.taint || self.state.tainted).then(|| self.rules.taint && self.is_due())
    }

    pub(super) fn is_due(&self) -> bool {
        self.state.triggers.cause().is_some() && self.objection().is_none()
    }

    fn gate_context(&self) -> GateContext {
        let slot = self.state.run.as_ref().and_then(|run| Some((run.group.clone()?, run.token.clone())));
        let shares = self.state.run.iter().flat_map(|run| &run.baseline).flat_map(|it| it.shares.clone()).collect();
        GateContext { slot, waived: self.state.waived_gates.clone(), shares }
    }
}

/// From the reboot call to the uncordon. Before that, the drain itself notices a missing cordon.
fn must_stay_cordoned(run: &Run) -> bool {
    let is_unproven = match run.stage {
        Stage::Rebooting => run.call == Call::Accepted,
        Stage::Locating | Stage::ComparingVersions | Stage::AwaitingNode | Stage::Hooks(HookPoint::AfterReboot) => true,
        Stage::PausingGroup | Stage::Halted => true,
        _ => false,
    };
    is_unproven && run.has_cordoned && run.abort.is_none() && !run.back_in_service
}

fn lock_task(run: &Run, goal: Goal) -> Option<Task> {
    Some(Task::Lock(goal, run.group.clone()?, run.token.clone()))
}
