//! Returns freed heap to the kernel.

/// glibc keeps what a drain has freed, and the daemon is then idle for weeks.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "no crate in use declares this function")]
pub fn trim() {
    unsafe extern "C" {
        safe fn malloc_trim(keep: usize) -> std::ffi::c_int;
    }
    malloc_trim(0);
}

#[cfg(not(target_env = "gnu"))]
pub fn trim() {}
