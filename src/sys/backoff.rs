//! Pauses that double, for work that is retried outside the lifecycle.

use std::time::Duration;

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_mins(5);

pub struct Backoff {
    first: Duration,
    longest: Duration,
    last: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::between(FIRST, LONGEST)
    }
}

impl Backoff {
    pub fn between(first: Duration, longest: Duration) -> Self {
        Self { first, longest, last: Duration::ZERO }
    }

    pub fn is_first(&self) -> bool {
        self.last.is_zero()
    }

    pub fn reset(&mut self) {
        self.last = Duration::ZERO;
    }

    pub async fn wait(&mut self) {
        self.last = (self.last * 2).clamp(self.first, self.longest);
        tokio::time::sleep(self.last).await;
    }
}
