//! Finding this user's running daemons, wherever their state is.
//!
//! Each daemon holds an in-memory file that describes it, which others read through `/proc`. So
//! an entry needs no writable folder, is never stale, and can be read while its daemon is frozen.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

/// Only daemons and commands with the same value of this variable see each other.
const NAMESPACE: &str = "TASKPOOL_NAMESPACE";

const MEMFD_NAME: &str = "taskpool-daemon";

/// Other versions of taskpool read this, so fields may only be added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunningDaemon {
    pub pid: u32,
    /// As it was named, made absolute. `None` for standard input and other open descriptors.
    #[serde(with = "path_bytes")]
    pub file: Option<PathBuf>,
    /// `None` under `--no-state`.
    #[serde(with = "path_bytes")]
    pub state: Option<PathBuf>,
    namespace: String,
}

/// Keeps this process listed until it is dropped, or the process ends or executes a program.
pub struct RegistryEntry {
    _memfd: File,
}

impl RunningDaemon {
    pub fn this_process(file: &Path, state: Option<PathBuf>) -> Self {
        let is_descriptor = |path: &PathBuf| {
            ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start))
        };
        let file = std::path::absolute(file).ok().filter(|it| file != "-" && !is_descriptor(it));
        Self { pid: std::process::id(), file, state, namespace: namespace() }
    }

    pub fn register(&self) -> io::Result<RegistryEntry> {
        let mut memfd = File::from(memfd_create(MEMFD_NAME, MemfdFlags::CLOEXEC)?);
        memfd.write_all(&serde_json::to_vec(self)?)?;
        Ok(RegistryEntry { _memfd: memfd })
    }

    /// The daemons of this user, other than this process, in the order of their process ids.
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let own_name = fs::read_to_string("/proc/self/comm").unwrap_or_default();
        let others = pids.filter(|&pid| pid != std::process::id());
        others.filter_map(|pid| Self::of_process(pid, own_name.trim_end())).collect()
    }

    /// Whether its path and `file` lead to the same file now, through whatever links.
    pub fn runs(&self, file: &Path) -> bool {
        self.file.as_ref().is_some_and(|own| {
            is_same_file(own, file) || std::path::absolute(file).is_ok_and(|file| file == *own)
        })
    }

    fn of_process(pid: u32, own_name: &str) -> Option<Self> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        // Listing the descriptors of every process would be slow on a busy server.
        let name = fs::read_to_string(process.join("comm")).ok()?;
        let is_taskpool = name.contains("taskpool") || name.trim_end() == own_name;
        // In a container, the same paths would mean other files.
        if !(is_taskpool && is_ours(&process) && is_same_file(&process.join("root"), "/".as_ref()))
        {
            return None;
        }
        let link = PathBuf::from(format!("/memfd:{MEMFD_NAME} (deleted)"));
        let descriptors = fs::read_dir(process.join("fd")).ok()?.flatten();
        let memfd =
            descriptors.map(|it| it.path()).find(|it| it.read_link().is_ok_and(|it| it == link))?;
        let text = io::BufReader::new(File::open(memfd).ok()?.take(1 << 20));
        let daemon: Self = serde_json::from_reader(text).ok()?;
        // A forked child has its parent's descriptors.
        (daemon.pid == pid && daemon.namespace == namespace()).then_some(daemon)
    }
}

/// Whether its real and effective users are ours. The owner of its folder would not do: any
/// process can make that root.
fn is_ours(process: &Path) -> bool {
    let status = fs::read_to_string(process.join("status")).unwrap_or_default();
    let user = rustix::process::geteuid().as_raw();
    status.contains(&format!("\nUid:\t{user}\t{user}\t"))
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

fn namespace() -> String {
    std::env::var_os(NAMESPACE).unwrap_or_default().to_string_lossy().into_owned()
}

/// A path need not be UTF-8, and JSON text must.
mod path_bytes {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
        path.as_ref().map(|path| path.as_os_str()).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::<OsString>::deserialize(from)?.map(PathBuf::from))
    }
}
