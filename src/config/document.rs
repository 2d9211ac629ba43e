//! Applies one TOML file to the settings so far.

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::conflicts::Conflicts;
use super::files::read_bytes;
use super::keys::{self, ETCD_CLUSTERS, GATES, HOOKS, Table, WEBHOOKS, WINDOWS};
use super::values::nearest;
use super::{Config, Error, Loaded, Origin, Origins};

struct Source<'a> {
    file: &'a Path,
    bytes: &'a [u8],
}

impl Source<'_> {
    fn at(&self, offset: usize) -> Origin {
        let breaks = self.bytes.iter().take(offset).filter(|byte| **byte == b'\n').count();
        Origin::at(self.file, breaks + 1)
    }

    /// In the order that they were written.
    fn entries<'a, 'i>(&self, table: &'a DeTable<'i>) -> Vec<(&'a str, Origin, &'a Spanned<DeValue<'i>>)> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        entries.into_iter().map(|(name, value)| (&**name.get_ref(), self.at(name.span().start), value)).collect()
    }

    /// A later file adds to a list of tables, or empties it with `[]`.
    fn extend<T: Table + Conflicts + PartialEq>(
        &self,
        list: &mut Vec<T>,
        name: &'static str,
        value: &Spanned<DeValue<'_>>,
        origins: &mut Origins,
    ) -> Result<(), Error> {
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items);
        let starts = origins.entry(name).or_default();
        // locksmith's window is replaced, not widened.
        if items.is_empty() || starts.iter().any(|start| start.variable.is_some()) {
            list.clear();
            starts.clear();
        }
        for item in items {
            let (start, prefix) = (self.at(item.span().start), format!("{name}."));
            let table = item
                .get_ref()
                .as_table()
                .ok_or_else(|| start.error(format!("`{name}` must be written as [[{name}]]")))?;
            let (mut entry, mut origins) = (T::default(), Origins::new());
            for (key, origin, value) in self.entries(table) {
                origins.insert(set(&mut entry, &prefix, key, value.get_ref(), &origin)?, vec![origin]);
            }
            check(&entry, &prefix, &origins, &start)?;
            // So that the output of `rebootd config` can lie beneath the drop-ins that it came from.
            if !list.iter().zip(&*starts).any(|(known, origin)| *known == entry && origin.file != start.file) {
                list.push(entry);
                starts.push(start);
            }
        }
        Ok(())
    }

    /// Names the key on the line, and never its value, which may be a secret.
    fn syntax_error(&self, text: &str, error: &toml::de::Error) -> Error {
        let origin = self.at(error.span().map_or(0, |span| span.start));
        let line = origin.line.and_then(|number| text.lines().nth(number - 1));
        let key = line.and_then(|line| line.split_once('=')).map(|(key, _)| key.trim());
        let is_bare = |key: &&str| key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let place = key.filter(is_bare).map(|key| format!(" at `{key}`")).unwrap_or_default();
        origin.error(format!("invalid TOML{place}: {}", error.message()))
    }
}

impl Loaded {
    pub(super) fn read(&mut self, file: &Path) -> Result<(), Error> {
        let bytes = &read_bytes(file)?;
        let source = Source { file, bytes };
        let text = str::from_utf8(bytes).map_err(|error| source.at(error.valid_up_to()).error("is not UTF-8 text"))?;
        let table = DeTable::parse(text).map_err(|error| source.syntax_error(text, &error))?;
        self.apply(&source, "", table.get_ref())
    }

    fn apply(&mut self, source: &Source<'_>, section: &str, table: &DeTable<'_>) -> Result<(), Error> {
        for (name, origin, value) in source.entries(table) {
            let name = format!("{section}{name}");
            let is_section = keys::sections().any(|section| section == name);
            match (name.as_str(), value.get_ref()) {
                (WINDOWS, _) => source.extend(&mut self.config.schedule.windows, WINDOWS, value, &mut self.origins)?,
                (GATES, _) => source.extend(&mut self.config.gates.custom, GATES, value, &mut self.origins)?,
                (WEBHOOKS, _) => {
                    source.extend(&mut self.config.reporting.webhooks, WEBHOOKS, value, &mut self.origins)?
                }
                (HOOKS, _) => source.extend(&mut self.config.hooks, HOOKS, value, &mut self.origins)?,
                (ETCD_CLUSTERS, _) => {
                    source.extend(&mut self.config.gates.quorum.others, ETCD_CLUSTERS, value, &mut self.origins)?
                }
                (_, DeValue::Table(table)) if is_section => self.apply(source, &format!("{name}."), table)?,
                _ if is_section => return Err(origin.error(format!("`{name}` must be a section: [{name}]"))),
                _ if section.is_empty() && holds_tables(value.get_ref()) && Config::find(&name).is_none() => {
                    let names = keys::sections().chain([WINDOWS, GATES, HOOKS, WEBHOOKS, ETCD_CLUSTERS]);
                    let hint = nearest(&name, names).unwrap_or_default();
                    return Err(origin.error(format!("unknown section [{name}]; did you mean [{hint}]?")));
                }
                (_, value) => {
                    drop(self.origins.insert(set(&mut self.config, "", &name, value, &origin)?, vec![origin]))
                }
            }
        }
        Ok(())
    }
}

fn holds_tables(value: &DeValue<'_>) -> bool {
    value.is_table() || value.as_array().is_some_and(|items| items.iter().any(|item| item.get_ref().is_table()))
}

/// Returns the name of the key. `list` leads it in messages.
fn set<T: Table>(
    table: &mut T,
    list: &str,
    name: &str,
    value: &DeValue<'_>,
    origin: &Origin,
) -> Result<&'static str, Error> {
    let unknown = || origin.error(format!("unknown key `{list}{name}`; did you mean `{list}{}`?", T::suggest(name)));
    let key = T::find(name).ok_or_else(unknown)?;
    (key.read)(table, value).map_err(|why| origin.error(format!("`{list}{name}` {why}")))?;
    Ok(key.name)
}

pub fn check<T: Table + Conflicts>(table: &T, list: &str, origins: &Origins, start: &Origin) -> Result<(), Error> {
    let missing = T::REQUIRED.iter().find(|key| !origins.contains_key(*key)).map(|key| (*key, "is missing".to_owned()));
    match missing.or_else(|| table.conflict()) {
        Some((key, why)) => {
            Err(origins.get(key).and_then(|all| all.last()).unwrap_or(start).error(format!("`{list}{key}` {why}")))
        }
        None => Ok(()),
    }
}
