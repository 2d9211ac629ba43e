//! Decides which staged updates a reboot applies, and keeps the host safe when it does not apply
//! them after all.

use alloc::collections::{BTreeMap, BTreeSet};

use super::state::{Abort, PreviousBoot, RebootCall, Stage, State};
use super::{Lifecycle, RebootPlan, Upkeep};
use crate::gates::Purpose;
use crate::prelude::*;
use crate::triggers::{Source, TriggerChange};
use crate::updates::{Update, UpdateObstacle, Updater, Updates, Version};

impl State {
    /// What the staged updates would change. `None` if there are none.
    pub fn staged_changes(&self) -> Option<Version> {
        let updates = self.triggers.updates().into_values();
        updates
            .map(|update| update.version)
            .reduce(|all, changes| all.with(&changes))
    }

    /// A staged update that the host has already rebooted for, in vain.
    pub(super) fn failed_update(&self) -> Option<String> {
        let updates = self.triggers.updates();
        let (updater, update) = updates
            .iter()
            .find(|(updater, update)| self.has_tried(**updater, update))?;
        Some(update.describe(*updater))
    }

    /// Nothing stands in the way of an operator on the host.
    pub(super) fn update_obstacle(&self) -> Option<UpdateObstacle> {
        if matches!(self.purpose(), Purpose::Operator | Purpose::Maintenance) {
            return None;
        }
        let updates = self.triggers.updates();
        updates.iter().find_map(|(updater, update)| {
            let is_asked_for = !self.triggers.is_answered(&Source::Updater(*updater));
            if self.would_return(*updater, update) {
                Some(UpdateObstacle::WouldReturn(update.describe(*updater)))
            } else {
                (is_asked_for && update.is_default == Some(false))
                    .then(|| UpdateObstacle::WouldNotBoot(update.describe(*updater)))
            }
        })
    }

    /// Whether a reboot would bring back an update that the host has left or failed to boot.
    fn would_return(&self, updater: Updater, update: &Update) -> bool {
        if let Some(is_default) = update.is_default {
            // Only the image counts, as a newer extension beside it makes another ID.
            let image = update.version.os.clone().unwrap_or_default().into();
            return is_default
                && (self.tried_updates.get(&updater)).is_some_and(|it| it.covers(&image));
        }
        // A boot loader that does not tell is taken to keep its default, unless it has fallen back by
        // itself from an image of sysupdate.
        let stays_the_default = updater.manages_deployments()
            || updater == Updater::Nixos
            || self.passed_over.get(&updater) == Some(&update.id);
        stays_the_default && !update.is_locked && self.has_tried(updater, update)
    }

    fn has_tried(&self, updater: Updater, update: &Update) -> bool {
        (self.tried_updates.get(&updater)).is_some_and(|tried| tried.covers(&update.id))
    }

    /// Whether a reboot has been called for, and has not been ruled out since.
    pub fn may_be_going_down(&self) -> bool {
        self.run
            .as_ref()
            .is_some_and(|run| run.stage.is_outbound() && run.call != RebootCall::NotMade)
    }

    /// Records a trigger. An update that did not boot asks for no second reboot.
    pub(super) fn observe(&mut self, trigger_change: TriggerChange) {
        self.note_update_passed_over(&trigger_change);
        let is_new_update = self.triggers.is_new_update(&trigger_change);
        let failed = match &trigger_change {
            TriggerChange::Staged(updater, update) if self.has_tried(*updater, update) => {
                Some(Source::Updater(*updater))
            }
            _ => None,
        };
        self.triggers.observe(trigger_change);
        if let Some(source) = failed {
            self.triggers.mark_answered(&source);
        }
        let cause = self.cause();
        if let Some(run) = self.run.as_mut().filter(|run| run.stage.is_outbound())
            && is_new_update
        {
            run.has_new_update |= run.stage != Stage::Queued;
            run.cause = cause.unwrap_or(run.cause.clone());
        }
    }

    /// An update that waits from the start of a boot was passed over, as by an operator who has rescued
    /// the host from the boot menu. A reboot would bring it back.
    fn note_update_passed_over(&mut self, trigger_change: &TriggerChange) {
        let (updater, update) = match trigger_change {
            TriggerChange::Staged(updater, update) => (*updater, Some(update)),
            TriggerChange::Cleared(Source::Updater(updater)) => (*updater, None),
            _ => return,
        };
        let Some(previous) = &mut self.previous_boot else {
            return;
        };
        let is_first_answer = previous.answered.insert(updater);
        let Some(update) = update.filter(|it| is_first_answer && !it.is_locked) else {
            return;
        };
        let was_staged = previous
            .staged
            .get(&updater)
            .is_some_and(|id| id.covers(&update.id));
        let was_running = update.version != Version::default()
            && (previous.version.as_ref())
                .is_some_and(|it| it.text_after(&update.version).is_none());
        if (was_staged || was_running) && !self.has_tried(updater, update) {
            self.tried_updates.insert(updater, update.id.clone());
            self.passed_over.insert(updater, update.id.clone());
        }
    }

