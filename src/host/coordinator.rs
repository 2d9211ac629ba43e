//! Manages `coordinator.conf`, the file that tells Flatcar which program coordinates its reboots.
//! Holding the file's lock keeps locksmithd from starting.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

const FILE: &str = "/run/update-engine/coordinator.conf";
const OWN_NAME: &str = "rebootd";
/// Locking is retried, because the login banner holds the lock briefly, and another coordinator
/// that is being stopped holds it for longer.
const TRIES: u32 = 50;
const RETRY_DELAY: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0} holds {FILE}, and two coordinators would free each other's slots; stop and mask it"
    )]
    Rival(String),
    #[error("{FILE}: {0}")]
    Io(#[from] io::Error),
}

/// The values for the login banner. They are fixed strings, because the login shell sources the
/// file.
#[derive(Clone, Copy, PartialEq)]
pub struct Banner {
    pub strategy: &'static str,
    pub state: &'static str,
}

pub struct Coordinator {
    shown: Option<Banner>,
    locked: File,
}

impl Coordinator {
    /// The caller must be the only rebootd.
    pub async fn acquire() -> Result<Self, Error> {
        Path::new(FILE)
            .parent()
            .map(fs::create_dir_all)
            .transpose()?;
        let mut tries = 1..TRIES;
        loop {
            let file = File::options()
                .create(true)
                .read(true)
                .append(true)
                .open(FILE)?;
            match holder_of(&file)? {
                None => {
                    return Ok(Self {
                        shown: None,
                        locked: file,
                    });
                }
                Some(rival) if tries.next().is_none() => return Err(Error::Rival(rival)),
                Some(_) => tokio::time::sleep(RETRY_DELAY).await,
            }
        }
    }

    /// The new file is locked before it takes the old one's place.
    pub fn show(&mut self, banner: Banner) -> io::Result<()> {
        if self.shown.replace(banner) == Some(banner) {
            return Ok(());
        }
        let draft = Path::new(FILE).with_extension(OWN_NAME);
        let mut file = File::create(&draft)?;
        file.try_lock()?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        write!(
            file,
            "NAME={OWN_NAME}\nSTRATEGY={}\nSTATE={}\n",
            banner.strategy, banner.state
        )?;
        fs::rename(draft, FILE)?;
        self.locked = file;
        Ok(())
    }
}

/// The name of another reboot coordinator that is running, if any.
pub fn rival() -> Option<String> {
    holder_of(&File::open(FILE).ok()?).ok()?
}

/// Takes the lock if it is free, and otherwise returns the coordinator that the file names. Any
/// user can hold the lock, so a locked file that names rebootd yields `None`.
fn holder_of(mut file: &File) -> io::Result<Option<String>> {
    match file.try_lock() {
        Ok(()) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
        Err(TryLockError::WouldBlock) => {
            let mut text = String::new();
            file.read_to_string(&mut text)?;
            let name = text
                .lines()
                .find_map(|line| line.strip_prefix("NAME="))
                .unwrap_or("another program");
            Ok((name != OWN_NAME).then(|| name.to_owned()))
        }
    }
}
