//! Reads the details of a group that are only for display, such as the queue and each holder's
//! progress.

use std::collections::BTreeMap;

use etcd_client::{GetOptions, KeyValue, SortOrder, SortTarget};

use super::Operator;
use crate::lock::error::Error;
use crate::lock::etcd::keys::Keys;
use crate::lock::etcd::semaphore::Semaphore;
use crate::lock::etcd::semaphore::{decode, text};
use crate::policy::ids::{HostName, Token};
use crate::policy::lock::{Group, Progress, View};

const MAX_NAMED_WAITERS: i64 = 1000;

#[derive(Default)]
pub struct Overview {
    pub view: View,
    pub progress: BTreeMap<Token, Progress>,
    /// The first waiters in the queue, in order.
    pub queue: Vec<HostName>,
    pub queued: usize,
}

impl Operator {
    pub async fn overview(&self) -> Result<Overview, Error> {
        let view = self.view().await?;
        let Some(semaphore) = &self.v3 else {
            return Ok(Overview {
                view,
                ..Overview::default()
            });
        };
        let in_order = GetOptions::new()
            .with_sort(SortTarget::Create, SortOrder::Ascend)
            .with_limit(MAX_NAMED_WAITERS);
        let (tickets, queued) = semaphore.list(&semaphore.keys.queue, in_order).await?;
        let (reports, _) = semaphore
            .list(&semaphore.keys.progress, GetOptions::new())
            .await?;
        // Skip a report that cannot be decoded, because a newer daemon may name a phase that this
        // version lacks.
        let report = |entry: &KeyValue| {
            Some((
                text(entry.key()).rsplit('/').next()?.into(),
                decode(entry).ok()?,
            ))
        };
        let queue = tickets
            .iter()
            .map(|ticket| text(ticket.value()).into())
            .collect();
        Ok(Overview {
            view,
            progress: reports.iter().filter_map(report).collect(),
            queue,
            queued,
        })
    }

    /// Returns an `Operator` for this host's group, and for each group in which a slot has ever
    /// been held or awaited.
    pub async fn for_every_group(&self) -> Result<Vec<Self>, Error> {
        let mut groups = vec![self.group.clone()];
        if let Some(locksmith) = &self.v2 {
            groups.extend(locksmith.groups(&self.group).await?);
        }
        if let Some(semaphore) = &self.v3 {
            let folder = Keys::groups(&self.group);
            for entry in semaphore
                .list(&folder, GetOptions::new().with_keys_only())
                .await?
                .0
            {
                let name =
                    Keys::group_in(text(entry.key()).strip_prefix(&folder).unwrap_or_default());
                if groups.iter().all(|known| known.name != name) {
                    groups.push(Group {
                        name,
                        is_unnamed: false,
                        ..self.group.clone()
                    });
                }
            }
        }
        groups.sort_by(|one, other| {
            (&one.name, one.is_unnamed).cmp(&(&other.name, other.is_unnamed))
        });
        groups.dedup();
        Ok(groups
            .into_iter()
            .map(|group| Self::of(&self.etcd, group, self.own_max))
            .collect())
    }
}

impl Semaphore {
    /// Returns the keys under a prefix, and their total count regardless of any limit in `options`.
    async fn list(
        &self,
        prefix: &str,
        options: GetOptions,
    ) -> Result<(Vec<KeyValue>, usize), Error> {
        let options = options.with_prefix();
        let mut found = self
            .connection
            .call(async |mut client| client.get(prefix, Some(options.clone())).await)
            .await?;
        Ok((found.take_kvs(), found.count().try_into().unwrap_or(0)))
    }
}
