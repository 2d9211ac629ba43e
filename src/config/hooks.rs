//! A hook's settings.

use std::fmt;
use std::time::Duration;

use super::Argv;
use crate::policy::hooks::HookPoint;
use crate::sys::http::Url;

#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub at: Option<HookPoint>,
    pub command: Argv,
    pub unit: Option<String>,
    pub url: Option<Url>,
    pub annotations: Vec<String>,
    /// Set on the Node while the annotations are awaited.
    pub label: Option<String>,
    /// For each try.
    pub timeout: Duration,
    pub retries: u32,
    pub on_failure: OnFailure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnFailure {
    Abort,
    Ignore,
}

pub enum HookAction<'a> {
    Command(&'a [String]),
    Unit(&'a str),
    Post(&'a Url),
    Annotations(&'a [String]),
}

impl Default for Hook {
    fn default() -> Self {
        Self {
            at: None,
            command: Argv::default(),
            unit: None,
            url: None,
            annotations: Vec::new(),
            label: None,
            timeout: Duration::from_mins(5),
            retries: 0,
            on_failure: OnFailure::Abort,
        }
    }
}

impl Hook {
    /// A valid hook has exactly one.
    pub fn actions(&self) -> impl Iterator<Item = HookAction<'_>> {
        let given = [
            (!self.command.0.is_empty()).then_some(HookAction::Command(&self.command.0)),
            self.unit.as_deref().map(HookAction::Unit),
            self.url.as_ref().map(HookAction::Post),
            (!self.annotations.is_empty()).then_some(HookAction::Annotations(&self.annotations)),
        ];
        given.into_iter().flatten()
    }
}

/// Without arguments or a URL's path, which may hold secrets.
impl fmt::Display for HookAction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(words) => f.write_str(words.first().map_or("", String::as_str)),
            Self::Unit(unit) => f.write_str(unit),
            Self::Post(url) => f.write_str(&url.origin()),
            Self::Annotations(keys) => write!(f, "annotations {}", keys.join(", ")),
        }
    }
}
