//! Limits on all of an attempt's processes together, where a cgroup v2 is delegated to taskpool.
//!
//! | Child of the delegated cgroup | Holds |
//! |---|---|
//! | `daemon-PID` | That daemon, its keepers, and attempts that have no limit |
//! | `attempt-PID-SERIAL-MEMORY-CPU` | One attempt of the keeper with that process id |
//!
//! Before systemd can start another daemon, the unit has to switch the controllers off, which
//! erases the limits of running attempts. So their names carry the limits, for that daemon to set
//! again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::job::Launch;

const MOUNT: &str = "/sys/fs/cgroup";

/// The kernel's default period for a CPU quota, in microseconds.
const CPU_PERIOD: u64 = 100_000;

/// A cgroup whose children taskpool manages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DelegatedCgroup {
    /// Read from `/proc` as text, so it is UTF-8.
    path: PathBuf,
    pub has_memory: bool,
    pub has_cpu: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum CgroupError {
    #[error("no cgroup is delegated to taskpool")]
    NotDelegated,
    #[error("taskpool shares its cgroup with other programs")]
    Shared,
    #[error("taskpool cannot set up its cgroup ({0})")]
    System(#[from] io::Error),
}

impl DelegatedCgroup {
    /// Takes charge of this process's cgroup, if it was delegated and nobody else is in it.
    /// Call it before starting any child.
    pub fn claim() -> Result<Self, CgroupError> {
        let mut path = own_cgroup().ok_or(CgroupError::NotDelegated)?;
        let leaf = format!("daemon-{}", process::id());
        // After a restart in the same process, it is in its leaf already.
        let has_moved = path.ends_with(&leaf) && path.pop();
        if !is_delegated(&path) {
            return Err(CgroupError::NotDelegated);
        }
        if !has_moved {
            if !read(&path, "cgroup.procs")?.lines().eq([process::id().to_string()]) {
                return Err(CgroupError::Shared);
            }
            // A cgroup that has processes of its own cannot limit its children's memory.
            fs::create_dir_all(path.join(&leaf))?;
            write(&path.join(&leaf), "cgroup.procs", 0)?;
        }
        let available = read(&path, "cgroup.controllers")?;
        let enable = |controller| -> io::Result<bool> {
            if !available.split_whitespace().any(|it| it == controller) {
                return Ok(false);
            }
            write(&path, "cgroup.subtree_control", format_args!("+{controller}")).map(|()| true)
        };
        let cgroup = Self { has_memory: enable("memory")?, has_cpu: enable("cpu")?, path };
        remove_abandoned(&cgroup.path);
        for (name, path) in children(&cgroup.path) {
            // The attempt may end meanwhile.
            let _ = Limits::from_name(&name).map(|limits| cgroup.supported(limits).apply(&path));
        }
        Ok(cgroup)
    }

    /// `None` if these settings have no limit that this cgroup can enforce.
    pub(super) fn create_child(&self, settings: &Launch) -> io::Result<Option<AttemptCgroup>> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let limits =
            self.supported(Limits { memory: settings.memory_limit, cpu: settings.cpu_limit });
        if limits == Limits::default() {
            return Ok(None);
        }
        let folder = loop {
            let path = self.path.join(limits.name(SERIAL.fetch_add(1, Ordering::Relaxed)));
            match fs::create_dir(&path) {
                // An earlier keeper had this process id.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => break created.map(|()| CgroupFolder(path))?,
            }
        };
        limits.apply(&folder.0)?;
        let procs = File::options().write(true).open(folder.0.join("cgroup.procs"))?;
        Ok(Some(AttemptCgroup { procs, limits, folder }))
    }

    fn supported(&self, Limits { memory, cpu }: Limits) -> Limits {
        Limits { memory: memory.filter(|_| self.has_memory), cpu: cpu.filter(|_| self.has_cpu) }
    }
}

/// The cgroup of one attempt.
pub(super) struct AttemptCgroup {
    procs: File,
    limits: Limits,
    folder: CgroupFolder,
}

