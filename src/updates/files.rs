//! Files whose presence asks for a reboot.

use std::convert::Infallible;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use inotify::{Inotify, WatchMask};

use super::source::{Observer, UpdateSource};
use crate::config::Config;
use crate::policy::triggers::TriggerEvent;

const POLL_WITHOUT_INOTIFY: Duration = Duration::from_secs(10);

pub struct Files;

#[async_trait(?Send)]
impl UpdateSource for Files {
    async fn watch(&self, config: &Config, observer: &dyn Observer) {
        watch(&config.trigger.files, |event| observer.report(event)).await;
    }

    async fn reread(&self, config: &Config, observer: &dyn Observer) {
        observer.report(scan(&config.trigger.files));
    }
}

pub fn scan(files: &[PathBuf]) -> TriggerEvent {
    let present = files.iter().filter_map(|file| {
        let metadata = file.metadata().ok()?;
        Some((
            file.to_string_lossy().into_owned(),
            format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec()),
        ))
    });
    TriggerEvent::Files(present.collect())
}

/// Reports the files now, and again after each change.
async fn watch(files: &[PathBuf], report: impl Fn(TriggerEvent)) -> Infallible {
    let mut warned = false;
    loop {
        if let Err(error) = scan_and_await_change(files, &report).await {
            if !std::mem::replace(&mut warned, true) {
                tracing::warn!("cannot watch the sentinel files, so polling them: {error}");
            }
            report(scan(files));
            tokio::time::sleep(POLL_WITHOUT_INOTIFY).await;
        }
    }
}

async fn scan_and_await_change(files: &[PathBuf], report: impl Fn(TriggerEvent)) -> io::Result<()> {
    let inotify = Inotify::init()?;
    let changes = WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE | WatchMask::MOVE_SELF;
    let touches = WatchMask::ATTRIB | WatchMask::CLOSE_WRITE;
    let mut names = Vec::new();
    for file in files {
        // Add watches from the root down, so that a folder created meanwhile is either watched or
        // reported by its parent's watch.
        let steps: Vec<_> = file
            .ancestors()
            .filter_map(|path| path.parent().zip(path.file_name()))
            .collect();
        for (folder, name) in steps
            .into_iter()
            .rev()
            .take_while(|(folder, _)| folder.is_dir())
        {
            names.push((inotify.watches().add(folder, changes | touches)?, name));
        }
    }
    // Scan only after the watches are set, or a change between the two could be missed.
    report(scan(files));

    let mut events = inotify.into_event_stream([0; 1024])?;
    while let Some(event) = events.next().await.transpose()? {
        if event
            .name
            .as_deref()
            .is_none_or(|name| names.contains(&(event.wd.clone(), name)))
        {
            break;
        }
    }
    Ok(())
}
