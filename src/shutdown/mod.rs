//! `rebootd-shutdown.service`, which needs no daemon, etcd, API or valid configuration.

pub mod backstop;
pub mod record;
mod scopes;

use std::io;
use std::path::Path;

use self::backstop::Backstop;
use self::record::Record;
use crate::config::{self, Config};
use crate::host::manager;
use crate::policy::lifecycle::NoticeKind;
use crate::report::{self, Standing};
use crate::storage::{Fate, Teardown};

fn log(kind: NoticeKind, message: &str) {
    report::event(kind, message, &Standing::default());
}

/// The unit's start: reports the last shutdown, and orders containers after the next.
pub async fn prepare() -> io::Result<()> {
    report::start();
    match record::take_over() {
        Ok(Some(record)) => log_record("the last shutdown", &record),
        Ok(None) => {}
        Err(error) => log(NoticeKind::BadState, &error.to_string()),
    }
    if let Some(warning) = scopes::order_after_teardown().await? {
        log(NoticeKind::ScopesUnordered, &warning);
    }
    Ok(())
}

/// The unit's stop.
pub async fn run(config_file: Option<&Path>) -> io::Result<()> {
    report::start();
    let Some(ending) = manager::ending().await? else {
        log(NoticeKind::Teardown, "the host is not shutting down, so its storage is left alone");
        return Ok(());
    };
    let Config { shutdown: settings, .. } = config::load(config_file).unwrap_or_else(|error| {
        log(NoticeKind::BadConfig, &format!("shutting down with the default settings: {error}"));
        Config::default()
    });
    // First of all, in case the teardown itself hangs.
    let backstop = Backstop::arm(ending, settings.timeout + settings.backstop);
    let mut record = Record::begin();
    save(&record);

    record.volumes = Teardown::new(&settings, &|step| log(NoticeKind::Teardown, &step)).run().await?;
    record.finished = true;
    log_record("this shutdown", &record);
    save(&record);

    let backstop = backstop?;
    if record.volumes.iter().all(|volume| volume.fate == Fate::Released) {
        return backstop.disarm();
    }
    let bound = humantime::format_duration(settings.timeout + settings.backstop);
    log(NoticeKind::StorageNotReleased, &format!("if the shutdown hangs, sysrq ends it {bound} after it began"));
    Ok(())
}

/// A full disk must not keep the storage from being released.
fn save(record: &Record) {
    if let Err(error) = record.save() {
        log(NoticeKind::BadState, &error.to_string());
    }
}

fn log_record(which: &str, record: &Record) {
    let kind = if record.is_clean() { NoticeKind::StorageReleased } else { NoticeKind::StorageNotReleased };
    record.lines().iter().for_each(|line| log(kind, &format!("{which} {line}")));
}
