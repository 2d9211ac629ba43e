//! Tells when a host that has gone down for its reboot should have been back, and what to say of it.

use core::time::Duration;

use jiff::Timestamp;

use crate::fleet::inventory::HostRecord;
use crate::ids::BootId;
use crate::lock::Holder;
use crate::prelude::*;
use crate::reason::shell_word;
use crate::time::{after, between, span};

/// A host is overdue after this many times its usual time down.
const OVERDUE_FACTOR: u32 = 3;
/// Two hosts may read the store's clock this differently.
const CLOCK_MARGIN: Duration = Duration::from_secs(10);

/// Why the alarm about a host that was down ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    Booted,
    /// It was forgotten, or its Node was deleted.
    Retired,
}

/// From when the holder is far beyond its own usual time. `None` unless it has committed to a reboot.
pub fn overdue_at(holder: &Holder, stuck_after: Duration) -> Option<Timestamp> {
    let committed = holder
        .committed_at
        .filter(|_| holder.maintenance.is_none())?;
    let usual = holder.usual_seconds_down.map(Duration::from_secs);
    Some(after(committed, allowed_time(usual, stuck_after)))
}

/// By default, a host is at least five minutes late by then, and has twenty with no reboot on record.
pub fn allowed_time(usual: Option<Duration>, stuck_after: Duration) -> Duration {
    let allowed = usual.map_or(stuck_after / 3, |it| {
        (it.saturating_mul(OVERDUE_FACTOR)).max(it.saturating_add(stuck_after / 12))
    });
    allowed.min(stuck_after)
}

/// From when its record in the inventory shows that the holder is down, unless it writes another. It may
/// also die after it has booted. `None` if the record cannot tell.
pub fn shown_down_at(holder: &Holder, record: &HostRecord) -> Option<Timestamp> {
    let committed = holder.committed_at?;
    if record.is_stopped && record.boot == holder.boot {
        return Some(committed);
    }
    // A host that has come back without its state is idle, and has no heartbeat.
    let owes_a_record = record.boot == holder.boot || record.has_heartbeat();
    owes_a_record.then(|| record.silent_at())
}

/// Whether the record shows that a host which went down in `boot` has been up since the alarm was `raised`.
/// A restored store has an older one.
pub fn shows_return(record: &HostRecord, boot: &BootId, raised: Timestamp) -> bool {
    after(record.updated, CLOCK_MARGIN) > raised && (!record.is_stopped || record.boot != *boot)
}

/// `waiting` counts the other hosts of its group that need a reboot, if that is known.
pub fn describe(holder: &Holder, waiting: Option<usize>, now: Timestamp) -> String {
    let down = span(between(holder.committed_at.unwrap_or(holder.since), now));
    let usual = (holder.usual_seconds_down)
        .map(|it| format!(", which usually takes {}", span(Duration::from_secs(it))));
    let waiting =
        waiting.map(|count| format!(" {count} other host(s) of its group wait for a reboot."));
    format!(
        "{} is down: it is not back {down} after its reboot{}.{} Look at its console first, as its update may have broken it. To let the next host go without it: rebootd unlock {} --force",
        holder.name,
        usual.unwrap_or_default(),
        waiting.unwrap_or_default(),
        shell_word(&holder.name)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::phase::Phase;
    use crate::samples::timestamp;

    fn holder(usual_seconds_down: Option<u64>) -> Holder {
        Holder {
            committed_at: Some(timestamp(0)),
            usual_seconds_down,
            ..Holder::default()
        }
    }

    #[test]
    fn a_host_is_overdue_far_beyond_its_own_time_and_within_the_hour() {
        for (usual, overdue) in [
            (None, 1200),
            (Some(30), 330),
            (Some(600), 1800),
            (Some(3000), 3600),
        ] {
            assert_eq!(
                overdue_at(&holder(usual), Duration::from_hours(1)),
                Some(timestamp(overdue))
            );
        }
        assert_eq!(
            overdue_at(&Holder::default(), Duration::from_hours(1)),
            None
        );
    }

    fn record(boot: &str, is_stopped: bool, updated: i64) -> HostRecord {
        let mut record = HostRecord {
            boot: boot.into(),
            is_stopped,
            updated: timestamp(updated),
            ..HostRecord::default()
        };
        record.settings.timing = Some(String::new());
        record.status.phase = Phase::Verifying;
        record
    }

    #[test]
    fn a_host_is_down_once_it_has_stopped_for_its_reboot_or_has_long_been_silent() {
        let shown = |record| shown_down_at(&holder(None), &record);
        assert_eq!(shown(record("", true, 5)), Some(timestamp(0)));
        assert_eq!(shown(record("", false, 300)), Some(timestamp(1500)));
        assert_eq!(shown(record("next", true, 60)), Some(timestamp(1260)));
        let mut without_its_state = record("next", false, 60);
        without_its_state.status.phase = Phase::Idle;
        assert_eq!(shown(without_its_state), None);
    }

    #[test]
    fn only_a_record_from_after_the_alarm_shows_a_return() {
        let is_back = |record| shows_return(&record, &"last".into(), timestamp(1000));
        assert!(is_back(record("next", false, 1001)));
        assert!(is_back(record("next", true, 1001)));
        assert!(is_back(record("last", false, 1001)));
        assert!(!is_back(record("last", true, 1001)));
        assert!(!is_back(record("earlier", false, 0)));
    }
}
