//! Closed while Ceph is unhealthy or needs this host's daemons. After the reboot, it must be whole again.

mod command;
mod rook;

use std::collections::BTreeMap;

use self::command::{Ceph, Osd};
use super::{Closed, GateSet, Verdict, closed_by};
use crate::config::Config;
use crate::policy::gates::Checkpoint;
use crate::policy::lock::{Resource, ResourceKind};
use crate::policy::notes::CephNotes;

/// The warning that rebootd's own `noout` raises.
const OWN_WARNING: &str = "OSD_FLAGS";

/// Each warning's message, by its code.
type Warnings = BTreeMap<String, String>;

pub(super) async fn read(gate_set: &GateSet<'_>, checkpoint: Checkpoint) -> Verdict {
    let (config, ceph) = (gate_set.config, Ceph::of(&gate_set.config.gates.ceph));
    if !config.gates.ceph.is_enabled() {
        return Ok(());
    }
    // Hosts may know one cluster by its ID or by its namespace, so each claims every name that it knows.
    let names = cluster_id(config).await?.into_iter().chain(config.gates.ceph.rook_namespace.clone());
    gate_set.claim(names.map(|name| Resource::new(ResourceKind::CephCluster, name)).collect()).await?;
    let warnings = match &ceph {
        Some(ceph) => ceph.warnings().await?,
        None => rook::Status::read(config).await?.recent()?.warnings(),
    };
    let is_tolerated =
        |code: &String| tolerates(config, code) || (checkpoint == Checkpoint::LastCheck && code == OWN_WARNING);
    closed_by(warnings.iter().filter(|(code, _)| !is_tolerated(code)).map(|(code, text)| format!("{code}: {text}")))?;
    // Rook's disruption budgets stand in for this where there is no command.
    match ceph {
        Some(ceph) => ceph.ok_to_stop().await,
        None => Ok(()),
    }
}

async fn cluster_id(config: &Config) -> Result<Option<String>, Closed> {
    match Ceph::of(&config.gates.ceph) {
        Some(ceph) => ceph.id().await.map(Some),
        None => Ok(rook::Status::read(config).await?.fsid.filter(|id| !id.is_empty())),
    }
}

/// Makes each read that the gate and the return check make, and changes nothing.
pub async fn probe(config: &Config) -> Verdict {
    match Ceph::of(&config.gates.ceph) {
        Some(ceph) => take_notes(config).await.and(ceph.own_daemons().await).map(drop),
        None => rook::Status::read(config).await?.recent().map(drop),
    }
}

fn tolerates(config: &Config, code: &str) -> bool {
    config.gates.ceph.tolerate.iter().any(|it| it.eq_ignore_ascii_case(code))
}

/// The notes, and whether rebootd is to set `noout`.
pub async fn take_notes(config: &Config) -> Result<(CephNotes, bool), Closed> {
    let Some(ceph) = Ceph::of(&config.gates.ceph) else { return Ok((CephNotes::default(), false)) };
    let (own, map) = (ceph.own_osds().await?, ceph.osd_map().await?);
    let osds: Vec<_> = map.osds.iter().filter(|it| it.up == 1 && own.contains(&it.osd)).map(|it| it.osd).collect();
    let sets_noout = config.gates.ceph.rook_namespace.is_none() && !own.is_empty() && !map.has_noout(&ceph.host);
    Ok((CephNotes { epoch: map.epoch, osds, unclean: ceph.unclean().await?.0 }, sets_noout))
}

pub async fn set_noout(config: &Config, wanted: bool) -> Verdict {
    Ceph::of(&config.gates.ceph).ok_or("ceph.command is not set")?.set_noout(wanted).await
}

/// Clears this host's `noout` if it is set, and says whether it was.
pub async fn clear_noout_if_set(config: &Config) -> Result<bool, Closed> {
    let Some(ceph) = Ceph::of(&config.gates.ceph) else { return Ok(false) };
    let is_set = ceph.osd_map().await?.has_noout(&ceph.host);
    if is_set {
        ceph.set_noout(false).await?;
    }
    Ok(is_set)
}

/// Tells when Ceph is whole again, on a reading that is newer than the boot.
#[derive(Default)]
pub struct Recovery {
    /// Rook's time stamp when it was first read in this boot. No two clocks are compared.
    first_seen: Option<String>,
}

impl Recovery {
    pub async fn read(&mut self, config: &Config, notes: &CephNotes) -> Verdict {
        if let Some(ceph) = Ceph::of(&config.gates.ceph) {
            // After a quick reboot, an OSD can still be marked up from before it.
            let is_away = |osd: &&Osd| notes.osds.contains(&osd.osd) && (osd.up == 0 || osd.up_from <= notes.epoch);
            let map = ceph.osd_map().await?;
            if map.osds.is_empty() {
                return Err("its map has no OSDs".into());
            }
            closed_by(map.osds.iter().filter(is_away).map(|it| format!("osd.{} is not back", it.osd)))?;
            return match ceph.unclean().await? {
                (unclean, all @ 1..) if unclean <= notes.unclean && unclean < all => Ok(()),
                (unclean, all) => Err(Closed(format!("{} of {all} placement groups are clean", all - unclean))),
            };
        }
        if config.gates.ceph.rook_namespace.is_none() {
            return Ok(());
        }
        let status = rook::Status::read(config).await?;
        if *self.first_seen.get_or_insert_with(|| status.last_checked.clone()) == status.last_checked {
            return Err("Rook has not checked Ceph since the boot".into());
        }
        // A code of HEALTH_ stands for a warning of which Rook gives no details.
        let is_unclean = |code: &str| {
            ["PG_AVAIL", "PG_DEGRADED", "OBJECT_", "OSD_DOWN", "HEALTH_"].iter().any(|it| code.starts_with(it))
        };
        closed_by(
            status
                .warnings()
                .iter()
                .filter(|(code, _)| is_unclean(code) && !tolerates(config, code))
                .map(|(code, text)| format!("{code}: {text}")),
        )
    }
}
