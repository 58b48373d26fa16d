//! How late the kernel may wake a thread, which is 50 µs by default.

use std::cell::Cell;
use std::num::NonZeroU64;
use std::sync::OnceLock;

use rustix::thread::{current_timer_slack, set_current_timer_slack};

static INHERITED: OnceLock<u64> = OnceLock::new();

thread_local! {
    static IS_RESTORED: Cell<bool> = const { Cell::new(false) };
}

/// Asks for punctual wake-ups on this thread. A refusal only costs those microseconds.
pub fn tighten() {
    if let Ok(inherited) = current_timer_slack() {
        INHERITED.get_or_init(|| inherited);
        let _ = set_current_timer_slack(Some(NonZeroU64::MIN));
    }
}

/// A thread passes its slack to the threads and processes that it starts, so one that is about to
/// start a job first goes back to what we were given.
pub(super) fn restore() {
    if let Some(&inherited) = INHERITED.get()
        && !IS_RESTORED.replace(true)
    {
        let _ = set_current_timer_slack(NonZeroU64::new(inherited));
    }
}
