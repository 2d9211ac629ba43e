//! What the running task waits for, and the pause before one that failed runs again.

use std::time::Duration;

use super::{LastSteps, Lifecycle, NoticeKind};
use crate::policy::shortened;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(15);

impl Lifecycle {
    pub(super) fn on_waiting(&mut self, reason: String) {
        let reason = shortened(&reason);
        if self.waiting_for.as_ref() != Some(&reason) {
            self.notify(NoticeKind::Waiting, reason.clone());
        }
        self.waiting_for = Some(reason);
    }

    /// Runs the task again after a pause that grows, with jitter so that a fleet spreads out.
    pub(super) fn retry(&mut self, error: String) {
        if self.now.since(self.last_failure) > MAX_RETRY_DELAY * 4 {
            self.failures = 0;
        }
        self.last_failure = self.now;
        let pause = MAX_RETRY_DELAY.min(FIRST_RETRY * (1 << self.failures.min(8)));
        let jitter = u32::from(self.entropy.rotate_right(self.failures.wrapping_mul(8)) as u8);
        self.retry_after(pause / 2 + pause * jitter / 512, error);
        self.failures = self.failures.saturating_add(1);
    }

    pub(super) fn retry_after(&mut self, pause: Duration, error: String) {
        let error = shortened(&error);
        if self.waiting_for.as_ref() != Some(&error) {
            self.notify(NoticeKind::Retrying, format!("will retry: {error}"));
        }
        self.last_steps = LastSteps::Check;
        self.retry_at = Some(self.now + pause);
        self.waiting_for = Some(error);
    }
}
