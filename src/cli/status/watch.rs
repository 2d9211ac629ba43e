//! `rebootd status --watch`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Group, Status};
use crate::cli::{Error, style};
use crate::config::Config;
use crate::policy::ids::GroupName;
use crate::sys::clock::age;
use crate::sys::text::{inert_json, span};

const INTERVAL: Duration = Duration::from_secs(1);
const BAR_WIDTH: u64 = 24;

/// How many reboots each group had seen when the watch began.
#[derive(Default)]
pub struct Rollout(BTreeMap<GroupName, u64>);

/// Until it is interrupted, or its reader leaves. Off a terminal it prints each status that differs from the last.
pub async fn watch(config: &Config, all: bool, json: bool) -> Result<(), Error> {
    let (mut rollout, mut last) = (Rollout::default(), String::new());
    loop {
        let (status, _) = Status::gather(config, all).await;
        for group in status.shown_groups().iter().filter(|group| group.error.is_none()) {
            rollout.0.entry(group.name.clone()).or_insert(group.pace.reboots);
        }
        let facts = serde_json::to_string(&status).map_err(std::io::Error::from)?;
        let is_news = facts != last;
        last = facts;
        let shown = match (json, style::redraws()) {
            (false, true) => style::redraw(&status.lines(Some(&rollout))),
            (false, _) if is_news => style::append(&(status.lines(Some(&rollout)).join("\n") + "\n")),
            (true, _) if is_news => style::append(&inert_json(&last)),
            _ => Ok(()),
        };
        if shown.is_err() {
            return Ok(());
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

impl Rollout {
    /// Hosts that wait for a window or a local gate are not in the queue, and so not counted.
    pub(super) fn bar(&self, group: &Group) -> Option<String> {
        let done = group.pace.reboots.saturating_sub(*self.0.get(&group.name)?);
        let left = (group.holders.len() + group.queued) as u64;
        let filled = (done * BAR_WIDTH).checked_div(done + left)?;
        let bar = "#".repeat(filled as usize) + &"-".repeat((BAR_WIDTH - filled) as usize);
        let end = match estimate(group) {
            _ if left == 0 => String::new(),
            _ if group.paused || group.max == 0 => ", paused".to_owned(),
            Some(time) => format!(", about {} left", span(time)),
            None => ", no estimate until one has finished".to_owned(),
        };
        Some(format!("[{bar}] {done} of {} done{end}", done + left))
    }
}

/// What is left of each holder's typical time, and a whole one for each waiter, shared among the slots.
fn estimate(group: &Group) -> Option<Duration> {
    let typical = Duration::from_millis(group.pace.typical_millis?);
    let rests = group.holders.iter().map(|holder| typical.saturating_sub(holder.since.map(age).unwrap_or_default()));
    let waiters = typical.saturating_add(group.spacing).saturating_mul(group.queued.try_into().ok()?);
    let slots = group.max.min((group.holders.len() + group.queued).try_into().ok()?);
    rests.fold(waiters, Duration::saturating_add).checked_div(slots)
}
