//! Lists and reads the keys of a settings struct, through its derived serde implementations.

use anyhow::anyhow;
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

#[derive(Deserialize)]
#[serde(untagged)]
enum Field {
    Section(IndexMap<String, Option<Value>>),
    Key(Option<Value>),
}

/// Each dotted key in the order of declaration, with its value if it is set.
#[expect(
    clippy::expect_used,
    reason = "the shape comes from the structs, and not from any input"
)]
pub fn values(settings: &impl Serialize) -> Vec<(String, Option<Value>)> {
    // JSON text keeps both the order and the unset keys, which a TOML table does not.
    let fields = serde_json::to_string(settings).and_then(|text| serde_json::from_str(&text));
    let fields: IndexMap<String, Field> = fields.expect("settings are plain values in sections");
    let mut values = Vec::new();
    for (name, field) in fields {
        match field {
            Field::Key(value) => values.push((name, value)),
            Field::Section(keys) => {
                values.extend(
                    keys.into_iter()
                        .map(|(key, value)| (format!("{name}.{key}"), value)),
                );
            }
        }
    }
    values
}

pub fn names<T: Default + Serialize>() -> Vec<String> {
    values(&T::default())
        .into_iter()
        .map(|(name, _)| name)
        .collect()
}

/// Sets a dotted key in the TOML of a `T`, if `T` takes that value.
///
/// The error continues a sentence that starts with the key.
pub fn set<T: DeserializeOwned>(table: &mut Table, key: &str, value: Value) -> anyhow::Result<()> {
    let mut alone = Table::new();
    insert(&mut alone, key, value.clone());
    deserialize::<T>(&alone)?;
    insert(table, key, value);
    Ok(())
}

pub fn deserialize<T: DeserializeOwned>(table: &Table) -> anyhow::Result<T> {
    // `Table::try_into` would turn a date into a string, and so accept it as a name.
    toml::from_str(&table.to_string()).map_err(|error| anyhow!("{}", error.message()))
}

fn insert(table: &mut Table, key: &str, value: Value) {
    let Some((section, key)) = key.split_once('.') else {
        table.insert(key.to_owned(), value);
        return;
    };
    if let Value::Table(section) = table.entry(section).or_insert_with(|| Table::new().into()) {
        section.insert(key.to_owned(), value);
    }
}
