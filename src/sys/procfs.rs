//! What `/proc` says about processes.

use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;

/// The `/proc` of an outer PID namespace gives our ids to other processes.
static IS_OUR_OWN: LazyLock<bool> = LazyLock::new(|| {
    std::fs::read_link("/proc/self").is_ok_and(|id| id == std::process::id().to_string())
});

/// The fields of `/proc/PID/stat` that identify a process and place it in a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// Clock ticks from boot to its start: with the id, this names a process for a whole boot.
    pub start_ticks: u64,
    pub is_zombie: bool,
}

pub fn stat(pid: i32) -> Option<Stat> {
    if !*IS_OUR_OWN {
        return None;
    }
    // The fields that we need come early, and a scan reads thousands of these files.
    let mut line = [0; 512];
    let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut line).ok()?;
    parse_stat(&line[..length])
}

fn parse_stat(line: &[u8]) -> Option<Stat> {
    // The name comes first, in parentheses, and may itself hold any bytes.
    let after_name = std::str::from_utf8(&line[memchr::memrchr(b')', line)? + 1..]).ok()?;
    let fields: Vec<&str> = after_name.split_ascii_whitespace().take(20).collect();
    let [state, parent, group, session, .., threads, _, start] = fields[..] else { return None };
    Some(Stat {
        parent: parent.parse().ok()?,
        group: group.parse().ok()?,
        session: session.parse().ok()?,
        start_ticks: start.parse().ok()?,
        // A process whose first thread has exited shows `Z` while its other threads run.
        is_zombie: matches!(state, "Z" | "X") && matches!(threads, "0" | "1"),
    })
}

/// The wanted processes that can be seen; none where we have no `/proc` of our own.
pub fn processes(is_wanted: impl Fn(i32) -> bool) -> Vec<(i32, Stat)> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten();
    let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| is_wanted(pid)).filter_map(|pid| Some((pid, stat(pid)?))).collect()
}

/// The time in the unit of [`Stat::start_ticks`].
pub fn ticks_since_boot() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    let rate = rustix::param::clock_ticks_per_second();
    now.tv_sec as u64 * rate + now.tv_nsec as u64 * rate / 1_000_000_000
}

/// Names this boot, within which process ids and start times can be compared.
pub fn boot_id() -> Option<String> {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(id.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_fields() {
        let line = b"7 (a) Z 1 \xff) S 2 3 4 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 999 5 6";
        let expected = Stat { parent: 2, group: 3, session: 4, start_ticks: 999, is_zombie: false };
        assert_eq!(parse_stat(line), Some(expected));
    }
}