impl AttemptCgroup {
    /// A process joins by writing `0` to this.
    pub fn procs(&self) -> BorrowedFd<'_> {
        self.procs.as_fd()
    }

    pub fn limits_memory(&self) -> bool {
        self.limits.memory.is_some()
    }

    /// The cause to report, if the kernel has killed the attempt for lack of memory.
    pub fn memory_kill(&self) -> Option<&'static str> {
        self.limits.memory?;
        let events = read(&self.folder.0, "memory.events").ok()?;
        let counts = events.lines().filter_map(|line| line.split_once(' '));
        let happened = |event| counts.clone().any(|(name, count)| name == event && count != "0");
        happened("oom_kill").then(|| match happened("oom") {
            true => "killed for exceeding its `memory_limit`",
            false => "killed because the system or the service ran out of memory",
        })
    }
}

/// Removes an attempt's cgroup when dropped.
struct CgroupFolder(PathBuf);

impl Drop for CgroupFolder {
    fn drop(&mut self) {
        // What the attempt left in the background keeps its cgroup and its limits. Each such
        // attempt clears away after earlier ones, so that empty cgroups do not pile up.
        if fs::remove_dir(&self.0).is_err() {
            self.0.parent().into_iter().for_each(remove_abandoned);
        }
    }
}

/// In bytes, and in thousandths of a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Limits {
    memory: Option<u64>,
    cpu: Option<u32>,
}

impl Limits {
    /// Later versions must go on reading these names: attempts outlive upgrades.
    fn name(self, serial: u64) -> String {
        let (memory, cpu) = (self.memory.unwrap_or(0), self.cpu.unwrap_or(0));
        format!("attempt-{}-{serial}-{memory}-{cpu}", process::id())
    }

    fn from_name(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix("attempt-")?.split('-').skip(2);
        let (memory, cpu) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(Self { memory: (memory > 0).then_some(memory), cpu: (cpu > 0).then_some(cpu) })
    }

    fn apply(self, cgroup: &Path) -> io::Result<()> {
        if let Some(bytes) = self.memory {
            // Otherwise one part of a pipeline dies, and the rest may report success.
            write(cgroup, "memory.oom.group", 1)?;
            write(cgroup, "memory.max", bytes)?;
            // Swap would be a way around the limit. A kernel without it has no such file.
            match write(cgroup, "memory.swap.max", 0) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                written => written?,
            }
        }
        if let Some(thousandths) = self.cpu {
            let quota = u64::from(thousandths) * CPU_PERIOD / 1000;
            write(cgroup, "cpu.max", format_args!("{quota} {CPU_PERIOD}"))?;
        }
        Ok(())
    }
}

fn own_cgroup() -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
    // That is how a cgroup outside our namespace is shown.
    (!path.starts_with("..")).then(|| Path::new(MOUNT).join(path))
}

/// systemd marks what it delegates. Permissions tell nothing, since root may write to any cgroup.
fn is_delegated(cgroup: &Path) -> bool {
    let mut value = [0];
    rustix::fs::getxattr(cgroup, "user.delegate", &mut value).is_ok() && value == *b"1"
}

fn children(cgroup: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

/// Removes the empty cgroups of daemons and keepers that have ended.
fn remove_abandoned(delegated: &Path) {
    for (name, path) in children(delegated) {
        let rest = name.strip_prefix("attempt-").or(name.strip_prefix("daemon-"));
        let owner = rest.and_then(|rest| rest.split('-').next()?.parse().ok());
        if owner.and_then(Pid::from_raw).is_some_and(|it| test_kill_process(it) == Err(Errno::SRCH))
        {
            // The kernel refuses while it has processes.
            let _ = fs::remove_dir(path);
        }
    }
}

fn read(cgroup: &Path, file: &str) -> io::Result<String> {
    fs::read_to_string(cgroup.join(file))
}

/// In one call, as the kernel requires, and without asking to create the file.
fn write(cgroup: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    File::options().write(true).open(cgroup.join(file))?.write_all(value.to_string().as_bytes())
}
