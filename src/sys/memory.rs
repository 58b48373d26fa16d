//! Keeping the process small.

/// Returns the allocator's free pages, such as those that parsing a large file left behind.
pub fn release_unused() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` only releases memory that is already free, and is thread-safe.
    unsafe {
        libc::malloc_trim(0)
    };
}
