//! Keeps track of paced evictions until their workloads' statuses show them, or the other hosts know that they do not.
//!
//! While the controllers are down, a status still counts an evicted replica, and only the host that evicted it knows
//! better. So it stores each eviction before it sends it. A drain that starts again goes on from there, and one that is
//! aborted tells the other hosts before it frees its slot.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Context as _;
use futures::future::join_all;
use policy::ids::Token;
use policy::lock::StaleVersions;
use policy::node::{Controller, Pod};
use policy::pacing::{Batches, Pacer, Reading, StoredBatches};
use policy::reason::Reason;
use tokio::time::timeout;

use crate::daemon::context::Context;
use crate::kubernetes::NodeApi;
use crate::sys::{clock, files, versioned};
use crate::{lock, this_host};

const FILE: &str = "/var/lib/rebootd/evictions.json";
const OPTIONAL_NOTE_TIMEOUT: Duration = Duration::from_secs(2);

/// The stored batches of the present run.
pub struct BatchFile {
    run: Token,
    last_written: Vec<u8>,
}

impl BatchFile {
    pub fn of(context: &Context) -> Self {
        Self {
            run: context.snapshot().run.clone().unwrap_or_default(),
            last_written: Vec::new(),
        }
    }

    /// A damaged file counts as none, as it must not keep the host from draining or from freeing its slot.
    pub fn load(&self) -> Batches {
        let stored = versioned::read::<StoredBatches>(Path::new(FILE));
        let stored = stored.inspect_err(|error| tracing::warn!("{error}"));
        (stored.ok().flatten().filter(|it| it.run == self.run))
            .map(|it| it.batches)
            .unwrap_or_default()
    }

    pub fn store(&mut self, batches: &Batches) -> anyhow::Result<()> {
        let content = versioned::encode(&StoredBatches {
            run: self.run.clone(),
            batches: batches.clone(),
        })?;
        if !batches.is_empty() && content != self.last_written {
            files::replace(Path::new(FILE), &content)
                .with_context(|| format!("cannot write {FILE}"))?;
            self.last_written = content;
        }
        Ok(())
    }

    /// If this fails, the batches are only looked at once more.
    pub fn delete() {
        let _ = fs::remove_file(FILE);
    }
}

pub async fn read_replicas(api: &NodeApi, controller: Controller) -> (Controller, Reading) {
    let began = clock::now();
    let workload = api.workload(&controller).await;
    let reading = Reading {
        workload: workload.map_err(|error| Reason(error.to_string())),
        began,
        ended: clock::now(),
    };
    (controller, reading)
}

/// Tells the other hosts of the evictions that a fresh reading does not show, and fails if it cannot. `pods` are those
/// on the Node.
pub async fn publish(
    context: &Context,
    api: &NodeApi,
    pacer: &mut Pacer,
    pods: &[Pod],
    is_drained: bool,
) -> anyhow::Result<()> {
    let in_doubt = pacer.unnoticed(pods, clock::now()).controllers.into_keys();
    for (controller, reading) in join_all(in_doubt.map(|it| read_replicas(api, it))).await {
        pacer.observe(controller, reading);
    }
    let unnoticed = pacer.unnoticed(pods, clock::now()).versions;
    if !unnoticed.is_empty() {
        (note(context, is_drained, &unnoticed).await)
            .context("cannot note an eviction that its workload's status does not show")?;
    } else if is_drained {
        try_to_note(context, true, &unnoticed).await;
    }
    Ok(())
}

/// For a host that is about to free its slot. It does nothing after a drain that has ended by itself.
pub async fn publish_unfinished(context: &Context) -> anyhow::Result<()> {
    let batches = BatchFile::of(context).load();
    if batches.is_empty() {
        return Ok(());
    }
    if let Some(node) = context.find_node().await? {
        let pods = NodeApi::connect(&node).await?.pods().await?;
        let api = this_host::cluster_api(&context.config).await?;
        let mut pacer = Pacer::default();
        pacer.resume(batches, clock::now());
        publish(context, &api, &mut pacer, &pods, false).await?;
    }
    BatchFile::delete();
    Ok(())
}

/// For a note that is safe to lose, as this host's claims count until it has written another or freed its slot.
/// Returns whether it was written.
pub async fn try_to_note(context: &Context, is_drained: bool, unnoticed: &StaleVersions) -> bool {
    let note = note(context, is_drained, unnoticed);
    matches!(timeout(OPTIONAL_NOTE_TIMEOUT, note).await, Ok(Ok(())))
}

/// Lets other holders count on the replacements once the Node `is_drained`, but not on a stale status.
async fn note(
    context: &Context,
    is_drained: bool,
    unnoticed: &StaleVersions,
) -> Result<(), lock::Error> {
    let slot = context.snapshot().slot.clone();
    let Some((group, token)) = slot else {
        return Ok(());
    };
    let drained = is_drained.then_some(&token);
    (context.clients.note_evictions(&group, drained, unnoticed)).await
}
