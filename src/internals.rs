//! The parts that the benchmarks, the fuzz targets and the tests of formats and stores reach. They are no
//! interface, and change freely.

pub mod cli {
    pub use crate::cli::times;
}

pub mod config {
    pub use crate::config::*;
}

pub mod daemon {
    pub use crate::daemon::context::Context;
    pub use crate::daemon::history::follow as follow_history;
    pub use crate::daemon::job::{Job, JobSlot};
    pub use crate::daemon::publish::take_part_in_fleet;
    pub use crate::daemon::snapshot::SettingsFiles;
    pub use crate::daemon::tasks::{run_task, run_watch};
}

pub mod fleet {
    pub use crate::fleet::settings::Comparison;
    pub use crate::fleet::{Fleet, RecordWriter, host_key};
}

pub mod install {
    pub use crate::install::from_kured;
}

pub mod kubernetes {
    pub use crate::kubernetes::ConfigMaps;
}

pub mod lock {
    pub use crate::lock::{
        Clients, Document, GroupClient, Key, LockMemory, Memory, Observer, Session, run,
    };
}

pub mod state_file {
    pub use crate::state_file::Content;
}

pub mod storage {
    pub use crate::storage::shutdown::record::Record as ShutdownRecord;
    pub use crate::storage::{Fate, plan};
}

pub mod sys {
    pub use crate::sys::{clock, digest, http, net, procfs, versioned};
}

pub mod telemetry {
    pub use crate::telemetry::history::HistoryStore;
}

pub mod updates {
    pub use crate::updates::updaters::{bootc, kernel, ostree, sysext, zypper};
}
