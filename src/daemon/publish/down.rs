//! Reads the inventory for the alarm about a host that has not come back from its reboot.

use std::collections::BTreeMap;

use jiff::Timestamp;
use policy::alarms::announcements::Topic;
use policy::alarms::down::{self, Return};
use policy::fleet::inventory::{HostRecord, OLD_AFTER, RELISTING_TIME};
use policy::ids::{BootId, GroupName, HostId, HostName, Token};
use policy::lock::{Group, Holder};
use tokio::time::Instant;

use super::alarms::STORE_TIMEOUT;
use crate::daemon::context::Context;
use crate::fleet::Fleet;
use crate::lock::GroupClient;
use crate::sys::clock::within;
use crate::sys::store_clock;
use crate::this_host;

/// A holder whose record cannot be read is left to the alarm about its slot.
pub async fn read_records(context: &Context, holders: Vec<Holder>) -> BTreeMap<Token, Timestamp> {
    let mut shown = BTreeMap::new();
    let group = context.config.group().name;
    for holder in holders {
        if let Ok(Some(record)) = record_of(context, &group, &holder.id, &holder.name).await {
            shown.extend(down::shown_down_at(&holder, &record).map(|it| (holder.token, it)));
        }
    }
    shown
}

pub async fn describe(context: &Context, holder: &Holder) -> String {
    let count = async {
        let (fleet, group) = (
            Fleet::open(&context.config, &context.clients)?,
            context.config.group().name,
        );
        let hosts = fleet
            .inventory_with(Some(&group), HostRecord::drop_details)
            .await?
            .hosts;
        Ok((hosts
            .iter()
            .filter(|it| it.status.reboot_required && it.name != holder.name))
        .count())
    };
    down::describe(
        holder,
        within(STORE_TIMEOUT, count).await.ok(),
        store_clock::now(),
    )
}

/// What an open alarm says of its host.
struct DownHost {
    id: HostId,
    name: HostName,
    /// This host may have left it since.
    group: GroupName,
    boot: BootId,
    raised: Timestamp,
}

#[derive(Default)]
pub struct ReturnReader {
    /// Since when each host has had no record, by the boot in which it went down.
    unlisted_since: BTreeMap<BootId, Instant>,
}

impl ReturnReader {
    /// Which of the hosts that this host's alarms are about are down no more.
    pub async fn read(&mut self, context: &Context) -> BTreeMap<BootId, Return> {
        let mut returns = BTreeMap::new();
        let earlier = std::mem::take(&mut self.unlisted_since);
        let alarms = context.history.borrow().alarms.clone();
        for alarm in alarms {
            let Topic::Down { id, boot } = alarm.announcement.topic else {
                continue;
            };
            let host = DownHost {
                id,
                name: alarm.announcement.host,
                group: (alarm.notice).map_or_else(|| context.config.group().name, |it| it.group),
                boot,
                raised: alarm.announcement.time,
            };
            let since = earlier
                .get(&host.boot)
                .copied()
                .unwrap_or_else(Instant::now);
            if let Ok(Some(found)) =
                within(STORE_TIMEOUT, self.return_of(context, &host, since)).await
            {
                returns.insert(host.boot, found);
            }
        }
        returns
    }

    async fn return_of(
        &mut self,
        context: &Context,
        host: &DownHost,
        unlisted_since: Instant,
    ) -> anyhow::Result<Option<Return>> {
        let config = &context.config;
        let found = match record_of(context, &host.group, &host.id, &host.name).await? {
            Some(record) if down::shows_return(&record, &host.boot, host.raised) => {
                return Ok(Some(Return::Booted));
            }
            Some(HostRecord { cluster: None, .. }) => None,
            Some(HostRecord { cluster, boot, .. }) => {
                match this_host::other_node(config, &host.name, cluster.as_ref()).await? {
                    // A machine that was installed anew has another record, and the same Node.
                    Some(node) => (node.ready && node.boot != boot && node.boot != host.boot)
                        .then_some(Return::Booted),
                    None => (this_host::is_deleted(config, &host.name, cluster.as_ref()).await?)
                        .then_some(Return::Retired),
                }
            }
            None => {
                self.unlisted_since
                    .insert(host.boot.clone(), unlisted_since);
                // By then, the hosts that are up have noted it if the store has lost their records.
                let is_settled = unlisted_since.elapsed() >= RELISTING_TIME;
                (is_settled && was_forgotten(context, &host.name).await?).then_some(Return::Retired)
            }
        };
        if found.is_none() {
            return Ok(None);
        }
        // While it has its slot, it still holds the others up.
        let group = Group {
            name: host.group.clone(),
            ..config.group()
        };
        let view = GroupClient::new(config).for_group(group).view().await?;
        Ok(found.filter(|_| view.record.holders.iter().all(|it| it.boot != host.boot)))
    }
}

/// For a host with no record. One that is down cannot list itself again in a store that has lost it.
async fn was_forgotten(context: &Context, name: &HostName) -> anyhow::Result<bool> {
    let node = this_host::other_node(&context.config, name, None).await?;
    let loss = Fleet::open(&context.config, &context.clients)?
        .last_loss()
        .await?;
    Ok(node.is_none_or(|it| it.ready)
        && loss.is_none_or(|it| store_clock::now().duration_since(it) > OLD_AFTER))
}

async fn record_of(
    context: &Context,
    group: &GroupName,
    id: &HostId,
    name: &HostName,
) -> anyhow::Result<Option<HostRecord>> {
    let fleet = Fleet::open(&context.config, &context.clients)?;
    within(STORE_TIMEOUT, async {
        Ok(fleet.host(group, id, name).await?)
    })
    .await
}