    /// An update that a boot has already applied counts as none.
    pub(super) fn without_applied_update(&self, trigger_change: TriggerChange) -> TriggerChange {
        match trigger_change {
            TriggerChange::Staged(updater, update)
                if self.applied_updates.get(&updater) == Some(&update.id) =>
            {
                TriggerChange::Cleared(Source::Updater(updater))
            }
            other => other,
        }
    }

    /// Records, just before a reboot call, which updates the call is to apply.
    pub(super) fn choose_updates(&mut self) {
        // Only an operator on the host can ask for another try. A request for a whole fleet would
        // make every host that fell back try again.
        let retries = self.triggers.by_operator() && self.requests.pending.is_empty();
        let mut updates: Updates = self.triggers.updates();
        updates.retain(|updater, update| retries || !self.has_tried(*updater, update));
        updates.retain(|_, update| update.is_default != Some(false));
        // A locked update that was cancelled must not come in with a reboot that nobody asked for.
        updates.retain(|updater, update| {
            !update.is_locked
                || self.triggers.by_operator()
                || !self.triggers.is_answered(&Source::Updater(*updater))
        });
        let locked = updates.iter().filter(|(_, update)| update.is_locked);
        self.unlocked_updates
            .extend(locked.map(|(updater, _)| *updater));
        if let Some(run) = &mut self.run {
            run.updates = updates;
        }
    }

    /// What a reboot call would do now, with the updates that were last chosen.
    pub(super) fn reboot_plan(&self) -> RebootPlan {
        let updates = self.run.as_ref().map(|run| run.updates.clone());
        RebootPlan {
            waived: self.waived_gates.clone(),
            updates: updates.unwrap_or_default(),
            tried_updates: self
                .tried_updates
                .clone()
                .into_iter()
                .chain(self.applied_updates.clone())
                .collect(),
        }
    }

    /// Called at a new boot, before the run moves on.
    pub(super) fn note_tried_updates(&mut self) {
        if let Some(run) = self.run.as_ref().filter(|_| self.may_be_going_down()) {
            let ids = run.updates.iter();
            self.tried_updates
                .extend(ids.map(|(updater, update)| (*updater, update.id.clone())));
        }
        let updates = self.triggers.updates().into_iter();
        let due = updates.filter(|(_, it)| !it.is_left_out_by_a_reboot());
        let staged: BTreeMap<_, _> = due.map(|(updater, it)| (updater, it.id)).collect();
        let applied = staged
            .clone()
            .into_iter()
            .filter(|(updater, _)| updater.may_ask_again());
        self.applied_updates.extend(applied);
        self.previous_boot = Some(PreviousBoot {
            version: self.booted_version.take(),
            staged,
            answered: BTreeSet::new(),
        });
        self.unlocked_updates = BTreeSet::new();
        self.soft_reboots = None;
    }
}

impl Lifecycle {
    /// The updates have booted, so the same ones count as new if they are ever staged again.
    pub(super) fn on_updates_booted(&mut self) {
        for updater in self.state.run.iter().flat_map(|run| run.updates.keys()) {
            self.state.tried_updates.remove(updater);
        }
    }

    /// An update that was unlocked for a reboot that did not happen must be locked again, or a
    /// crash would apply it.
    pub(super) fn relocking(&self) -> Option<Upkeep> {
        let unlocked = &self.state.unlocked_updates;
        (!unlocked.is_empty() && !self.state.may_be_going_down())
            .then(|| Upkeep::LockUpdates(unlocked.clone()))
    }

