//! Reads the main file and its drop-ins, each over the last.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use toml::de::{DeTable, DeValue};

use super::values::nearest;
use super::{Config, Error, Origin, keys};
use crate::sys::files::optional;

const DEFAULT_FILE: &str = "/etc/rebootd.toml";

/// Reads `file`, then `<file>.d/*.toml` by name. Only the default file may be absent.
pub fn load(file: Option<&Path>) -> Result<Config, Error> {
    let main = file.unwrap_or(Path::new(DEFAULT_FILE));
    let mut layers = Layers::default();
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
    origins: BTreeMap<&'static str, Origin>,
}

struct Source<'a> {
    file: &'a Path,
    bytes: &'a [u8],
}

impl Source<'_> {
    fn at(&self, offset: usize) -> Origin {
        let breaks = self.bytes.iter().take(offset).filter(|byte| **byte == b'\n').count();
        Origin { file: self.file.to_owned(), line: Some(breaks + 1) }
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
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, value) in entries {
            let origin = source.at(name.span().start);
            let name = format!("{section}{}", name.get_ref());
            let is_section = keys::sections().any(|section| section == name);
            match (keys::find(&name), value.get_ref()) {
                (Some(key), value) => {
                    (key.read)(&mut self.config, value).map_err(|why| origin.error(format!("`{name}` {why}")))?;
                    self.origins.insert(key.name, origin);
                }
                (None, DeValue::Table(table)) if is_section => self.apply(source, &format!("{name}."), table)?,
                (None, _) if is_section => return Err(origin.error(format!("`{name}` must be a section: [{name}]"))),
                (None, DeValue::Table(_)) if section.is_empty() => {
                    let hint = nearest(&name, keys::sections()).unwrap_or_default();
                    return Err(origin.error(format!("unknown section [{name}]; did you mean [{hint}]?")));
                }
                (None, _) => {
                    return Err(origin.error(format!("unknown key `{name}`; did you mean `{}`?", keys::suggest(&name))));
                }
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Config, Error> {
        if let Some((key, why)) = self.config.conflict() {
            return Err(self.origins.remove(key).unwrap_or_default().error(format!("`{key}` {why}")));
        }
        if !self.config.etcd.prefix.ends_with('/') {
            self.config.etcd.prefix.push('/');
        }
        Ok(self.config)
    }
}
