//! Delays that double, for work that is retried outside the lifecycle.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_mins(5);

pub struct Backoff {
    settings: ExponentialBuilder,
    /// `None` until the first wait.
    delays: Option<ExponentialBackoff>,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::between(FIRST_DELAY, MAX_DELAY)
    }
}

impl Backoff {
    pub fn between(first: Duration, longest: Duration) -> Self {
        let settings = ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(longest)
            .without_max_times();
        Self {
            settings,
            delays: None,
        }
    }

    pub fn is_first(&self) -> bool {
        self.delays.is_none()
    }

    pub fn reset(&mut self) {
        self.delays = None;
    }

    pub async fn wait(&mut self) {
        let delay = self
            .delays
            .get_or_insert_with(|| self.settings.build())
            .next();
        tokio::time::sleep(delay.unwrap_or(MAX_DELAY)).await;
    }
}
