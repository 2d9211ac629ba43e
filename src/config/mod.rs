//! Turns configuration files into validated, typed settings.

mod endpoint;
mod keys;
mod layers;
mod render;
mod settings;
mod values;

use std::fmt;
use std::path::PathBuf;

pub use self::layers::load;
pub use self::render::render;
pub use self::settings::{Config, Etcd, Kubernetes, Reboot, Shutdown};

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
