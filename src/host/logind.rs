//! Who and what on this host objects to a reboot.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::OFlags;
use zbus::Connection;
use zbus::wire::{OwnedObjectPath, OwnedVariant};

use super::bus::{self, Remote};

pub(super) const LOGIND: Remote = Remote {
    name: "org.freedesktop.login1",
    path: "/org/freedesktop/login1",
    interface: "org.freedesktop.login1.Manager",
};

/// The login itself may read the terminal.
const LOGIN_TIME: Duration = Duration::from_secs(10);
const MAX_IDLE_TIME: Duration = Duration::from_mins(30);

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
                && !self.is_unattended_console(&object, &terminal).await
            {
                sessions.push(Session { user, terminal });
            }
        }
        Ok(sessions)
    }

    /// Many Flatcar images log a user in on the console at every boot. Nobody is there unless somebody types.
    async fn is_unattended_console(&self, session: &str, terminal: &str) -> bool {
        if terminal.starts_with("pts/") || !has_autologin() {
            return false;
        }
        let login = property(&self.0, session, "org.freedesktop.login1.Session", "Timestamp").await;
        let login = login.ok().and_then(|micros| u64::try_from(micros).ok()).map(Duration::from_micros);
        // A terminal's access time is that of its last input.
        let last_input = std::fs::metadata(format!("/dev/{terminal}")).and_then(|file| file.accessed());
        let (Some(login), Ok(last_input)) = (login, last_input) else { return false };
        last_input < UNIX_EPOCH + login + LOGIN_TIME || last_input.elapsed().is_ok_and(|idle| idle > MAX_IDLE_TIME)
    }
}

fn has_autologin() -> bool {
    let arguments = std::fs::read_to_string("/proc/cmdline").unwrap_or_default();
    let mut names = arguments.split_whitespace().filter_map(|argument| argument.split('=').next());
    names.any(|name| name == "flatcar.autologin" || name == "coreos.autologin")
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
