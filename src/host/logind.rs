//! Who and what on this host objects to a reboot.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

use rustix::fs::OFlags;
use zbus::Connection;
use zbus::wire::{OwnedObjectPath, OwnedVariant};

use super::bus::{self, Remote};

pub(super) const LOGIND: Remote = Remote {
    name: "org.freedesktop.login1",
    path: "/org/freedesktop/login1",
    interface: "org.freedesktop.login1.Manager",
};

/// What, who, why, mode, UID and PID.
type Inhibitor = (String, String, String, String, u32, u32);
/// ID, UID, user, seat and object.
type Listed = (String, u32, String, String, OwnedObjectPath);

pub struct Session {
    pub user: String,
    pub terminal: String,
}

pub struct Logind(Connection);

impl Logind {
    /// `None` on a host that has no system bus, or no logind.
    pub async fn connect() -> zbus::Result<Option<Self>> {
        let Some(bus) = bus::connect_if_present().await? else { return Ok(None) };
        let answer = property(&bus, LOGIND.path, LOGIND.interface, "PreparingForShutdown").await;
        Ok(bus::unless_absent(answer)?.map(|_| Self(bus)))
    }

    /// Those that block a shutdown. logind itself lets root past some, so they must be asked for.
    pub async fn inhibitors(&self) -> zbus::Result<Vec<String>> {
        let all: Vec<Inhibitor> = LOGIND.call(&self.0, "ListInhibitors", &()).await?.body().deserialize()?;
        let blocks = |(what, _, _, mode, ..): &Inhibitor| {
            what.split(':').any(|it| it == "shutdown") && mode.starts_with("block")
        };
        Ok(all
            .into_iter()
            .filter(blocks)
            .map(|(_, who, why, .., pid)| format!("{who} (PID {pid}) blocks shutdown: {why}"))
            .collect())
    }

    /// logind's own word: `yes`, `no`, `challenge` or `na`.
    pub async fn can_reboot(&self) -> zbus::Result<String> {
        LOGIND.call(&self.0, "CanReboot", &()).await?.body().deserialize()
    }

    /// People at a terminal, which leaves out cron jobs and file transfers.
    pub async fn sessions(&self) -> zbus::Result<Vec<Session>> {
        let all: Vec<Listed> = LOGIND.call(&self.0, "ListSessions", &()).await?.body().deserialize()?;
        let mut sessions = Vec::new();
        for (_, _, user, _, object) in all {
            let text = async |name| {
                let value = property(&self.0, &object, "org.freedesktop.login1.Session", name).await;
                bus::unless_absent(value).map(|value| String::try_from(value?).ok())
            };
            // One that ends meanwhile has no properties.
            if let (Some(terminal), Some(class), Some(state)) =
                (text("TTY").await?, text("Class").await?, text("State").await?)
                && !terminal.is_empty()
                && class.starts_with("user")
                && state != "closing"
            {
                sessions.push(Session { user, terminal });
            }
        }
        Ok(sessions)
    }
}

pub(super) async fn property(
    bus: &Connection,
    object: &str,
    interface: &str,
    name: &str,
) -> zbus::Result<OwnedVariant> {
    let arguments = (interface, name);
    let reply = bus.call_method(Some(LOGIND.name), object, Some("org.freedesktop.DBus.Properties"), "Get", &arguments);
    reply.await?.body().deserialize()
}

impl Session {
    /// As `wall` does, which needs a utmp file that newer systems lack. A stalled terminal misses it.
    pub fn tell(&self, message: &str) {
        let flags = (OFlags::NOCTTY | OFlags::NONBLOCK).bits().cast_signed();
        let terminal = File::options().write(true).custom_flags(flags).open(format!("/dev/{}", self.terminal));
        if let Some(mut terminal) =
            terminal.ok().filter(|it| it.metadata().is_ok_and(|it| it.file_type().is_char_device()))
        {
            let _ = write!(terminal, "\r\nBroadcast message from rebootd:\r\n{message}\r\n\r\n");
        }
    }
}
