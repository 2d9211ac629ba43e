//! Obeys an operator's orders, however they have come.

use super::{Abort, EventKind, Lifecycle, RebootCall, ReturnChecks, SlotSearch, Stage};
use crate::ids::GateName;
use crate::operator::{Attribution, Maintenance, Postponement, Waiver};
use crate::order::Order;
use crate::prelude::*;
use crate::reason::Reason;
use crate::requests::Request;
use crate::time::Uptime;
use crate::triggers::{Source, Stamp, TriggerChange};

/// The message for the operator, whether the command is accepted or refused.
pub(super) type Reply = Result<String, Reason>;

impl Lifecycle {
    /// Obeys an order that has come by the control socket, and so is meant for this boot.
    pub fn command(&mut self, request: impl Into<Request>, now: Uptime) -> Reply {
        self.now = now;
        self.call_is_new = false;
        let done = self.obey(request.into())?;
        self.log(EventKind::Commanded, format!("by an operator: {done}"));
        self.reconcile();
        Ok(done)
    }

    pub(super) fn obey(&mut self, request: Request) -> Reply {
        let Request {
            id,
            attribution,
            order,
            ..
        } = request;
        match order {
            Order::Reboot {
                skip_gates,
                groups,
                waiver,
                deadline,
            } => {
                self.allow_attempt(skip_gates, waiver)?;
                // On the host itself, only a reason makes it worth saying who has asked.
                let is_named = !groups.is_empty() || attribution.reason.is_some();
                let done = self.request_reboot(is_named.then_some(attribution));
                self.request_deadline(deadline);
                Ok(self.with_remarks(done))
            }
            Order::StartMaintenance { .. } if self.is_in_maintenance() => {
                Ok("the host is already in maintenance".to_owned())
            }
            Order::StartMaintenance { .. } if self.rules.dry_run => {
                Err(Reason::new("dry_run is set, so rebootd drains nothing"))
            }
            Order::StartMaintenance { skip_gates, waiver } => {
                self.allow_attempt(skip_gates, waiver)?;
                let done = self.start_maintenance(Maintenance { id, attribution });
                Ok(self.with_remarks(done))
            }
            Order::EndMaintenance(Some(of))
                if (self.state.maintenance.as_ref()).is_some_and(|it| it.id != of) =>
            {
                Err(Reason::new("another maintenance has begun since"))
            }
            Order::EndMaintenance(_) => Ok(self.end_maintenance().to_owned()),
            Order::Cancel { force } => Ok(self.cancel(force, &attribution)?.to_owned()),
            Order::WithdrawWaiver => Ok(self.withdraw_waiver().to_owned()),
            Order::Postpone { until, .. } => self.postpone(Postponement { until, attribution }),
            Order::EndPostponement => Ok(match self.state.postponement.take() {
                Some(ended) => format!("the host is no longer {ended}"),
                None => "the host was not postponed".to_owned(),
            }),
            Order::Unknown(_) => Err(Reason::new("it needs a newer rebootd on this host")),
        }
    }

    /// Adds what an operator who asks for a reboot may not expect.
    fn with_remarks(&self, done: &str) -> String {
        let postponed = (self.state.postponement.as_ref()).map(|it| {
            format!("it waits, as the host is {it}; `rebootd postpone --end` lets it go")
        });
        let rehearsed =
            (self.rules.dry_run).then(|| "it is only rehearsed, as dry_run is set".to_owned());
        let remarks = [self.describe_waiver(), postponed, rehearsed]
            .into_iter()
            .flatten();
        remarks.fold(done.to_owned(), |all, remark| format!("{all}; {remark}"))
    }

    fn postpone(&mut self, postponement: Postponement) -> Reply {
        if self.state.may_be_going_down() {
            return Err(Reason::new("the reboot is committed, so it is too late"));
        }
        let done = format!("the host is {postponement}");
        Ok(match self.state.postponement.replace(postponement) {
            Some(earlier) => format!("{done}; before, it was {earlier}"),
            None => done,
        })
    }

    /// Grants the waiver, and ends any backoff, for an attempt that an operator asks for.
    fn allow_attempt(
        &mut self,
        skip_gates: Vec<GateName>,
        waiver: Option<Waiver>,
    ) -> Result<(), Reason> {
        if let Some(objection) = self.objection() {
            return Err(Reason::new(objection));
        }
        if let Some(unknown) = skip_gates
            .iter()
            .find(|gate| !self.rules.gates.contains(gate))
        {
            let gates: Vec<_> = self.rules.gates.iter().map(|gate| &**gate).collect();
            return Err(Reason(format!(
                "there is no gate {unknown}; the gates are {}",
                gates.join(", ")
            )));
        }
        self.grant_waiver(skip_gates, waiver);
        self.state.aborts = 0;
        self.state.backoff = None;
        self.state.blockage = None;
        if let Some(run) = &mut self.state.run {
            // The operator has seen any failure and wants a retry, so no backoff applies.
            run.abort = (run.abort.take()).map(|abort| Abort::CalledOff(abort.cause().to_owned()));
        }
        Ok(())
    }

    fn request_reboot(&mut self, requester: Option<Attribution>) -> &'static str {
        self.state
            .triggers
            .observe(TriggerChange::Raised(Source::Operator, Stamp::new()));
        self.state.requester = requester.or(self.state.requester.take());
        match &mut self.state.run {
            Some(run) if run.stage == Stage::Rebooting && run.call == RebootCall::Accepted => {
                run.call = RebootCall::Unknown;
                self.enter(Stage::Rebooting);
                "calling for the reboot again"
            }
            _ if self.state.maintenance.is_some() => {
                "reboot requested; it follows the maintenance, unless the host boots before that"
            }
            Some(run) if run.stage.is_outbound() => "a reboot is already under way",
            Some(_) => "reboot requested; it follows once the last attempt has ended",
            None => "reboot requested",
        }
    }

    fn start_maintenance(&mut self, maintenance: Maintenance) -> &'static str {
        self.state.maintenance = Some(maintenance);
        match &self.state.run {
            Some(run) if !run.is_revocable() => {
                "maintenance requested; it follows once the last attempt has ended"
            }
            _ => "maintenance requested",
        }
    }

    fn end_maintenance(&mut self) -> &'static str {
        if self.state.maintenance.take().is_none() {
            return "no maintenance was under way";
        }
        // A reboot that is wanted as well must not inherit the waiver.
        self.state.drop_waiver();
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

    fn cancel(&mut self, force: bool, by: &Attribution) -> Result<&'static str, Reason> {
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
                    && !run.keeps_slot_for_evictions()
                    && let Some(answer) = run.stage.row().force_cancel_reply =>
            {
                let stage = run.stage;
                self.give_up_undoing(stage);
                answer
            }
            Some(run) if force && (run.is_verifying() || run.keeps_slot_for_evictions()) => {
                self.log(
                    EventKind::Overridden,
                    format!("the return checks were waived {by}"),
                );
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
        self.state.triggers.cancel();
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
            self.slot_search = SlotSearch::ReadRecord;
            self.finish();
        } else {
            self.advance();
        }
    }
}
