//! Turns configuration files into validated, typed settings.

mod choices;
mod conflicts;
mod endpoint;
mod gates;
mod hooks;
mod keys;
mod layers;
mod notation;
mod render;
mod settings;
mod values;

use std::fmt;
use std::path::PathBuf;

pub use self::gates::{Alerts, Ceph, CustomGate, Gates};
pub use self::hooks::{Hook, HookAction, OnFailure};
pub use self::layers::load;
pub use self::render::render;
pub use self::settings::{Argv, Config, Etcd, Kubernetes, Reboot, Shutdown, Trigger};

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
}

impl Origin {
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
