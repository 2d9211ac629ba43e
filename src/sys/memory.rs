//! Gives memory back. The daemon is idle for weeks between reboots.

/// Returns the free heap, and unmaps the pages of code, which come back from the file as they are needed.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "neither call has a safe form")]
pub fn shed() {
    use std::ffi::{c_int, c_void};

    const MADV_DONTNEED: c_int = 4;
    unsafe extern "C" {
        safe fn malloc_trim(keep: usize) -> c_int;
        fn madvise(start: *mut c_void, length: usize, advice: c_int) -> c_int;
    }
    let code = own_code();
    malloc_trim(0);
    if let Some(code) = code {
        // SAFETY: a mapping of code is never written to, so its pages come back as they were.
        unsafe { madvise(std::ptr::without_provenance_mut(code.start), code.len(), MADV_DONTNEED) };
    }
}

#[cfg(not(target_env = "gnu"))]
pub fn shed() {}

#[cfg(target_env = "gnu")]
fn own_code() -> Option<std::ops::Range<usize>> {
    let mapping = |line: &str| {
        let (start, end) = line.split_once(" r-xp ")?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let here = (shed as *const ()).addr();
    std::fs::read_to_string("/proc/self/maps").ok()?.lines().filter_map(mapping).find(|code| code.contains(&here))
}
