//! The order of the layers: locksmith's settings, the main file, and its drop-ins.

use std::path::{Path, PathBuf};

use super::files::{is_there, list};
use super::settings::Strategy;
use super::{Config, Error, Loaded, Origin, document, locksmith};
use crate::policy::lock::Backend;

pub const MAIN_FILE: &str = "etc/rebootd.toml";

pub fn load(file: Option<&Path>) -> Result<Config, Error> {
    Ok(load_with_origins(Path::new("/"), file)?.config)
}

/// `file` takes the place of the main file under `root`.
pub fn load_with_origins(root: &Path, file: Option<&Path>) -> Result<Loaded, Error> {
    let (mut loaded, mut problems) = locksmith::read(root)?;
    loaded.read_own_files(root, file)?;
    problems.retain(|key, _| !loaded.is_own(key));
    if let Some((_, problem)) = problems.pop_first() {
        return Err(problem);
    }
    // A server named here asks for a lock, and an old update.conf must not quietly say no.
    let names_a_server = ["etcd.endpoints", "fleet_lock.url"].iter().any(|key| loaded.is_own(key));
    if names_a_server && !loaded.is_own("strategy") && loaded.config.strategy == Some(Strategy::Reboot) {
        loaded.config.strategy = None;
        loaded.origins.remove("strategy");
    }
    if loaded.is_own("etcd.password_file") && !loaded.is_own("etcd.password") {
        loaded.config.etcd.password = None;
        loaded.origins.remove("etcd.password");
    }
    let main = file.map_or_else(|| root.join(MAIN_FILE), Path::to_owned);
    document::check(&loaded.config, "", &loaded.origins, &Origin::of(&main))?;
    loaded.config.caveats_of_origin = loaded.caveats_of_origin(root);
    Ok(loaded)
}

/// A file for another host, so with nothing of this one's beneath it.
pub fn load_alone(file: &Path) -> Result<Config, Error> {
    let mut loaded = Loaded::default();
    loaded.read_own_files(Path::new("/"), Some(file))?;
    document::check(&loaded.config, "", &loaded.origins, &Origin::of(file)).map(|()| loaded.config)
}

/// Whether or not a later file takes it back.
pub fn holds_a_secret(file: &Path) -> Result<bool, Error> {
    let mut loaded = Loaded::default();
    loaded.read(file)?;
    Ok(loaded.config.etcd.password.is_some() || loaded.config.reporting.webhooks.iter().any(|it| it.url.is_some()))
}

/// rebootd's own files alone, as locksmithctl has never read update.conf. It is on v2 unless the daemon is not.
pub fn load_for_locksmithctl(root: &Path) -> Result<Config, Error> {
    let mut loaded = Loaded::default();
    loaded.read_own_files(root, None)?;
    if !loaded.is_own("etcd.api") {
        let has_lock = !loaded.config.etcd.endpoints.is_empty();
        loaded.config.etcd.api = if has_lock { locksmith::read(root)?.0.config.etcd.api } else { Backend::V2 };
    }
    Ok(loaded.config)
}

/// The main file, which may be absent if it is the default one, and then its drop-ins.
pub fn own_files(root: &Path, file: Option<&Path>) -> Result<Vec<PathBuf>, Error> {
    let main = file.map_or_else(|| root.join(MAIN_FILE), Path::to_owned);
    let drop_ins = list(&main.with_added_extension("d"), "toml")?;
    Ok((file.is_some() || is_there(&main)?).then_some(main).into_iter().chain(drop_ins).collect())
}

impl Loaded {
    fn read_own_files(&mut self, root: &Path, file: Option<&Path>) -> Result<(), Error> {
        own_files(root, file)?.iter().try_for_each(|file| self.read(file))?;
        if !self.config.etcd.prefix.ends_with('/') {
            self.config.etcd.prefix.push('/');
        }
        Ok(())
    }

    /// Whether one of rebootd's own files has set the key.
    pub(super) fn is_own(&self, key: &str) -> bool {
        self.origins.get(key).is_some_and(|all| all.iter().all(|origin| origin.variable.is_none()))
    }
}
