//! Who this host is, and which boot it is in.

use std::fs;

use crate::policy::ids::{BootId, HostId, HostName};

#[derive(Debug, thiserror::Error)]
#[error("{file}: {problem}")]
pub struct Error {
    file: &'static str,
    problem: String,
}

pub fn host_id() -> Result<HostId, Error> {
    read_id("/etc/machine-id").map(HostId::from)
}

pub fn boot_id() -> Result<BootId, Error> {
    read_id("/proc/sys/kernel/random/boot_id").map(BootId::from)
}

pub fn host_name() -> HostName {
    rustix::system::uname().nodename().to_string_lossy().into()
}

fn read_id(file: &'static str) -> Result<String, Error> {
    let text = fs::read_to_string(file).map_err(|error| Error { file, problem: error.to_string() })?;
    match text.trim() {
        "" | "uninitialized" => Err(Error { file, problem: "it holds no ID".to_owned() }),
        id => Ok(id.to_owned()),
    }
}
