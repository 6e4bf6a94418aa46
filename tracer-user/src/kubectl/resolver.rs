//! How the API server's name is looked up.

/// Limits glibc to `/etc/hosts` and DNS, which it has built in. A static program would otherwise load this machine's
/// NSS modules, such as mdns, which are built for another C library and can crash it. Call this before any thread is
/// started.
pub fn use_only_files_and_dns() {
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    #[allow(unsafe_code)]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: this is its declaration in glibc's <nss.h>, both strings end in NUL, and no lookup is under way.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
