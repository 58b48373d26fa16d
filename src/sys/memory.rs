//! Keeping the process small.

/// Returns the allocator's free pages, such as those that parsing a large file left behind.
pub fn release_unused() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` only releases memory that is already free, and is thread-safe.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Resets our recorded peak of resident memory.
///
/// A spawned child shares our memory until it starts its program, so Linux counts our peak as the
/// least of its own. Without this, reading one large file would inflate every run's `max_rss_kb`.
pub fn forget_peak() {
    // With no `/proc` the figure is merely a looser bound.
    let _ = std::fs::write("/proc/self/clear_refs", "5");
}
