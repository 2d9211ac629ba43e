//! Reads what a host needs to know of the groups that go before its own, and their approvals.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{anyhow, bail};
use jiff::Timestamp;

use super::handle::Fleet;
use crate::config::Config;
use crate::lock::{Error, Key};
use crate::policy::fleet::rollout::{self, Approvals, Change, Summary};
use crate::policy::ids::GroupName;
use crate::policy::operator::Attribution;
use crate::sys::versioned;

/// A summary lasts this much longer for each host in it, so that the store lists about 50 records a
/// second for each group, however many hosts wait.
const LIFE_PER_HOST: Duration = Duration::from_millis(20);
/// It lasts at least this many times `gates.interval`.
const LIFE_IN_INTERVALS: u32 = 3;

/// Each group that goes first, after those that it waits for itself.
pub type EarlierGroups = Vec<(GroupName, Summary)>;

impl Fleet {
    /// Fails if one of them has no hosts, or if they wait for each other in a circle.
    pub async fn earlier_groups(&self, config: &Config) -> anyhow::Result<EarlierGroups> {
        let own = config.group().name;
        let mut waits_for = BTreeMap::from([(
            own.clone(),
            config
                .rollout
                .after
                .iter()
                .cloned()
                .collect::<BTreeSet<_>>(),
        )]);
        let mut summaries = BTreeMap::new();
        let mut unread = config.rollout.after.clone();
        while let Some(group) = unread.pop() {
            if waits_for.contains_key(&group) {
                continue;
            }
            let summary = self.summary(&group, config.gates.interval).await?;
            if summary.hosts == 0 {
                bail!(
                    "rollout.after names the group {group}, which has no hosts; `rebootd hosts` \
                     lists the groups"
                );
            }
            unread.extend(summary.after.iter().cloned());
            waits_for.insert(group.clone(), summary.after.clone());
            summaries.insert(group, summary);
        }
        let order =
            rollout::earlier_groups(&own, &waits_for).map_err(|circle| anyhow!("{circle}"))?;
        Ok(order
            .iter()
            .filter_map(|it| summaries.remove_entry(it))
            .collect())
    }

    /// The stored summary if it is fresh. Otherwise the first host to notice makes it anew, and the
    /// others go on with the old one for a moment.
    async fn summary(&self, group: &GroupName, interval: Duration) -> Result<Summary, Error> {
        let key = Key::Summary(group.clone());
        let stored = self.store.get(&key).await?;
        let mut summary: Summary = stored.decode()?.unwrap_or_default();
        let now = Timestamp::now();
        let hosts = u32::try_from(summary.hosts).unwrap_or(u32::MAX);
        let life = (interval * LIFE_IN_INTERVALS).max(LIFE_PER_HOST * hosts);
        // Another host's clock may be ahead.
        let age = |time: Timestamp| now.duration_since(time).unsigned_abs();
        let claim = if age(summary.claimed) < life {
            None
        } else {
            summary.claimed = now;
            self.store
                .put(&key, Some(versioned::encode(&summary)?), &stored)
                .await?
        };
        if claim.is_none() && age(summary.made) < life * 2 {
            return Ok(summary);
        }
        let fresh = self.summarize(group, now).await?;
        if let Some(claim) = claim {
            self.store
                .put(&key, Some(versioned::encode(&fresh)?), &claim)
                .await?;
        }
        Ok(fresh)
    }

    async fn summarize(&self, group: &GroupName, now: Timestamp) -> Result<Summary, Error> {
        let inventory = self.inventory(Some(group)).await?;
        Ok(Summary::of(
            &inventory.hosts,
            inventory.unreadable.len(),
            now,
        ))
    }

    pub async fn approvals(&self, group: &GroupName) -> Result<Approvals, Error> {
        self.store.read(&Key::Approvals(group.clone())).await
    }

    pub async fn approve(
        &self,
        group: &GroupName,
        changes: &BTreeSet<Change>,
        attribution: &Attribution,
    ) -> Result<(), Error> {
        let add =
            |given: Option<Approvals>| Some(given.unwrap_or_default().with(changes, attribution));
        self.store.update(&Key::Approvals(group.clone()), add).await
    }
}
