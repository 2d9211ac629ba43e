//! Reads the main file and its drop-ins, each over the last.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::conflicts::Conflicts;
use super::keys::{self, ETCD_CLUSTERS, GATES, HOOKS, Table, WINDOWS};
use super::values::nearest;
use super::{Config, Error, Origin};
use crate::sys::files::optional;

const DEFAULT_FILE: &str = "/etc/rebootd.toml";

/// Reads `file`, then `<file>.d/*.toml` by name. Only the default file may be absent.
pub fn load(file: Option<&Path>) -> Result<Config, Error> {
    let main = file.unwrap_or(Path::new(DEFAULT_FILE));
    let mut layers = Layers { main: Origin { file: main.to_owned(), line: None }, ..Layers::default() };
    if file.is_some() || is_there(main)? {
        layers.read(main)?;
    }
    for drop_in in drop_ins(&main.with_added_extension("d"))? {
        layers.read(&drop_in)?;
    }
    layers.finish()
}

/// A dangling link is there, and so fails to read instead of passing for no file.
fn is_there(path: &Path) -> Result<bool, Error> {
    Ok(optional(path.symlink_metadata()).map_err(|error| unreadable(path, &error))?.is_some())
}

fn drop_ins(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    if !is_there(folder)? {
        return Ok(Vec::new());
    }
    let list = || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut files = list().map_err(|error| unreadable(folder, &error))?;
    let is_hidden = |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    files.retain(|file| file.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")) && !is_hidden(file));
    files.sort();
    Ok(files)
}

fn unreadable(file: &Path, error: &io::Error) -> Error {
    Origin { file: file.to_owned(), line: None }.error(format!("cannot be read: {error}"))
}

#[derive(Default)]
struct Layers {
    config: Config,
    origins: Origins,
    /// For a conflict that no one key is to blame for.
    main: Origin,
}

type Origins = BTreeMap<&'static str, Origin>;

struct Source<'a> {
    file: &'a Path,
    bytes: &'a [u8],
}

impl Source<'_> {
    fn at(&self, offset: usize) -> Origin {
        let breaks = self.bytes.iter().take(offset).filter(|byte| **byte == b'\n').count();
        Origin { file: self.file.to_owned(), line: Some(breaks + 1) }
    }

    /// In the order that they were written.
    fn entries<'a, 'i>(&self, table: &'a DeTable<'i>) -> Vec<(&'a str, Origin, &'a Spanned<DeValue<'i>>)> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        entries.into_iter().map(|(name, value)| (&**name.get_ref(), self.at(name.span().start), value)).collect()
    }

    /// A later file adds to a list of tables, or empties it with `[]`.
    fn extend<T: Table + Conflicts>(
        &self,
        list: &mut Vec<T>,
        name: &str,
        value: &Spanned<DeValue<'_>>,
    ) -> Result<(), Error> {
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items);
        if items.is_empty() {
            list.clear();
        }
        for item in items {
            let (start, prefix) = (self.at(item.span().start), format!("{name}."));
            let table = item
                .get_ref()
                .as_table()
                .ok_or_else(|| start.error(format!("`{name}` must be written as [[{name}]]")))?;
            let (mut entry, mut origins) = (T::default(), Origins::new());
            for (key, origin, value) in self.entries(table) {
                origins.insert(set(&mut entry, &prefix, key, value.get_ref(), &origin)?, origin);
            }
            check(&entry, &prefix, &origins, &start)?;
            list.push(entry);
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

impl Layers {
    fn read(&mut self, file: &Path) -> Result<(), Error> {
        let content = fs::read(file).map_err(|error| unreadable(file, &error))?;
        let bytes = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content);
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
                (WINDOWS, _) => source.extend(&mut self.config.schedule.windows, WINDOWS, value)?,
                (GATES, _) => source.extend(&mut self.config.gates.custom, GATES, value)?,
                (HOOKS, _) => source.extend(&mut self.config.hooks, HOOKS, value)?,
                (ETCD_CLUSTERS, _) => source.extend(&mut self.config.gates.quorum.others, ETCD_CLUSTERS, value)?,
                (_, DeValue::Table(table)) if is_section => self.apply(source, &format!("{name}."), table)?,
                _ if is_section => return Err(origin.error(format!("`{name}` must be a section: [{name}]"))),
                _ if section.is_empty() && holds_tables(value.get_ref()) && Config::find(&name).is_none() => {
                    let names = keys::sections().chain([WINDOWS, GATES, HOOKS, ETCD_CLUSTERS]);
                    let hint = nearest(&name, names).unwrap_or_default();
                    return Err(origin.error(format!("unknown section [{name}]; did you mean [{hint}]?")));
                }
                (_, value) => drop(self.origins.insert(set(&mut self.config, "", &name, value, &origin)?, origin)),
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Config, Error> {
        check(&self.config, "", &self.origins, &self.main)?;
        if !self.config.etcd.prefix.ends_with('/') {
            self.config.etcd.prefix.push('/');
        }
        Ok(self.config)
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

fn check<T: Table + Conflicts>(table: &T, list: &str, origins: &Origins, start: &Origin) -> Result<(), Error> {
    let missing = T::REQUIRED.iter().find(|key| !origins.contains_key(*key)).map(|key| (*key, "is missing".to_owned()));
    match missing.or_else(|| table.conflict()) {
        Some((key, why)) => Err(origins.get(key).unwrap_or(start).error(format!("`{list}{key}` {why}"))),
        None => Ok(()),
    }
}
