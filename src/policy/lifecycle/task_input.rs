//! Makes the tasks of the stages from a run and the settings.

use super::protocol::{RebootPlan, Rules, Task, Turn};
use super::stages::RebootStep;
use super::state::{DrainMode, RebootCall, Run, State};
use crate::baseline::Baseline;
use crate::drain::{Removal, Terms};
use crate::gates::{Checkpoint, GateContext};
use crate::hooks::{HookContext, HookPoint};
use crate::lock::Goal;
use crate::node::NodeRef;
use crate::notes::Notes;
use crate::prelude::*;
use crate::updates::package_versions;

/// What a stage's task is made from.
pub(super) struct TaskInput<'a> {
    pub run: &'a Run,
    pub rules: &'a Rules,
    pub state: &'a State,
    pub reboot_step: RebootStep,
    pub reboot_plan: &'a RebootPlan,
}

impl TaskInput<'_> {
    pub fn lock(&self, goal: Goal) -> Option<Task> {
        Some(Task::Lock(
            goal,
            self.run.group.clone()?,
            self.run.token.clone(),
        ))
    }

    pub fn gates(&self) -> GateContext {
        GateContext {
            slot: self
                .run
                .group
                .clone()
                .map(|group| (group, self.run.token.clone())),
            waived: self.state.waived_gates.clone(),
            purpose: self.state.purpose(),
            staged: self.state.staged_changes(),
            update_obstacle: self.state.update_obstacle(),
            staged_packages: package_versions(&self.state.triggers.updates()),
            has_new_update: self.run.has_new_update,
            has_cordoned: self.run.has_cordoned(),
            blockage: None,
            heeded: self.state.heeded_schedule(),
            local_replicas: self
                .run
                .baseline
                .iter()
                .flat_map(|baseline| baseline.local_replicas.clone())
                .collect(),
        }
    }

    #[expect(
        clippy::unnecessary_wraps,
        reason = "the table takes it for a task that may be skipped"
    )]
    pub fn await_gates(&self, checkpoint: Checkpoint) -> Option<Task> {
        Some(Task::AwaitGates(checkpoint, self.gates()))
    }

    #[expect(
        clippy::unnecessary_wraps,
        reason = "the table takes it for a task that may be skipped"
    )]
    pub fn hooks(&self, at: HookPoint) -> Option<Task> {
        Some(Task::Hooks(HookContext {
            at,
            token: self.run.token.clone(),
            node: self.node(),
            abort: self
                .run
                .abort
                .as_ref()
                .map(|abort| abort.cause().to_owned()),
        }))
    }

    pub fn turn(&self) -> Option<Turn> {
        let group = self.run.group.clone()?;
        let given_to = self.state.turn_given_to.clone();
        (self.run.may_give_turn()).then_some(Turn { group, given_to })
    }

    pub fn end_surge(&self) -> Option<Task> {
        Some(Task::EndSurge(self.baseline()?, self.run.token.clone()))
    }

    pub fn leave_load_balancers(&self) -> Option<Task> {
        let token = self.run.token.clone();
        Some(Task::LeaveLoadBalancers(self.baseline()?, token))
    }

    pub fn drain(&self) -> Option<Task> {
        let drain = self.run.drain?;
        let removal = if drain.mode == DrainMode::Delete {
            Removal::Delete
        } else {
            Removal::Evict
        };
        Some(Task::Drain(
            self.baseline()?,
            removal,
            drain.scope,
            self.drain_terms(),
        ))
    }

    pub fn drain_terms(&self) -> Terms {
        let waived = self
            .state
            .waiver
            .as_ref()
            .and_then(|it| it.on_drain_timeout);
        self.gates()
            .drain_terms(waived.unwrap_or(self.rules.on_timeout))
    }

    pub fn reboot(&self) -> Option<Task> {
        if self.run.call == RebootCall::Accepted {
            return None;
        }
        match self.reboot_step {
            RebootStep::Check => Some(Task::Check {
                gate_context: self.gates(),
                drained: self.baseline().filter(|_| self.run.drain.is_some()),
                volumes: !self.run.drain.is_some_and(|it| it.volumes_waived),
            }),
            RebootStep::Commit => self.lock(Goal::Commit),
            RebootStep::RebootCall(_) => Some(Task::Reboot(self.reboot_plan.clone())),
        }
    }

    pub fn baseline(&self) -> Option<Baseline> {
        self.run.baseline.clone()
    }

    /// What the return checks compare with.
    pub fn expected_baseline(&self) -> Option<Baseline> {
        let baseline = self.baseline()?;
        Some(if self.run.returns_without_boot() {
            baseline.without_containers()
        } else {
            baseline
        })
    }

    pub fn node(&self) -> Option<NodeRef> {
        Some(self.run.baseline.as_ref()?.node.clone())
    }

    pub fn notes(&self) -> Option<Notes> {
        self.run.notes.clone()
    }
}
