//! Handles an operator's `rebootd reboot`, `rebootd cancel` and `rebootd maintenance` commands.

use super::{Abort, Audit, Command, Lifecycle, NoticeKind, RebootCall, ReturnChecks, Stage};
use crate::policy::ids::GateName;
use crate::policy::operator::{Attribution, Maintenance};
use crate::policy::reason::Reason;
use crate::policy::time::Uptime;
use crate::policy::triggers::{Source, Stamp, TriggerEvent};

/// The message for the operator, whether the command is accepted or refused.
pub(super) type Reply = Result<&'static str, Reason>;

impl Lifecycle {
    pub fn command(&mut self, command: Command, now: Uptime) -> Reply {
        self.now = now;
        self.call_is_new = false;
        let done = self.obey(command)?;
        self.notify(NoticeKind::Commanded, format!("by an operator: {done}"));
        self.reconcile();
        Ok(done)
    }

    pub(super) fn obey(&mut self, command: Command) -> Reply {
        match command {
            Command::Reboot {
                skip_gates,
                requester,
            } => self.request_reboot(skip_gates, requester),
            Command::StartMaintenance {
                skip_gates,
                maintenance,
            } => self.start_maintenance(skip_gates, maintenance),
            Command::EndMaintenance => Ok(self.end_maintenance()),
            Command::Cancel => self.cancel(false),
            Command::ForceCancel => self.cancel(true),
        }
    }

    /// Waives the gates, and ends any backoff, for an attempt that an operator asks for.
    fn allow_attempt(&mut self, skip_gates: Vec<GateName>) -> Result<(), Reason> {
        if let Some(objection) = self.objection() {
            return Err(Reason::new(objection));
        }
        let list = |gates: &[GateName]| {
            gates
                .iter()
                .map(|gate| &**gate)
                .collect::<Vec<_>>()
                .join(", ")
        };
        if let Some(unknown) = skip_gates
            .iter()
            .find(|gate| !self.rules.gates.contains(gate))
        {
            return Err(Reason(format!(
                "there is no gate {unknown}; the gates are {}",
                list(&self.rules.gates)
            )));
        }
        if !skip_gates.is_empty() {
            self.notify(
                NoticeKind::GatesWaived,
                format!("an operator waived for one reboot: {}", list(&skip_gates)),
            );
        }
        self.state.waived_gates.extend(skip_gates);
        self.state.aborts = 0;
        self.state.backoff = None;
        if let Some(run) = &mut self.state.run {
            // The operator has seen any failure and wants a retry, so no backoff applies.
            run.abort = (run.abort.take()).map(|abort| Abort::CalledOff(abort.cause().to_owned()));
        }
        Ok(())
    }

    fn request_reboot(
        &mut self,
        skip_gates: Vec<GateName>,
        requester: Option<Attribution>,
    ) -> Reply {
        self.allow_attempt(skip_gates)?;
        self.state
            .triggers
            .observe(TriggerEvent::Raised(Source::Operator, Stamp::new()));
        self.state.requester = requester.or(self.state.requester.take());
        match &mut self.state.run {
            Some(run) if run.stage == Stage::Rebooting && run.call == RebootCall::Accepted => {
                run.call = RebootCall::Unknown;
                self.enter(Stage::Rebooting);
                Ok("calling for the reboot again")
            }
            _ if self.state.maintenance.is_some() => Ok(
                "reboot requested; it follows the maintenance, unless the host boots before that",
            ),
            Some(run) if run.stage.is_outbound() => Ok("a reboot is already under way"),
            Some(_) => Ok("reboot requested; it follows once the last attempt has ended"),
            None => Ok("reboot requested"),
        }
    }

    fn start_maintenance(&mut self, skip_gates: Vec<GateName>, maintenance: Maintenance) -> Reply {
        if self.is_in_maintenance() {
            return Ok("the host is already in maintenance");
        }
        self.allow_attempt(skip_gates)?;
        self.state.maintenance = Some(maintenance);
        Ok(match &self.state.run {
            Some(run) if !run.is_revocable() => {
                "maintenance requested; it follows once the last attempt has ended"
            }
            _ => "maintenance requested",
        })
    }

    fn end_maintenance(&mut self) -> &'static str {
        if self.state.maintenance.take().is_none() {
            return "no maintenance was under way";
        }
        // A reboot that is wanted as well must not inherit them.
        self.state.waived_gates.clear();
        if !self.is_in_maintenance() {
            return "the maintenance is called off";
        }
        self.advance();
        "the maintenance is over; the return checks follow"
    }

    fn is_in_maintenance(&self) -> bool {
        self.state
            .run
            .as_ref()
            .is_some_and(|run| run.stage == Stage::Maintenance)
    }

    fn cancel(&mut self, force: bool) -> Reply {
        if self.is_in_maintenance() && self.state.triggers.cause().is_none() {
            return Err(Reason::new(
                "the host is in maintenance; `rebootd maintenance end` ends that",
            ));
        }
        let wanted = self.state.is_wanted_out();
        let answer = match &mut self.state.run {
            Some(run) if run.stage.is_outbound() => {
                if !force && run.call != RebootCall::NotMade {
                    return Err(Reason::new(
                        "the reboot is committed; if the host is not going down, use --force",
                    ));
                }
                run.call = RebootCall::NotMade;
                self.abort(Abort::CalledOff("an operator cancelled it".to_owned()));
                "reboot cancelled"
            }
            Some(run)
                if force
                    && self.failures > 0
                    && let Some(answer) = run.stage.row().force_cancel_reply =>
            {
                let stage = run.stage;
                self.give_up_undoing(stage);
                answer
            }
            Some(run) if run.is_verifying() && force => {
                self.relax_return_checks(ReturnChecks::Waived);
                "return checks waived"
            }
            _ if wanted => "reboot cancelled",
            Some(run) if run.is_verifying() => {
                return Err(Reason::new(
                    "the host has rebooted; to free its slot without the return checks, use \
                     --force",
                ));
            }
            _ => "no reboot was pending",
        };
        self.state.triggers.dismiss();
        self.state.requests.pending.clear();
        self.state.requester = None;
        if !self.is_in_maintenance() {
            self.state.maintenance = None;
        }
        Ok(answer)
    }

    /// Skips a cleanup stage that keeps failing, for when etcd or the API is permanently gone.
    fn give_up_undoing(&mut self, stage: Stage) {
        if stage.frees_the_slot() {
            self.audit = Audit::ReadRecord;
            self.finish();
        } else {
            self.advance();
        }
    }
}
