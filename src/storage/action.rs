//! Unmounts, flushes and device removals, which can block in the kernel where even SIGKILL has no
//! effect. Each runs in its own child process.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fmt, io};

use rustix::fs::{AtFlags, OFlags, StatxFlags};
use rustix::mount::{UnmountFlags, unmount};
use serde::{Deserialize, Serialize};

use super::devices::{DeviceNumber, Link};
use super::ioctl;
use super::mountinfo::{Mount, MountTable};
use super::survey::Namespace;
use crate::sys::files::optional;
use crate::sys::procfs::Pid;

/// The hidden subcommand that leads to [`perform_encoded`].
pub const ACTION_COMMAND: &str = "shutdown-action";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    Flush(Target),
    Unmount(Target),
    DetachLoop(String),
    RemoveMapping(String),
    /// Fails if anything still holds the device exclusively, even a holder that a survey cannot
    /// see.
    FlushDevice(String),
    Disconnect(String, Link),

    /// Makes a file system fail its pending I/O, which discards unwritten data.
    FailIo(Target),
    Detach(Target),
    Sever(String, Link),
}

/// A mount in some namespace. Its path is looked up again by mount ID before each use, so that an
/// action never hits a different mount.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pid: Pid,
    id: u32,
    device: DeviceNumber,
    description: String,
}

impl Target {
    pub(super) fn new(namespace: &Namespace, mount: &Mount) -> Self {
        let place = if namespace.is_host() {
            String::new()
        } else {
            format!(" in {}", namespace.owner.workload)
        };
        let description = format!("{}{place}", mount.point.display());
        Self {
            pid: namespace.owner.pid,
            id: mount.id,
            device: mount.device,
            description,
        }
    }

    fn find(&self) -> Option<Mount> {
        let table = MountTable::read(Path::new(&format!("/proc/{}", self.pid))).ok()?;
        table
            .get(self.id)
            .filter(|mount| mount.device == self.device)
            .cloned()
    }

    /// Moves this process permanently into the mount's namespace, and runs `act` there. Does
    /// nothing if the mount is gone.
    fn with(&self, act: impl FnOnce(&Mount) -> io::Result<()>) -> io::Result<()> {
        let Some(mount) = self.find() else {
            return Ok(());
        };
        rustix::thread::move_into_link_name_space(
            File::open(format!("/proc/{}/ns/mnt", self.pid))?.as_fd(),
            None,
        )?;
        act(&mount)
    }
}

/// Whether a mount's path now leads to another file system, as it does when a later mount covers
/// it.
fn leads_elsewhere(folder: impl AsFd, path: &Path, mount: &Mount) -> bool {
    let quietly = AtFlags::EMPTY_PATH
        | AtFlags::SYMLINK_NOFOLLOW
        | AtFlags::NO_AUTOMOUNT
        | AtFlags::STATX_DONT_SYNC;
    rustix::fs::statx(folder, path, quietly, StatxFlags::MNT_ID).is_ok_and(|found| {
        let device = DeviceNumber {
            major: found.stx_dev_major,
            minor: found.stx_dev_minor,
        };
        device != mount.device && found.stx_mnt_id != u64::from(mount.id)
    })
}

/// Opens the mount point, or returns `None` if another mount covers it.
fn open_mount(mount: &Mount) -> io::Result<Option<File>> {
    Ok(Some(File::open(&mount.point)?).filter(|file| !leads_elsewhere(file, Path::new(""), mount)))
}

fn unmount_with(flags: UnmountFlags, mount: &Mount) -> io::Result<()> {
    if leads_elsewhere(rustix::fs::CWD, &mount.point, mount) {
        return Err(io::Error::other("another mount covers it"));
    }
    Ok(unmount(&mount.point, flags | UnmountFlags::NOFOLLOW)?)
}

pub fn perform_encoded(action: &str) -> io::Result<()> {
    serde_json::from_str::<Action>(action)?.perform()
}

