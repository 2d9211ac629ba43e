//! Restricts a static binary's host name lookups to glibc's built-in sources, files and DNS.

/// Static glibc would load the host's NSS modules, such as `myhostname`, and with them another
/// glibc, and crash.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[expect(unsafe_code, reason = "glibc has no other way to say so")]
pub fn use_only_built_in_sources() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    // SAFETY: both are C strings that live for good, and no lookup has begun.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}

#[cfg(not(all(target_env = "gnu", target_feature = "crt-static")))]
pub fn use_only_built_in_sources() {}
