//! Hosts on v2 alone and on v3 alone share nothing. Each kind looks for the other, before it queues
//! and again at its commit. Both write their own slot before they look, so two that race cannot
//! both go.

use crate::lock::error::Error;
use crate::lock::etcd::connection::Etcd;
use crate::lock::etcd::semaphore::Semaphore;
use crate::lock::locksmith::Locksmith;
use crate::policy::ids::HostId;
use crate::policy::lock::{Backend, Group, Record};

/// How the group is split, if it is.
pub async fn find(etcd: &Etcd, group: &Group) -> Result<Option<String>, Error> {
    match group.backend {
        Backend::V2 => v3_holder(etcd, group).await,
        Backend::V3 => {
            // On v3, locksmith's unnamed group and its group "default" are one.
            let unnamed = (&*group.name == "default").then(|| Group {
                is_unnamed: true,
                ..group.clone()
            });
            for group in unnamed.iter().chain([group]) {
                if let Some(split) = v2_user(etcd, group).await? {
                    return Ok(Some(split));
                }
            }
            Ok(None)
        }
        Backend::Both | Backend::FleetLock => Ok(None),
    }
}

/// `None` if `other` is an API that this etcd does not offer to this host: it fails on either side
/// of an answer from the host's own. etcd 2 has no v3, and a port that speaks only gRPC has no v2.
async fn unless_absent<T>(
    other: impl AsyncFn() -> Result<T, Error>,
    own: impl Future<Output = Result<(), Error>>,
) -> Result<Option<T>, Error> {
    let answer = match other().await {
        Err(Error::Request(..)) => {
            own.await?;
            other().await
        }
        answer => answer,
    };
    match answer {
        Err(Error::Request(..) | Error::NoV2(_) | Error::V2Refused(_)) => Ok(None),
        answer => answer.map(Some),
    }
}

async fn v3_holder(etcd: &Etcd, group: &Group) -> Result<Option<String>, Error> {
    let locksmith = Locksmith::new(etcd, group);
    let semaphore = Semaphore::new(etcd, group);
    let view = unless_absent(async || semaphore.read(None).await, async {
        locksmith.peek().await.map(drop)
    })
    .await?;
    let alone = view
        .into_iter()
        .flat_map(|view| view.record.holders)
        .find(|holder| holder.backend == Backend::V3);
    Ok(alone.map(|it| {
        format!(
            "split: {} holds a slot on v3 alone, and this host is on v2; set etcd.api = \"both\"",
            it.name
        )
    }))
}

async fn v2_user(etcd: &Etcd, group: &Group) -> Result<Option<String>, Error> {
    let locksmith = Locksmith::new(etcd, group);
    let semaphore = Semaphore::new(etcd, group);
    let found = unless_absent(async || locksmith.peek().await, async {
        semaphore.read(None).await.map(drop)
    })
    .await?;
    if found.flatten().is_none() {
        return Ok(None);
    }
    // A host on both holds v3 around v2, so one of these two reads shows it.
    let before = semaphore.read(None).await?.record;
    let counter = locksmith
        .peek()
        .await?
        .map(|reading| reading.counter)
        .unwrap_or_default();
    let after = semaphore.read(None).await?.record;
    if !after.bridged || counter.max <= 0 {
        let state = if after.bridged {
            "is paused"
        } else {
            "exists on this etcd"
        };
        return Ok(Some(format!(
            "split: locksmith's semaphore {state}, and this host is on v3; set etcd.api = \
             \"both\", or delete the v2 key {} if no host uses it",
            locksmith.key()
        )));
    }
    let is_in = |record: &Record, id: &HostId| record.holders.iter().any(|holder| holder.id == *id);
    let alone = counter
        .holders()
        .iter()
        .find(|id| !is_in(&before, id) && !is_in(&after, id));
    Ok(alone.map(|id| {
        format!(
            "split: {id} holds a slot on v2 alone, and this host is on v3; set etcd.api = \"both\""
        )
    }))
}
