//! Keeps track of paced evictions until their workloads' statuses show them.
//!
//! While the controllers are down, a status still counts an evicted replica, and only the host that evicted it knows
//! better. So it stores each eviction before it sends it, and a drain that starts again goes on from there. It tells the
//! other hosts by a note in the lock. A restore can lose that note, so the host also keeps its slot until the status shows
//! the eviction, and meanwhile puts the note back.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context as _;
use futures::future::join_all;
use policy::ids::Token;
use policy::lock::StaleVersions;
use policy::node::{Controller, Pod};
use policy::pacing::{Batches, Pacer, Reading, StoredBatches};
use policy::reason::Reason;
use tokio::time::{sleep, timeout};

use crate::daemon::context::Context;
use crate::kubernetes::{self, NodeApi};
use crate::sys::{clock, files, versioned};
use crate::{lock, this_host};

const FILE: &str = "/var/lib/rebootd/evictions.json";
const OPTIONAL_NOTE_TIMEOUT: Duration = Duration::from_secs(2);
const NOTE_RETRY_DELAY: Duration = Duration::from_secs(2);

/// The stored batches of the present run.
pub struct BatchFile {
    path: PathBuf,
    run: Token,
    last_written: Vec<u8>,
}

impl BatchFile {
    pub fn of(context: &Context) -> Self {
        let run = context.snapshot().run.clone().unwrap_or_default();
        Self::at(FILE.into(), run)
    }

    fn at(path: PathBuf, run: Token) -> Self {
        Self {
            path,
            run,
            last_written: Vec::new(),
        }
    }

    /// A damaged file counts as none, as it must not keep the host from draining or from freeing its slot.
    pub fn load(&self) -> Batches {
        let stored = versioned::read::<StoredBatches>(&self.path);
        let stored = stored.inspect_err(|error| tracing::warn!("{error}"));
        (stored.ok().flatten().filter(|it| it.run == self.run))
            .map(|it| it.batches)
            .unwrap_or_default()
    }

    pub fn store(&mut self, batches: &Batches) -> anyhow::Result<()> {
        if batches.is_empty() {
            return Ok(());
        }
        let content = versioned::encode(&StoredBatches {
            run: self.run.clone(),
            batches: batches.clone(),
        })?;
        if content != self.last_written {
            files::replace(&self.path, &content)
                .with_context(|| format!("cannot write {}", self.path.display()))?;
            self.last_written = content;
        }
        Ok(())
    }

    /// If this fails, the batches are only looked at once more.
    pub fn delete(self) {
        let _ = fs::remove_file(self.path);
    }
}

/// A failed reading has only the text of its error, so the error is returned too.
pub async fn read_replicas(
    api: &NodeApi,
    controller: &Controller,
) -> (Reading, Option<kubernetes::Error>) {
    let began = clock::now();
    let (workload, error) = match api.workload(controller).await {
        Ok(workload) => (Ok(workload), None),
        Err(error) => (Err(Reason(error.to_string())), Some(error)),
    };
    let reading = Reading {
        workload,
        began,
        ended: clock::now(),
    };
    (reading, error)
}

/// The evictions that a fresh reading does not show, and the error if one of the readings failed. `pods` are those on
/// the Node.
pub async fn find_unnoticed(
    api: &NodeApi,
    pacer: &mut Pacer,
    pods: &[Pod],
) -> (StaleVersions, Option<kubernetes::Error>) {
    let in_doubt = pacer.unnoticed(pods, clock::now()).controllers;
    let readings = join_all(in_doubt.keys().map(|it| read_replicas(api, it))).await;
    let mut first_error = None;
    for (controller, (reading, error)) in in_doubt.into_keys().zip(readings) {
        pacer.observe(controller, reading);
        first_error = first_error.or(error);
    }
    (pacer.unnoticed(pods, clock::now()).versions, first_error)
}

/// Tells the other hosts how a drain has ended. Fails if that leaves them unaware of an eviction.
pub async fn publish(
    context: &Context,
    is_drained: bool,
    unnoticed: &StaleVersions,
) -> anyhow::Result<()> {
    if !unnoticed.is_empty() {
        (note(context, is_drained, unnoticed).await)
            .context("cannot note an eviction that its workload's status does not show")?;
    } else if is_drained {
        // This note is safe to lose, as this host's claims count until it has freed its slot.
        let _ = timeout(OPTIONAL_NOTE_TIMEOUT, note(context, true, unnoticed)).await;
    }
    Ok(())
}

/// For a drain that is still going on. Returns once the note is written.
pub async fn publish_meanwhile(context: &Context, unnoticed: StaleVersions) {
    while let Err(error) = note(context, false, &unnoticed).await {
        tracing::debug!("cannot note an eviction yet: {error}");
        sleep(NOTE_RETRY_DELAY).await;
    }
}

/// Notes the evictions that no status shows yet. A host that `keeps_slot` fails while there is one.
///
/// It fails rather than waits, so that `rebootd cancel --force` can end the attempts. An outage of the API is waited out
/// in the same way. But credentials may be gone for good, and the slot must still be freed.
pub async fn check(context: &Context, keeps_slot: bool) -> anyhow::Result<()> {
    let file = BatchFile::of(context);
    let batches = file.load();
    if batches.is_empty() {
        return Ok(());
    }
    let mut pacer = Pacer::default();
    pacer.resume(batches, clock::now());
    let (unnoticed, error) = match cluster_api_and_own_pods(context).await {
        Ok((api, pods)) => find_unnoticed(&api, &mut pacer, &pods).await,
        // The host cannot tell which pods have stayed, and counts them all as gone.
        Err(error) if error.is_about_credentials() => {
            (pacer.unnoticed(&[], clock::now()).versions, Some(error))
        }
        // The note of an eviction that was refused would stop other hosts for no reason.
        Err(error) => return Err(error.into()),
    };
    publish(context, false, &unnoticed).await?;
    match (error, unnoticed.keys().next()) {
        (Some(error), _) if error.is_about_credentials() => {
            tracing::warn!("cannot check the last evictions: {error}");
        }
        (Some(error), _) if keeps_slot => return Err(error.into()),
        (None, Some(workload)) if keeps_slot => anyhow::bail!(
            "waiting for the status of {workload} to show an eviction; if that lasts, see \
             whether kube-controller-manager runs"
        ),
        _ => {}
    }
    file.delete();
    Ok(())
}

async fn cluster_api_and_own_pods(
    context: &Context,
) -> Result<(NodeApi, Vec<Pod>), kubernetes::Error> {
    let node = (context.find_node().await?).ok_or(kubernetes::Error::NoCredentials)?;
    let pods = NodeApi::connect(&node).await?.pods().await?;
    Ok((this_host::cluster_api(&context.config).await?, pods))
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

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../tests/formats/v1/evictions.json");

    #[test]
    fn only_a_sound_file_of_this_run_is_loaded_and_any_other_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("evictions.json");
        let file = || BatchFile::at(path.clone(), "9d1c".into());
        fs::write(&path, SAMPLE).unwrap();
        let batches = file().load();
        assert_eq!(batches.len(), 1);

        let of_another_run = SAMPLE.replace("9d1c", "77aa");
        let newer = SAMPLE.replacen("\"version\": 1", "\"version\": 99", 1);
        for content in [&of_another_run, &newer, &SAMPLE[..40], ""] {
            fs::write(&path, content).unwrap();
            assert!(file().load().is_empty(), "{content}");
            file().store(&batches).unwrap();
            assert!(file().load().keys().eq(batches.keys()));
        }
    }
}
