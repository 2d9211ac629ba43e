//! Traits and helpers with which a section rejects invalid values or combinations of values.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub trait Validate {
    fn validate(&self) -> Result<(), Invalid>;
}

/// One `[[entry]]` of a list.
pub trait Entry: Validate + Default + PartialEq + Serialize + DeserializeOwned {
    /// The list's name in the file.
    const LIST: &str;
    const REQUIRED: &[&str];
}

pub struct Invalid {
    /// The error is reported at the line that set this key.
    pub key: String,
    /// Continues a sentence that starts with the key.
    pub problem: String,
}

impl Invalid {
    pub fn new(key: &str, problem: impl Into<String>) -> Self {
        Self {
            key: key.to_owned(),
            problem: problem.into(),
        }
    }

    pub fn within(self, section: &str) -> Self {
        Self {
            key: format!("{section}.{}", self.key),
            ..self
        }
    }
}

pub fn reject_if(is_invalid: bool, key: &str, problem: &str) -> Result<(), Invalid> {
    if is_invalid {
        Err(Invalid::new(key, problem))
    } else {
        Ok(())
    }
}

pub fn at_least_a_second(key: &str, duration: Duration) -> Result<(), Invalid> {
    reject_if(
        duration < Duration::from_secs(1),
        key,
        "must be at least 1s",
    )
}
