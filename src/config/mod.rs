//! Turns configuration files into validated, typed settings.

mod caveats;
mod choices;
mod conflicts;
mod defaults;
mod derived;
mod document;
mod endpoint;
mod files;
mod gates;
mod hooks;
mod keys;
mod layers;
pub mod locksmith;
mod notation;
mod render;
mod reporting;
mod settings;
mod values;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

pub use self::gates::{Ceph, CustomGate, Gates};
pub use self::hooks::{Hook, HookAction, OnFailure};
pub use self::layers::{holds_a_secret, load, load_alone, load_for_locksmithctl, load_with_origins, own_files};
pub use self::reporting::{Webhook, WebhookFormat};
pub use self::settings::{Argv, Config, Etcd, FleetLock, Kubernetes, Reboot, Shutdown, Strategy};

#[derive(Default)]
pub struct Loaded {
    pub config: Config,
    origins: Origins,
    has_locksmiths_lock: bool,
}

/// One for each key that is set, and one for each entry of a list.
type Origins = BTreeMap<&'static str, Vec<Origin>>;

#[derive(Debug, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct Error {
    origin: Origin,
    problem: String,
}

/// Where something was written.
#[derive(Clone, Debug, Default)]
struct Origin {
    file: PathBuf,
    line: Option<usize>,
    /// For a setting of locksmith's.
    variable: Option<String>,
}

impl Origin {
    fn of(file: &Path) -> Self {
        Self { file: file.to_owned(), ..Self::default() }
    }

    fn at(file: &Path, line: usize) -> Self {
        Self { line: Some(line), ..Self::of(file) }
    }

    fn error(&self, problem: impl Into<String>) -> Error {
        Error { origin: self.clone(), problem: problem.into() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))
    }
}
