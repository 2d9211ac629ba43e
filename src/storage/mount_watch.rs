//! Wakes when the host's mounts change.

use std::fs::File;
use std::io;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct MountWatch(AsyncFd<File>);

impl MountWatch {
    #[expect(unsafe_code, reason = "tokio has no safe way to wait for POLLPRI")]
    pub fn start() -> io::Result<Self> {
        let mountinfo = File::open("/proc/1/mountinfo")?;
        // SAFETY: the file owns its descriptor, and nothing replaces or closes it.
        Ok(Self(unsafe {
            AsyncFd::register_with_interest(mountinfo, Interest::PRIORITY)
        }?))
    }

    /// Waits for the host to mount or unmount anything.
    pub async fn changed(&self) -> io::Result<()> {
        self.0.ready(Interest::PRIORITY).await?.clear_ready();
        Ok(())
    }
}
