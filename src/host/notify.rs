//! Sends readiness, status and watchdog notifications to systemd. Without systemd, they do nothing.

use std::time::Duration;

use sd_notify::NotifyState;

use crate::sys::text::printable;

pub fn ready() {
    tell(NotifyState::Ready);
}

pub fn status(line: &str) {
    tell(NotifyState::Status(&printable(line)));
}

pub fn alive() {
    tell(NotifyState::Watchdog);
}

/// How often to call [`alive`], if the unit has a watchdog.
pub fn watchdog_interval() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|timeout| timeout / 3)
}

fn tell(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