    /// A soft reboot restarts the services and keeps the kernel, so it does not complete a run. If
    /// the reboot call has led to one, the host is no longer going down.
    pub(super) fn on_soft_reboots(&mut self, count: Option<u32>) {
        let before = core::mem::replace(&mut self.state.soft_reboots, count);
        let has_happened = before.zip(count).is_some_and(|(before, now)| now > before);
        let answers_the_call = has_happened && self.state.may_be_going_down();
        if let Some(run) = self.state.run.as_mut().filter(|_| answers_the_call) {
            run.call = RebootCall::NotMade;
            self.abort(Abort::Failed(
                "the host made a soft reboot, which keeps the kernel, in place of a reboot"
                    .to_owned(),
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lifecycle::{Input, RebootStep, Task, Verdict};
    use crate::order::Order;
    use crate::phase::Phase;
    use crate::requests::PendingReboot;
    use crate::time::Uptime;

    fn start(stored: Option<State>, boot: &str) -> Lifecycle {
        let rules = crate::samples::rules();
        Lifecycle::resume(
            stored,
            "host".into(),
            boot.into(),
            rules,
            0,
            Uptime::default(),
        )
    }

    fn send(lifecycle: &mut Lifecycle, input: Input) {
        lifecycle.step(input, Uptime::default());
    }

    fn stage(lifecycle: &mut Lifecycle, id: &str) {
        let update = Update {
            id: id.into(),
            version: Version::of_os(Some(id.to_owned())),
            is_locked: true,
            ..Update::default()
        };
        let staged = TriggerChange::Staged(Updater::Ostree, update);
        send(lifecycle, Input::Trigger(staged));
    }

    /// Lets every task succeed, up to the first that `is_it` picks.
    fn run_until(lifecycle: &mut Lifecycle, is_it: impl Fn(&Task) -> bool) -> Option<Task> {
        loop {
            let verdict = match lifecycle.task()? {
                task if is_it(&task) => return Some(task),
                Task::Inspect => Verdict::Inspected(None),
                _ => Verdict::Done,
            };
            send(lifecycle, Input::Verdict(verdict));
        }
    }

    /// The IDs of the updates that the next reboot call applies.
    fn run_to_call(lifecycle: &mut Lifecycle) -> Vec<String> {
        let call = run_until(lifecycle, |task| matches!(task, Task::Reboot(_)));
        let Some(Task::Reboot(call)) = call else {
            panic!("no reboot call: {}", lifecycle.reason());
        };
        let updates = call.updates.values();
        updates.map(|update| update.id.to_string()).collect()
    }

    fn after_reboot_for(id: &str) -> Lifecycle {
        let mut lifecycle = start(None, "first");
        stage(&mut lifecycle, id);
        assert_eq!(run_to_call(&mut lifecycle), [id]);
        start(Some(lifecycle.state), "second")
    }

    #[test]
    fn the_boot_is_compared_with_the_update_that_was_staged_last() {
        let mut lifecycle = start(None, "first");
        stage(&mut lifecycle, "2");
        run_until(&mut lifecycle, |task| matches!(task, Task::Check { .. }));
        stage(&mut lifecycle, "3");
        let Some(Task::Check { gate_context, .. }) = lifecycle.task() else {
            panic!("it skips the last check");
        };
        assert!(gate_context.has_new_update);
        assert_eq!(run_to_call(&mut lifecycle), ["3"]);
        assert_eq!(lifecycle.state.run.as_ref().unwrap().cause, "ostree (3)");

        let mut lifecycle = start(Some(lifecycle.state), "second");
        let compares = |task: &Task| matches!(task, Task::CompareVersion { .. });
        let Some(Task::CompareVersion { updates, .. }) = run_until(&mut lifecycle, compares) else {
            panic!("it does not compare");
        };
        assert_eq!(&*updates[&Updater::Ostree].id, "3");
    }

    #[test]
    fn an_update_that_did_not_boot_is_tried_again_only_for_an_operator_on_the_host() {
        let mut lifecycle = after_reboot_for("2");
        run_until(&mut lifecycle, |_| false);
        stage(&mut lifecycle, "2");
        assert_eq!(lifecycle.phase(), Phase::Idle);
        assert!(lifecycle.reason().contains("ostree (2) did not boot"));

        let mut for_uptime = lifecycle.clone();
        let uptime = TriggerChange::Raised(Source::Uptime, String::new());
        send(&mut for_uptime, Input::Trigger(uptime));
        assert_eq!(run_to_call(&mut for_uptime), [""; 0]);

        let mut for_the_fleet = lifecycle.clone();
        let request = PendingReboot {
            id: "r".into(),
            groups: [].into(),
        };
        for_the_fleet.state.requests.note_pending(request);
        for_the_fleet
            .command(Order::reboot(&[]), Uptime::default())
            .unwrap();
        assert_eq!(run_to_call(&mut for_the_fleet), [""; 0]);

        let mut for_newer = lifecycle.clone();
        stage(&mut for_newer, "3");
        assert_eq!(run_to_call(&mut for_newer), ["3"]);

        lifecycle
            .command(Order::reboot(&[]), Uptime::default())
            .unwrap();
        assert_eq!(run_to_call(&mut lifecycle), ["2"]);
    }

    /// Stages the image 2 of sysupdate, under an ID that may name extensions too.
    fn stage_image(
        lifecycle: &mut Lifecycle,
        id: &str,
        is_default: bool,
    ) -> Option<UpdateObstacle> {
        let update = Update {
            id: id.into(),
            version: Version::of_os(Some("2".to_owned())),
            is_default: Some(is_default),
            ..Update::default()
        };
        send(
            lifecycle,
            Input::Trigger(TriggerChange::Staged(Updater::Sysupdate, update)),
        );
        lifecycle.state.update_obstacle()
    }

    #[test]
    fn an_image_that_has_failed_holds_reboots_only_while_it_is_the_default() {
        let mut lifecycle = start(None, "first");
        assert_eq!(stage_image(&mut lifecycle, "2", true), None);
        assert_eq!(run_to_call(&mut lifecycle), ["2"]);
        let mut lifecycle = start(Some(lifecycle.state), "second");
        run_until(&mut lifecycle, |_| false);

        let would_return = Some(UpdateObstacle::WouldReturn("sysupdate (2)".to_owned()));
        assert_eq!(
            stage_image(&mut lifecycle.clone(), "2, kubernetes v3", true),
            would_return
        );
        assert_eq!(stage_image(&mut lifecycle, "2", true), would_return);
        assert_eq!(stage_image(&mut lifecycle, "2", false), None);
        lifecycle
            .command(Order::reboot(&[]), Uptime::default())
            .unwrap();
        assert_eq!(
            run_to_call(&mut lifecycle),
            [""; 0],
            "it must not expect the update"
        );
    }

    #[test]
    fn an_image_that_is_not_the_default_waits_and_does_not_count_as_tried() {
        let would_not_boot = Some(UpdateObstacle::WouldNotBoot("sysupdate (2)".to_owned()));
        let mut lifecycle = start(None, "first");
        assert_eq!(stage_image(&mut lifecycle, "2", false), would_not_boot);

        let mut cancelled = lifecycle.clone();
        cancelled
            .command(Order::Cancel { force: false }, Uptime::default())
            .unwrap();
        assert_eq!(cancelled.state.update_obstacle(), None);

        let mut lifecycle = start(Some(lifecycle.state), "after a crash");
        assert_eq!(stage_image(&mut lifecycle, "2", false), would_not_boot);
        assert_eq!(stage_image(&mut lifecycle, "2", true), None);
        run_until(&mut lifecycle, |task| matches!(task, Task::Check { .. }));
        lifecycle.reboot_step = RebootStep::Commit;
        stage_image(&mut lifecycle, "2", false);
        assert!(matches!(lifecycle.task(), Some(Task::Check { .. })));
    }

    #[test]
    fn a_call_is_refused_unless_the_boot_would_bring_just_what_is_planned() {
        let updater = Updater::Sysupdate;
        let image = |id: &str, is_default, is_locked| Update {
            id: id.into(),
            is_default,
            is_locked,
            ..Update::default()
        };
        let for_2 = RebootPlan {
            updates: [(updater, image("2", Some(true), false))].into(),
            ..RebootPlan::default()
        };
        let for_locked_2 = RebootPlan {
            updates: [(updater, image("2", None, true))].into(),
            ..RebootPlan::default()
        };
        let after_2_failed = RebootPlan {
            tried_updates: [(updater, "2".into())].into(),
            ..RebootPlan::default()
        };
        for (plan, staged, is_allowed) in [
            (&for_2, Some(image("2", Some(true), false)), true),
            (&for_2, Some(image("2", None, false)), true),
            (&for_2, Some(image("2", Some(false), false)), false),
            (&for_2, Some(image("2", None, true)), false),
            (&for_2, Some(image("3", Some(true), false)), false),
            (&for_2, None, false),
            (&for_locked_2, Some(image("2", None, true)), true),
            (&for_locked_2, Some(image("2", None, false)), true),
            (&after_2_failed, None, true),
            (&after_2_failed, Some(image("2", None, false)), true),
            (&after_2_failed, Some(image("2", Some(false), false)), true),
            (&after_2_failed, Some(image("2", Some(true), false)), false),
            (&after_2_failed, Some(image("3", None, false)), false),
            (&after_2_failed, Some(image("3", None, true)), true),
        ] {
            assert_eq!(
                plan.allows(updater, staged.as_ref()),
                is_allowed,
                "{plan:?} with {staged:?}"
            );
        }
    }

    #[test]
    fn an_update_that_booted_counts_again_and_the_rest_of_one_that_failed_does_not() {
        let phase_after = |has_booted, staged_next| {
            let mut lifecycle = after_reboot_for("2, kubernetes v2");
            if has_booted {
                send(&mut lifecycle, Input::UpdatesBooted);
            }
            run_until(&mut lifecycle, |_| false);
            stage(&mut lifecycle, staged_next);
            lifecycle.phase()
        };
        assert_eq!(phase_after(true, "2, kubernetes v2"), Phase::Pending);
        assert_eq!(phase_after(false, "2"), Phase::Idle);
        assert_eq!(phase_after(false, "2, kubernetes v3"), Phase::Pending);
    }

    #[test]
    fn a_cancelled_update_is_unlocked_only_for_an_operators_reboot() {
        let mut lifecycle = start(None, "first");
        stage(&mut lifecycle, "2");
        lifecycle
            .command(Order::Cancel { force: false }, Uptime::default())
            .unwrap();
        let mut for_uptime = lifecycle.clone();
        let uptime = TriggerChange::Raised(Source::Uptime, String::new());
        send(&mut for_uptime, Input::Trigger(uptime));
        assert_eq!(run_to_call(&mut for_uptime), [""; 0]);
        lifecycle
            .command(Order::reboot(&[]), Uptime::default())
            .unwrap();
        assert_eq!(run_to_call(&mut lifecycle), ["2"]);
    }

    #[test]
    fn an_update_that_is_staged_during_the_commit_gets_a_last_check_of_its_own() {
        let mut lifecycle = start(None, "first");
        stage(&mut lifecycle, "2");
        run_until(&mut lifecycle, |task| matches!(task, Task::Check { .. }));
        lifecycle.reboot_step = RebootStep::Commit;
        stage(&mut lifecycle, "3");
        assert!(matches!(lifecycle.task(), Some(Task::Check { .. })));
    }

    #[test]
    fn an_update_that_a_crash_discarded_counts_when_it_is_staged_again() {
        let mut lifecycle = start(None, "first");
        stage(&mut lifecycle, "2");
        run_until(&mut lifecycle, |task| matches!(task, Task::Check { .. }));
        let mut lifecycle = start(Some(lifecycle.state), "second");
        stage(&mut lifecycle, "2");
        assert_eq!(run_to_call(&mut lifecycle), ["2"]);
    }

    #[test]
    fn an_update_is_locked_again_only_once_the_host_is_known_to_stay_up() {
        let relocking = Some(Upkeep::LockUpdates([Updater::Ostree].into()));
        for (verdict, expected) in [
            (Verdict::Done, None),
            (Verdict::Failed("no answer".into()), None),
            (Verdict::Refused("inhibited".into()), relocking.clone()),
        ] {
            let mut lifecycle = start(None, "first");
            stage(&mut lifecycle, "2");
            run_to_call(&mut lifecycle);
            send(&mut lifecycle, Input::Verdict(verdict));
            assert_eq!(lifecycle.upkeep(), expected);
            lifecycle
                .command(Order::Cancel { force: true }, Uptime::default())
                .unwrap();
            let mut restarted = start(Some(lifecycle.state), "first");
            assert_eq!(restarted.upkeep(), relocking);
            send(&mut restarted, Input::UpdatesLocked);
            assert_eq!(restarted.upkeep(), None);
        }
    }

    #[test]
    fn a_soft_reboot_in_place_of_the_reboot_ends_the_attempt_and_stops_no_rollout() {
        let after_counts = |before, after| {
            let mut lifecycle = start(None, "first");
            send(&mut lifecycle, Input::SoftReboots(before));
            stage(&mut lifecycle, "2");
            run_to_call(&mut lifecycle);
            send(&mut lifecycle, Input::Verdict(Verdict::Done));
            let mut lifecycle = start(Some(lifecycle.state), "first");
            send(&mut lifecycle, Input::SoftReboots(after));
            run_until(&mut lifecycle, |_| false);
            lifecycle.phase()
        };
        assert_eq!(after_counts(Some(0), Some(1)), Phase::Pending);
        assert_eq!(after_counts(Some(1), Some(1)), Phase::Rebooting);
        // With no stored count, the soft reboot may have been long ago.
        assert_eq!(after_counts(None, Some(1)), Phase::Rebooting);
    }
}
