//! Naming this process, so that after a crash its successor need not wait for the lease to end.

use crate::sys::procfs;

pub fn own() -> String {
    let pid = std::process::id();
    let ticks = procfs::stat(pid.cast_signed()).map_or(0, |stat| stat.start_ticks);
    format!("{} {pid} {ticks}", pid_space().unwrap_or_default())
}

/// It can be known only of a process of the same boot and container.
pub fn is_alive(identity: &str) -> Option<bool> {
    let (pid, ticks) = identity.strip_prefix(&pid_space()?)?.trim().split_once(' ')?;
    let (pid, ticks): (i32, u64) = (pid.parse().ok()?, ticks.parse().ok()?);
    // A daemon with our own id is the one that this process was before a restart.
    let stat = procfs::stat(pid).filter(|_| pid.cast_unsigned() != std::process::id());
    Some(stat.is_some_and(|stat| stat.start_ticks == ticks && !stat.is_zombie))
}

/// Within which process ids can be compared.
fn pid_space() -> Option<String> {
    let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
    Some(format!("{} {}", procfs::boot_id()?, namespace.display()))
}
