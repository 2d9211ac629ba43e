//! Handles an operator's `rebootd reboot` and `rebootd cancel` commands.

use super::{Abort, Audit, Command, Lifecycle, NoticeKind, RebootCall, ReturnChecks, Stage};
use crate::policy::ids::GateName;
use crate::policy::reason::Reason;
use crate::policy::time::Uptime;
use crate::policy::triggers::{Source, Stamp, TriggerEvent};

/// The message for the operator, whether the command is accepted or refused.
type Answer = Result<&'static str, Reason>;

impl Lifecycle {
    pub fn command(&mut self, command: Command, now: Uptime) -> Answer {
        self.now = now;
        self.call_is_new = false;
        let done = match command {
            Command::Reboot { skip_gates } => self.request_reboot(skip_gates),
            Command::Cancel => self.cancel(false),
            Command::ForceCancel => self.cancel(true),
        }?;
        self.notify(NoticeKind::Commanded, format!("by an operator: {done}"));
        self.reconcile();
        Ok(done)
    }

    fn request_reboot(&mut self, skip_gates: Vec<GateName>) -> Answer {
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
        self.state
            .triggers
            .observe(TriggerEvent::Raised(Source::Operator, Stamp::new()));
        self.state.aborts = 0;
        self.state.backoff = None;
        match &mut self.state.run {
            Some(run) if run.stage == Stage::Rebooting && run.call == RebootCall::Accepted => {
                run.call = RebootCall::Unknown;
                self.enter(Stage::Rebooting);
                Ok("calling for the reboot again")
            }
            Some(run) if run.stage.is_outbound() => Ok("a reboot is already under way"),
            Some(run) => {
                // The operator has seen the failure and wants a retry, so no backoff applies.
                run.abort = run
                    .abort
                    .take()
                    .map(|abort| Abort::CalledOff(abort.cause().to_owned()));
                Ok("reboot requested; it follows once the last attempt has ended")
            }
            None => Ok("reboot requested"),
        }
    }

    fn cancel(&mut self, force: bool) -> Answer {
        let wanted = self.state.triggers.cause().is_some();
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
