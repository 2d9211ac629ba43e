//! How each type of value is read and printed. An error continues a sentence that starts with the key.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use toml::Value;
use toml::de::DeValue;

use super::endpoint::Endpoint;
use super::settings::{Argv, Secret};
use crate::policy::ids::{Domain, GateName, GroupName, HostName};
use crate::policy::selector::Selector;

const LONGEST: Duration = Duration::from_hours(366 * 24);
pub const MASK: &str = "********";

pub trait Setting: Sized {
    fn read(value: &DeValue<'_>) -> anyhow::Result<Self>;
    fn show(&self) -> Option<Value>;
}

/// How alike two spellings are, from 0 to 1000.
pub fn likeness(typed: &str, valid: &str) -> u32 {
    (strsim::jaro_winkler(&typed.to_lowercase(), &valid.to_lowercase()) * 1000.0) as u32
}

pub fn nearest<'a>(typed: &str, valid: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    valid.max_by_key(|valid| likeness(typed, valid))
}

/// Names the type and never the value, which may be a secret.
fn wrong_type(wanted: &str, value: &DeValue<'_>) -> anyhow::Error {
    anyhow!("must be {wanted}, but its type is {}", value.type_str())
}

pub fn text<'a>(value: &'a DeValue<'_>) -> anyhow::Result<&'a str> {
    value.as_str().ok_or_else(|| wrong_type("a string in quotes", value))
}

/// A single value stands for a list of one.
pub fn list<T>(value: &DeValue<'_>, read: impl Fn(&DeValue<'_>) -> anyhow::Result<T>) -> anyhow::Result<Vec<T>> {
    match value.as_array() {
        Some(items) => items.iter().map(|item| read(item.get_ref())).collect(),
        None if value.as_str() == Some("") => Ok(Vec::new()),
        None => Ok(vec![read(value)?]),
    }
}

/// An empty string unsets a value, which is how a drop-in takes one back.
impl<T: Setting> Setting for Option<T> {
    fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
        if value.as_str() == Some("") { Ok(None) } else { T::read(value).map(Some) }
    }

    fn show(&self) -> Option<Value> {
        self.as_ref()?.show()
    }
}

impl Setting for bool {
    fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
        let quoted = || value.as_str()?.trim().to_lowercase().parse().ok();
        value.as_bool().or_else(quoted).ok_or_else(|| anyhow!("must be true or false"))
    }

    fn show(&self) -> Option<Value> {
        Some((*self).into())
    }
}

impl Setting for u32 {
    fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
        let number = match value {
            DeValue::Integer(number) => Self::from_str_radix(number.as_str(), number.radix()).ok(),
            other => other.as_str().and_then(|quoted| quoted.trim().parse().ok()),
        };
        number.ok_or_else(|| anyhow!("must be a whole number from 0 to {}", Self::MAX))
    }

    fn show(&self) -> Option<Value> {
        Some((*self).into())
    }
}

impl Setting for Duration {
    fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
        const WANTED: &str = "a duration with its unit, like \"90s\" or \"1h 30m\"";
        if matches!(u32::read(value), Ok(0)) {
            return Ok(Self::ZERO);
        }
        let typed = value.as_str().ok_or_else(|| wrong_type(WANTED, value))?;
        match humantime::parse_duration(&typed.trim().to_lowercase()) {
            Ok(duration) if duration <= LONGEST => Ok(duration),
            Ok(_) => Err(anyhow!("must be at most a year, not {typed:?}")),
            Err(_) => Err(anyhow!("must be {WANTED}, not {typed:?}")),
        }
    }

    fn show(&self) -> Option<Value> {
        Some(humantime::format_duration(*self).to_string().into())
    }
}

impl Setting for PathBuf {
    fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
        let path = Self::from(text(value)?);
        if path.is_absolute() { Ok(path) } else { Err(anyhow!("must be an absolute path, not {path:?}")) }
    }

    fn show(&self) -> Option<Value> {
        Some(self.to_str()?.into())
    }
}

/// A value of which a key may hold several.
pub trait Listed: Setting {}

impl Listed for PathBuf {}
impl Listed for Selector {}
impl Listed for String {}
impl Listed for GateName {}

impl<T: Listed> Setting for Vec<T> {
    fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
        list(value, T::read)
    }

    fn show(&self) -> Option<Value> {
        Some(Value::Array(self.iter().filter_map(Setting::show).collect()))
    }
}

impl Setting for Vec<Endpoint> {
    fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
        // etcdctl and locksmith take their endpoints with commas between them.
        let texts = list(value, |item| text(item).map(str::to_owned))?;
        texts.iter().flat_map(|text| text.split(',')).map(str::parse).collect()
    }

    fn show(&self) -> Option<Value> {
        Some(self.iter().map(Endpoint::to_string).collect::<Vec<_>>().into())
    }
}

impl Setting for Argv {
    fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
        let words = list(value, |item| text(item).map(str::to_owned))?;
        match words.as_slice() {
            [program, ..] if program.trim().is_empty() => Err(anyhow!("must start with a program")),
            [line] if line.contains(char::is_whitespace) && !std::path::Path::new(line).is_file() => {
                Err(anyhow!("is run without a shell, so list its words: [\"systemctl\", \"reboot\"]"))
            }
            _ => Ok(Self(words)),
        }
    }

    fn show(&self) -> Option<Value> {
        (!self.0.is_empty()).then(|| self.0.clone().into())
    }
}

impl Setting for Secret {
    fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
        match text(value)? {
            MASK => Err(anyhow!("is the mask that `rebootd config` prints; put the real one back")),
            secret => Ok(Self(secret.to_owned())),
        }
    }

    fn show(&self) -> Option<Value> {
        Some(MASK.into())
    }
}

impl Setting for Selector {
    fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
        text(value)?.parse().map_err(|error| anyhow!("must be a label selector: {error}"))
    }

    fn show(&self) -> Option<Value> {
        Some(self.to_string().into())
    }
}

macro_rules! names {
    ($($name:ty),*) => {$(
        impl Setting for $name {
            fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
                match text(value)?.trim() {
                    "" => Err(anyhow!("must not be blank")),
                    name if name.contains(char::is_control) => Err(anyhow!("must not hold control characters")),
                    name => Ok(name.into()),
                }
            }

            fn show(&self) -> Option<Value> {
                Some(self.to_string().into())
            }
        }
    )*};
}

names!(String, GroupName, Domain, HostName, GateName);
