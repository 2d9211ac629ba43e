//! Gathers what `policy::alarms` decides from, and carries its decisions out. An alarm and its
//! all-clear are sent once for the whole group, where its store allows.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use policy::alarms::announcements::{Announcement, Announcements, Topic};
use policy::alarms::group_news::GroupFacts;
use policy::alarms::{FleetSettings, Observations, OwnRun};
use policy::ids::{GroupName, Token};
use policy::lifecycle::EventKind;
use policy::lock::Progress;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::down;
use super::group::WatchedGroup;
use crate::config::Webhook;
use crate::daemon::context::Context;
use crate::daemon::job::InputSender;
use crate::fleet::Fleet;
use crate::fleet::settings::Comparison;
use crate::lock::GroupClient;
use crate::sys::clock::{self, within};
use crate::sys::store_clock;
use crate::telemetry::history::OwnAlarm;

/// The store may be the very thing that is stuck.
pub(super) const STORE_TIMEOUT: Duration = Duration::from_secs(10);
/// While an alarm is open, the host looks this often whether it can end it.
const ALL_CLEAR_RETRY: Duration = Duration::from_secs(20);

pub async fn raise_and_clear(
    context: &Context,
    mut watched: watch::Receiver<Option<WatchedGroup>>,
    inputs: &InputSender,
) {
    let mut snapshots = context.snapshots.subscribe();
    let mut history = context.history.subscribe();
    let mut comparisons = context.fleet_settings.subscribe();
    let mut gates = context.waits.closed_gate.subscribe();
    let mut ahead = context.waits.holders_ahead.subscribe();
    let mut progress = context.waits.group_progress.subscribe();
    let mut outlooks = context.waits.deadline_outlook.subscribe();
    let mut retries = interval_at(Instant::now() + ALL_CLEAR_RETRY, ALL_CLEAR_RETRY);
    retries.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut fresh_read, mut returns) = (None, BTreeMap::new());
    let mut return_reader = down::ReturnReader::default();
    // A reload starts this anew, perhaps in the middle of a report or with a new webhook.
    context.alarms.borrow_mut().forget_what_was_raised();
    loop {
        let rules = context.config.alarm_rules();
        let mut seen = observe(context, watched.borrow().as_ref(), fresh_read.take());
        if seen.needs_holders_reports(rules) {
            seen.arranged_until
                .extend(read_arranged_times(context).await);
        }
        let overdue = seen.overdue_holders(rules).cloned().collect();
        seen.shown_down_at = down::read_records(context, overdue).await;
        seen.returns = std::mem::take(&mut returns);
        let decision = context.alarms.borrow_mut().decide(rules, &seen);
        for (host, message) in decision.log {
            inputs.log_about(host, EventKind::Stuck, message);
        }
        for (alarm, holder) in decision.down {
            let message = down::describe(context, &holder).await;
            inputs.log_about(holder.name, EventKind::Stuck, message.clone());
            raise(context, alarm, message).await;
        }
        for (alarm, message) in decision.raise {
            raise(context, alarm, message).await;
        }
        for alarm in &decision.clear {
            clear(context, alarm, seen.all_clear(alarm), inputs).await;
        }
        tokio::select! {
            _ = snapshots.changed() => {}
            _ = history.changed() => {}
            _ = gates.changed() => {}
            _ = comparisons.changed() => {}
            _ = ahead.changed() => {}
            _ = progress.changed() => {}
            _ = outlooks.changed() => {}
            _ = watched.changed() => fresh_read = watched.borrow().as_ref().map(|it| it.facts.clone()),
            () = clock::sleep_until(decision.wake_at) => {}
            _ = retries.tick(), if !seen.open.is_empty() => if seen.needs_group_read() {
                returns = return_reader.read(context).await;
                fresh_read = read_group(context).await.ok();
            },
        }
    }
}

fn observe(
    context: &Context,
    watched: Option<&WatchedGroup>,
    fresh_read: Option<GroupFacts>,
) -> Observations {
    let (snapshot, stored, waits) = (context.snapshot(), context.history.borrow(), &context.waits);
    Observations {
        me: context.host_name(),
        now: clock::now(),
        time: store_clock::now(),
        status: snapshot.status.clone(),
        readiness: snapshot.readiness,
        closed_gate: waits.closed_gate.borrow().clone(),
        own_run: stored.history.current.as_ref().map(|run| OwnRun {
            token: run.entry.run.clone(),
            started: run.started.map(store_clock::from_own),
        }),
        group: *waits.group_progress.borrow(),
        lock_reporter: waits.lock_reporter.get(),
        holders_ahead: waits.holders_ahead.borrow().clone(),
        watched_holders: watched
            .map(|it| it.facts.rebooting.clone())
            .unwrap_or_default(),
        arranged_until: (stored.history.current.iter())
            .filter_map(|run| Some((run.entry.run.clone(), super::arranged_until(context)?)))
            .collect(),
        shown_down_at: BTreeMap::new(),
        returns: BTreeMap::new(),
        has_group: context.config.names_a_server() && context.config.group().backend.is_readable(),
        fresh_read,
        deadlines: waits.deadline_outlook.borrow().clone(),
        fleet_settings: match &*context.fleet_settings.borrow() {
            None | Some(Comparison::Changed(_)) => FleetSettings::Unread,
            Some(Comparison::Same) => FleetSettings::InForce,
            Some(Comparison::Bad(problem) | Comparison::Vanished(problem)) => {
                FleetSettings::Bad(problem.clone())
            }
        },
        open: stored
            .alarms
            .iter()
            .map(|it| it.announcement.clone())
            .collect(),
    }
}