impl Action {
    /// Dropping the future abandons the child.
    pub(super) async fn run_in_child(&self) -> anyhow::Result<()> {
        let run = async {
            let mut child = tokio::process::Command::new("/proc/self/exe");
            child
                .arg(ACTION_COMMAND)
                .arg(serde_json::to_string(self)?)
                .stdin(Stdio::null())
                .kill_on_drop(true);
            child.output().await
        };
        let output = run.await?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            Ok(())
        } else {
            Err(anyhow::anyhow!(
                "{}",
                stderr.trim().trim_start_matches("rebootd: ")
            ))
        }
    }

    pub(super) fn is_moot(&self) -> bool {
        match self {
            Self::Flush(target)
            | Self::Unmount(target)
            | Self::FailIo(target)
            | Self::Detach(target) => target.find().is_none(),
            _ => false,
        }
    }

    fn perform(&self) -> io::Result<()> {
        let done = match self {
            Self::Flush(target) => target.with(|mount| match open_mount(mount) {
                // NFS may refuse root. The unmount flushes all the same.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
                opened => opened?.map_or(Ok(()), |file| Ok(rustix::fs::syncfs(file)?)),
            }),
            Self::Unmount(target) => {
                target.with(|mount| unmount_with(UnmountFlags::empty(), mount))
            }
            Self::DetachLoop(name) => {
                open_device(name, OFlags::empty()).and_then(ioctl::detach_loop)
            }
            Self::RemoveMapping(name) => ioctl::remove_mapping(name),
            Self::FlushDevice(name) => {
                open_device(name, OFlags::EXCL).and_then(|device| device.sync_all())
            }
            Self::Disconnect(name, link) => disconnect(name, link),
            Self::FailIo(target) => target.with(|mount| {
                if mount.is_network() {
                    unmount_with(UnmountFlags::FORCE, mount)
                } else {
                    open_mount(mount)?.map_or(Ok(()), ioctl::shut_down_filesystem)
                }
            }),
            Self::Detach(target) => target.with(|mount| unmount_with(UnmountFlags::DETACH, mount)),
            Self::Sever(name, link) => sever(name, link),
        };
        // A mount or device that is already gone counts as released. The next survey verifies that.
        let is_gone = |error: &io::Error| {
            error.raw_os_error() == Some(rustix::io::Errno::NXIO.raw_os_error())
        };
        optional(done)
            .map(drop)
            .or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })
    }
}

fn open_device(name: &str, flags: OFlags) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(flags.bits().cast_signed())
        .open(Path::new("/dev").join(name))
}

fn disconnect(name: &str, link: &Link) -> io::Result<()> {
    match link {
        Link::Rbd { id, .. } => remove_rbd(id),
        Link::Nbd => ioctl::disconnect_nbd(&open_device(name, OFlags::empty())?),
        Link::Iscsi { session, .. } => {
            fs::write(format!("/sys/block/{name}/device/delete"), "1")?;
            // Logging out is only a courtesy to the target, so errors are ignored. A session
            // without disks cannot block the shutdown.
            let _ = Command::new("iscsiadm")
                .args(["--mode=session", "--logout", "--sid", session])
                .output();
            Ok(())
        }
        Link::Nvme { controllers, .. } => controllers
            .iter()
            .try_for_each(|it| fs::write(format!("/sys/class/nvme/{it}/delete_controller"), "1")),
    }
}

fn sever(name: &str, link: &Link) -> io::Result<()> {
    match link {
        Link::Rbd { id, .. } => remove_rbd(&format!("{id} force")),
        Link::Iscsi { .. } => fs::write(format!("/sys/block/{name}/device/state"), "offline")
            .and_then(|()| disconnect(name, link)),
        Link::Nbd | Link::Nvme { .. } => disconnect(name, link),
    }
}

fn remove_rbd(request: &str) -> io::Result<()> {
    let single_major = Path::new("/sys/bus/rbd/remove_single_major");
    fs::write(
        if single_major.exists() {
            single_major
        } else {
            Path::new("/sys/bus/rbd/remove")
        },
        request,
    )
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flush(target) => write!(f, "flush {}", target.description),
            Self::Unmount(target) => write!(f, "unmount {}", target.description),
            Self::DetachLoop(name) => write!(f, "detach {name}"),
            Self::RemoveMapping(name) => write!(f, "remove /dev/mapper/{name}"),
            Self::FlushDevice(name) => write!(f, "flush {name}"),
            Self::Disconnect(name, _) => write!(f, "disconnect {name}"),
            Self::FailIo(target) => write!(f, "fail all I/O on {}", target.description),
            Self::Detach(target) => write!(f, "unmount {} lazily", target.description),
            Self::Sever(name, _) => write!(f, "disconnect {name} by force"),
        }
    }
}
