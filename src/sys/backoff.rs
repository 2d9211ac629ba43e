//! Pauses that double, for work that is retried outside the lifecycle.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_mins(5);

pub struct Backoff {
    settings: ExponentialBuilder,
    /// `None` until the first wait.
    pauses: Option<ExponentialBackoff>,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::between(FIRST, LONGEST)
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
            pauses: None,
        }
    }

    pub fn is_first(&self) -> bool {
        self.pauses.is_none()
    }

    pub fn reset(&mut self) {
        self.pauses = None;
    }

    pub async fn wait(&mut self) {
        let pause = self
            .pauses
            .get_or_insert_with(|| self.settings.build())
            .next();
        tokio::time::sleep(pause.unwrap_or(LONGEST)).await;
    }
}
