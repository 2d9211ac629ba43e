//! Runs code that may block on another thread, so that the daemon's one event loop always answers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// A cleanup can hang on a process that is stuck in the kernel, and must not hold up everything else.
const LONGEST_CLEANUP: Duration = Duration::from_secs(5);
const CLEANUP_POLL: Duration = Duration::from_millis(5);

static RUNNING_CLEANUPS: AtomicUsize = AtomicUsize::new(0);

pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // It was cancelled, which happens only as the program exits.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// For a `Drop`, which cannot wait.
pub fn start_cleanup(work: impl FnOnce() + Send + 'static) {
    RUNNING_CLEANUPS.fetch_add(1, SeqCst);
    tokio::task::spawn_blocking(|| {
        work();
        RUNNING_CLEANUPS.fetch_sub(1, SeqCst);
    });
}

/// Waits for every [`start_cleanup`] so far.
pub async fn await_cleanups() {
    let all_ended = async {
        while RUNNING_CLEANUPS.load(SeqCst) > 0 {
            tokio::time::sleep(CLEANUP_POLL).await;
        }
    };
    let _ = tokio::time::timeout(LONGEST_CLEANUP, all_ended).await;
}
