//! Blocks a healed fleet, and checks that some host would report that in time, unless an operator
//! has asked for it. The alarm must then stay open, as its cause stays.

use std::time::Duration;

use policy::alarms::announcements::Announcement;
use policy::alarms::stall::Readiness;
use policy::alarms::{Alarms, Decision, Observations, Rules};
use policy::lock::Pause;
use policy::phase::Phase;
use policy::updates::Versions;

use super::trace::trace;
use super::violation::{Promise, Violation};
use super::world::{Bug, World};

/// Several times as long as a holder waits at a gate.
const STUCK_AFTER: Duration = Duration::from_secs(90);
/// The hand-offs between holders do not count towards the group's time, and are slow here.
const LATEST_ALARM: Duration = Duration::from_mins(6);
/// A holder's wait at a gate, and its backoff.
const TIME_OF_AN_ATTEMPT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    SharedGate,
    LocalGate,
    Store,
    Pause,
}

impl World {
    pub fn block_and_demand_an_alarm(&mut self) -> Result<(), Violation> {
        let cause = [
            Cause::SharedGate,
            Cause::LocalGate,
            Cause::Store,
            Cause::Pause,
        ][self.rng.usize(..4)];
        trace(format_args!("-- every host is blocked by {cause:?}"));
        // Well inside the window.
        self.clock = Duration::from_hours(1);
        self.store.down = cause == Cause::Store;
        self.store.edit(|record| {
            record.pause = (cause == Cause::Pause).then(Pause::default);
            record.stall = None;
            for holder in &mut record.holders {
                holder.stall_before = None;
            }
        });
        for host in &mut self.hosts {
            host.conditions.cluster_gate_closed = matches!(cause, Cause::SharedGate | Cause::Pause);
            host.conditions.local_gate_closed = cause == Cause::LocalGate;
            host.sentinel = host.daemon.is_some().then(|| self.rng.u64(1..));
            // Old requests must not cancel anything now.
            host.mailbox.inbox.requests.clear();
        }
        if self.living().next().is_none() {
            return Ok(());
        }
        let began = self.clock;
        let mut alarms = vec![Alarms::default(); self.hosts.len()];
        while self.clock < began + LATEST_ALARM {
            self.step()?;
            let mut hosts = alarms.iter_mut().enumerate();
            let raised = hosts.find_map(|(index, alarms)| {
                let (alarm, _) = self.decide_on_alarms(index, alarms, &[]).raise.pop()?;
                Some((index, alarm))
            });
            if let Some((index, alarm)) = raised {
                let is_due = cause != Cause::Pause && self.clock >= began + STUCK_AFTER;
                Promise::StopsHold.demands(is_due, "an alarm for a pause, or too early")?;
                return self.demand_that_it_stays_open(index, &mut alarms[index], &[alarm]);
            }
        }
        Promise::StopsHold.demands(cause == Cause::Pause, "a blocked fleet raised no alarm")
    }

    fn demand_that_it_stays_open(
        &mut self,
        index: usize,
        alarms: &mut Alarms,
        open: &[Announcement],
    ) -> Result<(), Violation> {
        let end = self.clock + TIME_OF_AN_ATTEMPT;
        while self.clock < end {
            self.step()?;
            let cleared = self.decide_on_alarms(index, alarms, open).clear;
            Promise::TrueRecord.demands(cleared.is_empty(), "an all-clear for a blocked host")?;
        }
        Ok(())
    }

    fn decide_on_alarms(
        &self,
        index: usize,
        alarms: &mut Alarms,
        open: &[Announcement],
    ) -> Decision {
        let host = &self.hosts[index];
        let Some(daemon) = &host.daemon else {
            return Decision::default();
        };
        let mut seen = Observations {
            me: host.name.as_str().into(),
            now: host.uptime,
            status: daemon.status(&Versions::default()),
            readiness: daemon.readiness(),
            closed_gate: host.running.as_ref().and_then(|it| it.closed_gate.clone()),
            group: host.group_progress,
            open: open.to_vec(),
            ..Observations::default()
        };
        if self.bug == Some(Bug::TimerRestarts) && seen.readiness != Readiness::Failing {
            seen.group.stalled_for = Duration::ZERO;
            *alarms = Alarms::default();
        }
        if self.bug == Some(Bug::RetryEndsAlarm)
            && !open.is_empty()
            && seen.status.phase == Phase::Pending
        {
            seen.readiness = Readiness::NotWanted;
        }
        let rules = Rules {
            stuck_after: STUCK_AFTER,
            patience: host.rules.gate_timeout,
        };
        alarms.decide(rules, &seen)
    }
}
