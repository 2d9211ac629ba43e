//! Runs code that may block on another thread, so that the daemon's one event loop always answers.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;

/// A cleanup can hang on a process that is stuck in the kernel, and must not hold up everything
/// else.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);
const CLEANUP_POLL: Duration = Duration::from_millis(5);

/// The running cleanups, each with the deadline after which nothing waits for it.
static CLEANUPS: Mutex<Vec<(JoinHandle<()>, Instant)>> = Mutex::new(Vec::new());

pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(tokio::task::JoinError::try_into_panic)
    {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // It was cancelled, which happens only as the program exits.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Starts `work` on another thread without waiting, for use in `Drop`, which cannot await.
pub fn start_cleanup(work: impl FnOnce() + Send + 'static) {
    let cleanup = (
        tokio::task::spawn_blocking(work),
        Instant::now() + CLEANUP_TIMEOUT,
    );
    CLEANUPS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .push(cleanup);
}

/// Waits for every [`start_cleanup`] so far.
pub async fn await_cleanups() {
    let are_running = || {
        let mut cleanups = CLEANUPS.lock().unwrap_or_else(PoisonError::into_inner);
        cleanups.retain(|(cleanup, deadline)| !cleanup.is_finished() && Instant::now() < *deadline);
        !cleanups.is_empty()
    };
    while are_running() {
        tokio::time::sleep(CLEANUP_POLL).await;
    }
}
