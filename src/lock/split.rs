//! Hosts on v2 alone and on v3 alone share nothing. Each kind looks for the other, before it queues and
//! again at its commit. Both write their own slot before they look, so two that race cannot both go.

use super::{Error, Etcd, Locksmith, Semaphore};
use crate::policy::ids::HostId;
use crate::policy::lock::{Group, Record, Via};

/// How the group is split, if it is.
pub async fn find(etcd: &Etcd, group: &Group) -> Result<Option<String>, Error> {
    match group.via {
        Via::V2 => Ok(v3_holder(etcd, group).await),
        Via::V3 => {
            // On v3, locksmith's unnamed group and its group "default" are one.
            let unnamed = (&*group.name == "default").then(|| Group { is_unnamed: true, ..group.clone() });
            for group in unnamed.iter().chain([group]) {
                if let Some(split) = v2_user(etcd, group).await? {
                    return Ok(Some(split));
                }
            }
            Ok(None)
        }
        Via::Both | Via::FleetLock => Ok(None),
    }
}

/// An etcd that has no v3, or refuses these credentials there, shows none.
async fn v3_holder(etcd: &Etcd, group: &Group) -> Option<String> {
    let record = Semaphore::new(etcd, group).read(None).await.ok()?.record;
    let name = &record.holders.iter().find(|holder| holder.via == Via::V3)?.name;
    Some(format!("split: {name} holds a slot on v3 alone, and this host is on v2; set etcd.api = \"both\""))
}

async fn v2_user(etcd: &Etcd, group: &Group) -> Result<Option<String>, Error> {
    let (locksmith, semaphore) = (Locksmith::new(etcd, group), Semaphore::new(etcd, group));
    match locksmith.peek().await {
        Ok(None) | Err(Error::NoV2(_) | Error::V2Refused(_)) => return Ok(None),
        found => drop(found?),
    }
    // A host on both holds v3 around v2, so one of these two reads shows it.
    let before = semaphore.read(None).await?.record;
    let counter = locksmith.peek().await?.map(|reading| reading.counter).unwrap_or_default();
    let after = semaphore.read(None).await?.record;
    if !after.bridged {
        return Ok(Some(format!(
            "split: locksmith's semaphore exists on this etcd, and this host is on v3; set etcd.api = \"both\", \
             or delete the v2 key {} if no host uses it",
            locksmith.key()
        )));
    }
    let is_in = |record: &Record, id: &HostId| record.holders.iter().any(|holder| holder.id == *id);
    let alone = counter.holders().iter().find(|id| !is_in(&before, id) && !is_in(&after, id));
    Ok(alone.map(|id| format!("split: {id} holds a slot on v2 alone, and this host is on v3; set etcd.api = \"both\"")))
}
