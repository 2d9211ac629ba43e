//! Connects the types of values to serde.

use std::borrow::Cow;

use anyhow::anyhow;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::schemars_1::JsonSchemaAs;
use serde_with::{DeserializeAs, SerializeAs};
use toml::Value;

/// A type that a key can have.
pub trait Setting: Sized {
    /// The error continues a sentence that starts with the key.
    fn read(value: &Value) -> anyhow::Result<Self>;

    /// `None` if it is unset.
    fn show(&self) -> Option<Value>;

    /// The JSON schema of the value's usual form. `read` may accept other forms too.
    fn schema() -> Schema {
        json_schema!({"type": "string"})
    }
}

/// Makes serde take a field as people write it, through [`Setting`].
///
/// serde's own implementations refuse a number in quotes, and their errors quote the value, which
/// may be a secret.
pub struct Written;

impl<'de, T: Setting> DeserializeAs<'de, T> for Written {
    fn deserialize_as<D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        T::read(&Value::deserialize(deserializer)?)
            .map_err(|error| D::Error::custom(format!("{error:#}")))
    }
}

impl<T: Setting> SerializeAs<T> for Written {
    fn serialize_as<S: Serializer>(setting: &T, serializer: S) -> Result<S::Ok, S::Error> {
        setting.show().serialize(serializer)
    }
}

impl<T: Setting> JsonSchemaAs<T> for Written {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        T::schema()
    }

    fn inline_schema() -> bool {
        true
    }
}

/// The schema of a value that [`list`] reads.
pub fn list_schema() -> Schema {
    json_schema!({"type": ["array", "string"], "items": {"type": "string"}})
}

/// Names the type and never the value, which may be a secret.
pub fn wrong_type(wanted: &str, value: &Value) -> anyhow::Error {
    anyhow!("must be {wanted}, but its type is {}", value.type_str())
}

pub fn text(value: &Value) -> anyhow::Result<&str> {
    value
        .as_str()
        .ok_or_else(|| wrong_type("a string in quotes", value))
}

/// A single value stands for a list of one.
pub fn list<T>(
    value: &Value,
    read: impl Fn(&Value) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    match value.as_array() {
        Some(items) => items.iter().map(read).collect(),
        None if value.as_str() == Some("") => Ok(Vec::new()),
        None => Ok(vec![read(value)?]),
    }
}
