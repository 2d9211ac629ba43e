//! The work that each stage needs.

use super::{Call, DrainMode, LastSteps, Lifecycle, Proof, Run, Stage, Task};
use crate::policy::drain::Removal;
use crate::policy::lock::Goal;
use crate::policy::node::{Baseline, Residents};

impl Lifecycle {
    /// The task that should be running. The driver drops any other.
    pub fn task(&self) -> Option<Task> {
        if self.retry_at.is_some() {
            return None;
        }
        let Some(run) = &self.state.run else {
            return self.audit_task();
        };
        let baseline = run.baseline.clone();
        match run.stage {
            Stage::Queued => lock_task(run, Goal::Acquire),
            Stage::Preparing | Stage::Locating => Some(Task::Inspect),
            Stage::Cordoning => Some(Task::Cordon(baseline?.node, run.token.clone())),
            Stage::Draining if run.drain == Some(DrainMode::Delete) => {
                Some(Task::Drain(baseline?, Removal::Delete, run.scope))
            }
            Stage::Draining => Some(Task::Drain(baseline?, Removal::Evict, run.scope)),
            Stage::Detaching => Some(Task::AwaitVolumes(baseline?, self.rules.volumes.delay)),
            Stage::Rebooting if run.call == Call::Accepted => None,
            Stage::Rebooting => match self.last_steps {
                LastSteps::Check => Some(Task::Check {
                    drained: baseline.filter(|_| run.drain.is_some()),
                    volumes: !run.volumes_waived,
                }),
                LastSteps::Commit => lock_task(run, Goal::Commit),
                LastSteps::Call(_) => Some(Task::Reboot),
            },
            Stage::Withdrawing => lock_task(run, Goal::Withdraw),
            Stage::Undoing | Stage::Uncordoning => Some(Task::Uncordon(baseline?.node, run.token.clone())),
            Stage::Clearing | Stage::Unmarking => Some(Task::Unmark(baseline?.node)),
            Stage::Recovering => None,
            Stage::AwaitingNode => {
                let node_alone = Baseline { residents: Residents::new(), ..baseline? };
                Some(Task::AwaitReturn(node_alone, std::time::Duration::ZERO))
            }
            Stage::Settling => Some(Task::AwaitReturn(baseline?, self.rules.settle)),
            Stage::Yielding | Stage::Releasing => lock_task(run, Goal::Release),
        }
    }

    /// A watch to run beside the task, so that `pause` and `unlock` take effect at once.
    /// Safety does not rest on it: the commit checks both.
    pub fn slot_watch(&self) -> Option<Task> {
        let run = self.state.run.as_ref()?;
        match run.stage {
            Stage::Queued | Stage::Releasing => None,
            _ if run.is_revocable() => lock_task(run, Goal::WatchSlotAndPause),
            stage if stage.is_verifying() && run.proof == Proof::Full => lock_task(run, Goal::WatchSlot),
            _ => None,
        }
    }
}

fn lock_task(run: &Run, goal: Goal) -> Option<Task> {
    Some(Task::Lock(goal, run.group.clone()?, run.token.clone()))
}
