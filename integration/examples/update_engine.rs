//! Stands in for Flatcar's update_engine on the system bus.
//!
//! `update_engine signal` only sends the need-reboot signal, as `locksmithctl send-need-reboot` does.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use zbus::Connection;

const PATH: &str = "/com/coreos/update1";
const NEED_REBOOT: &str = "UPDATE_STATUS_UPDATED_NEED_REBOOT";
/// Like the real engine's marker, it outlasts a restart but not a reboot.
const MARKER: &str = "/run/update-engine-completed";

type Status = (i64, f64, &'static str, &'static str, i64);

/// A restarted engine has forgotten the version.
static VERSION: OnceLock<&str> = OnceLock::new();

fn status(operation: &'static str) -> Status {
    (0, 0.0, operation, VERSION.get().unwrap_or(&"0.0.0.0"), 0)
}

async fn announce(bus: &Connection) -> zbus::Result<()> {
    bus.emit_signal(None::<&str>, PATH, "com.coreos.update1.Manager", "StatusUpdate", &status(NEED_REBOOT)).await
}

struct Engine;

#[zbus::interface(name = "com.coreos.update1.Manager")]
impl Engine {
    fn get_status(&self) -> zbus::fdo::Result<(i64, f64, &'static str, &'static str, i64)> {
        if Path::new("/run/update-engine-broken").exists() {
            return Err(zbus::fdo::Error::Failed("it is broken".to_owned()));
        }
        Ok(status(if Path::new(MARKER).exists() { NEED_REBOOT } else { "UPDATE_STATUS_IDLE" }))
    }

    async fn attempt_update(&self, #[zbus(connection)] bus: &Connection) {
        fs::write(MARKER, "").unwrap();
        VERSION.get_or_init(|| "4000.0.0");
        announce(bus).await.unwrap();
    }

    /// The real engine sends no signal for this either.
    fn reset_status(&self) {
        fs::remove_file(MARKER).unwrap();
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> zbus::Result<()> {
    let builder = zbus::connection::Builder::system();
    if std::env::args().nth(1).is_some_and(|mode| mode == "signal") {
        let bus = builder.build().await?;
        announce(&bus).await?;
        // The receiver asks the bus who sent it.
        tokio::time::sleep(Duration::from_secs(2)).await;
        return Ok(());
    }
    let _bus = builder.serve_at(PATH, Engine).name("com.coreos.update1").build().await?;
    std::future::pending().await
}
