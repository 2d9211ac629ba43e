//! Reads the clocks, and waits on the boot clock.

use std::time::Duration;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

use crate::policy::time::Uptime;

pub fn now() -> Uptime {
    Uptime::default() + Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

/// The time since `since`, or zero if that is in the future. It uses the wall clock, so it is for
/// display and alarms only.
pub fn age(since: Timestamp) -> Duration {
    Timestamp::now()
        .duration_since(since)
        .try_into()
        .unwrap_or_default()
}

/// Sleeps until `moment`, or forever if it is `None`.
pub async fn sleep_until(moment: Option<Uptime>) {
    match moment {
        Some(moment) => tokio::time::sleep(moment.since(now())).await,
        None => std::future::pending().await,
    }
}

/// Sleeps until the wall clock shows `moment`, or forever if it is `None`.
pub async fn sleep_until_time(moment: Option<Timestamp>) {
    /// The wall clock may be set meanwhile, so it is read again this often.
    const MAX_SLEEP: Duration = Duration::from_mins(1);
    let Some(moment) = moment else {
        return std::future::pending().await;
    };
    while let Ok(left) = Duration::try_from(moment.duration_since(Timestamp::now())) {
        tokio::time::sleep(left.min(MAX_SLEEP)).await;
    }
}

/// Fails if `work` does, or if it has not ended within `limit`.
pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let late = |_| {
        anyhow::anyhow!(
            "it did not end within {}",
            humantime::format_duration(limit)
        )
    };
    tokio::time::timeout(limit, work).await.map_err(late)?
}
