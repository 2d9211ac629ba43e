//! What an operator may ask of the host.

use super::{Abort, Audit, Call, Command, Lifecycle, NoticeKind, Proof, Stage};
use crate::policy::time::Uptime;
use crate::policy::triggers::{Sighting, Source, Stamp};

/// What to tell the operator, either way.
type Answer = Result<&'static str, &'static str>;

impl Lifecycle {
    pub fn command(&mut self, command: Command, now: Uptime) -> Answer {
        (self.now, self.call_is_new) = (now, false);
        let done = match command {
            Command::Reboot => self.request_reboot(),
            Command::Cancel => self.cancel(false),
            Command::ForceCancel => self.cancel(true),
        }?;
        self.notify(NoticeKind::Commanded, format!("by an operator: {done}"));
        self.reconcile();
        Ok(done)
    }

    fn request_reboot(&mut self) -> Answer {
        if let Some(objection) = self.objection() {
            return Err(objection);
        }
        self.state.triggers.observe(Sighting::Raised(Source::Operator, Stamp::new()));
        (self.state.aborts, self.state.backoff) = (0, None);
        match &mut self.state.run {
            Some(run) if run.stage == Stage::Rebooting && run.call == Call::Accepted => {
                run.call = Call::Unknown;
                self.enter(Stage::Rebooting);
                Ok("calling for the reboot again")
            }
            Some(run) if run.stage.is_outbound() => Ok("a reboot is already under way"),
            Some(run) => {
                // The operator has seen the failure, so it earns no backoff.
                run.abort = run.abort.take().map(|abort| Abort::CalledOff(abort.cause().to_owned()));
                Ok("reboot requested; it follows once the last attempt has ended")
            }
            None => Ok("reboot requested"),
        }
    }

    fn cancel(&mut self, force: bool) -> Answer {
        let wanted = self.state.triggers.cause().is_some();
        let answer = match &mut self.state.run {
            Some(run) if run.stage.is_outbound() => {
                if !force && run.call != Call::NotMade {
                    return Err("the reboot is committed; if the host is not going down, use --force");
                }
                run.call = Call::NotMade;
                self.abort(Abort::CalledOff("an operator cancelled it".to_owned()));
                "reboot cancelled"
            }
            Some(run) if force && self.failures > 0 && run.stage.undoes_something() => {
                let stage = run.stage;
                self.give_up_undoing(stage)
            }
            Some(run) if run.stage.is_verifying() && force => {
                self.lower_proof(Proof::Waived);
                "return checks waived"
            }
            _ if wanted => "reboot cancelled",
            Some(run) if run.stage.is_verifying() => {
                return Err("the host has rebooted; to free its slot without the return checks, use --force");
            }
            _ => "no reboot was pending",
        };
        self.state.triggers.dismiss();
        Ok(answer)
    }

    /// The way out when etcd or the API is gone for good.
    fn give_up_undoing(&mut self, stage: Stage) -> &'static str {
        if stage.frees_the_slot() {
            self.audit = Audit::ReadRecord;
            self.finish();
            return "gave up on etcd; if it still shows a slot for this host, use `rebootd unlock`";
        }
        self.enter(if stage.is_verifying() { Stage::Releasing } else { Stage::Yielding });
        "gave up on the Node, which may be left cordoned and annotated"
    }
}