/// A store that does not answer excuses no holder.
async fn read_arranged_times(context: &Context) -> Vec<(Token, Timestamp)> {
    let read = async { Ok(context.clients.progress(&context.config.group()).await?) };
    let reports = within(STORE_TIMEOUT, read).await.unwrap_or_default();
    let arranged = |(token, report): (Token, Progress)| Some((token, report.arranged_until?));
    reports.into_iter().filter_map(arranged).collect()
}

async fn read_group(context: &Context) -> anyhow::Result<GroupFacts> {
    let read = async { Ok(GroupClient::new(&context.config).view().await?) };
    let view = within(STORE_TIMEOUT, read).await?;
    Ok(GroupFacts::of(&view, store_clock::now(), None))
}

/// Tells the webhooks, unless another host has. If the store cannot say, they are told anyway.
async fn raise(context: &Context, announcement: Announcement, message: String) {
    let config = &context.config;
    let is_raised = |it: &OwnAlarm| it.announcement.is_repeated_by(&announcement);
    let own = context.history.borrow().alarms.clone();
    if own.iter().any(|it| !it.is_shared && is_raised(it)) {
        return;
    }
    let is_first = if config.webhooks.is_empty() {
        None
    } else {
        (amend_for(context, &announcement.topic, |all| all.open(&announcement)).await).ok()
    };
    // A store that has failed since this host raised the alarm must not make it do so again.
    let is_news = !config.webhooks.is_empty() && is_first.unwrap_or(!own.iter().any(is_raised));
    // The next host to reboot may die of the same update, so each that knows of one that is down shows it in
    // its metrics, and can give the all-clear.
    let is_kept = matches!(announcement.topic, Topic::Down { .. }) && !own.iter().any(is_raised);
    let alarm = OwnAlarm::new(config, announcement, is_first.is_some(), message);
    if is_news {
        let _ = context.history.open_alarm(config, alarm);
    } else if is_kept {
        let _ = context.history.keep_alarm(alarm);
    }
}

/// Gives the all-clear, unless another host has.
async fn clear(
    context: &Context,
    alarm: &Announcement,
    message: Option<String>,
    inputs: &InputSender,
) {
    let own = (context.history.borrow().alarms.iter())
        .find(|it| it.announcement == *alarm)
        .cloned();
    let Some(own) = own else { return };
    let is_same = |it: &Announcement| {
        it == alarm || (matches!(it.topic, Topic::Down { .. }) && it.topic == alarm.topic)
    };
    let is_first = if own.is_shared {
        amend_for(context, &alarm.topic, |all| !all.close(is_same).is_empty()).await
    } else {
        Ok(true)
    };
    // The store may be unreachable, as just after a boot. The alarm then stays, for another try.
    let Ok(is_first) = is_first else { return };
    if let Some(message) = message {
        if is_first {
            inputs.log_about(alarm.host.clone(), EventKind::AllClear, message.clone());
        }
        // This host may have repeated the alarm to a pager since another host ended it there.
        let is_told = |webhook: &Webhook| is_first || webhook.format.has_incidents();
        let all_clear = own.all_clear(&context.config, message);
        let _ = context
            .history
            .post_to(&context.config, &all_clear, is_told);
    }
    let _ = context.history.amend(|store| {
        store.alarms.retain(|it| it.announcement != *alarm);
        true
    });
}

/// Amends the announcements in which an alarm on this topic is.
async fn amend_for<T: Default>(
    context: &Context,
    topic: &Topic,
    change: impl Fn(&mut Announcements) -> T,
) -> anyhow::Result<T> {
    match topic {
        Topic::Settings(_) => amend(context, None, change).await,
        _ => amend_shared(context, change).await,
    }
}

/// Amends the announcements of this host's group.
pub async fn amend_shared<T: Default>(
    context: &Context,
    change: impl Fn(&mut Announcements) -> T,
) -> anyhow::Result<T> {
    amend(context, Some(&context.config.group().name), change).await
}

async fn amend<T: Default>(
    context: &Context,
    group: Option<&GroupName>,
    change: impl Fn(&mut Announcements) -> T,
) -> anyhow::Result<T> {
    let fleet = Fleet::open(&context.config, &context.clients)?;
    within(STORE_TIMEOUT, async {
        Ok(fleet.amend_announcements(group, change).await?)
    })
    .await
}
