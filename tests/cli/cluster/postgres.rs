//! A PostgreSQL server of one's own, in a temporary folder and on loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};

pub const PASSWORD: &str = "open-sesame";

/// The server refuses to run as root.
const NOBODY: u32 = 65_534;

pub struct Postgres {
    pub address: SocketAddr,
    /// The environment of the server.
    pub variables: Vec<(String, String)>,
    folder: tempfile::TempDir,
    server: Option<Child>,
}

/// An address that no other process has, so that a server gets it back after a restart.
pub fn own_address() -> SocketAddr {
    static PORT: AtomicU16 = AtomicU16::new(20_000);
    let host = Ipv4Addr::from_bits((127 << 24) + (1 << 23) + std::process::id());
    (host, PORT.fetch_add(1, Ordering::Relaxed)).into()
}

pub fn url_at(address: SocketAddr) -> String {
    format!("postgres://taskpool:{PASSWORD}@{address}/postgres")
}

impl Postgres {
    /// A server that has yet to be started.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let postgres = Self { address: own_address(), variables: Vec::new(), folder, server: None };
        give_away(postgres.folder.path());
        let mut initdb = postgres.program(installed("initdb"));
        initdb.args([
            "--no-sync",
            "--username=taskpool",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
        ]);
        let password = postgres.write("password", PASSWORD);
        let output = initdb.arg("--pwfile").arg(password).arg("data").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        postgres
    }

    pub fn url(&self) -> String {
        url_at(self.address)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A file that only the server's user can read.
    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.path(name);
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        give_away(&path);
        path
    }

    /// Any program, as the server's user.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.folder.path()).env_clear().stdin(Stdio::null());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Starts the server with these `name=value` settings, and returns its process id once it is ready.
    pub fn start(&mut self, settings: &[&str]) -> u32 {
        let mut server = self.program(installed("postgres"));
        server.args(["-D", "data", "-k", "", "-h", &self.address.ip().to_string()]);
        server.args(["-p", &self.address.port().to_string()]);
        server.args(settings.iter().flat_map(|setting| ["-c", setting]));
        server.envs(self.variables.iter().cloned());
        let log = self.path("log");
        let server = server.stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
        let server = self.server.insert(server);
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let said = std::fs::read_to_string(&log).unwrap();
            if said.contains("ready to accept connections") {
                return server.id();
            }
            assert!(server.try_wait().unwrap().is_none() && Instant::now() < deadline, "{said}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Ends it as a crash would: with no goodbye, and recovery at the next start.
    pub fn crash(&mut self) {
        // One that failed to start has been waited for already.
        if let Some(mut server) = self.server.take()
            && server.try_wait().unwrap().is_none()
        {
            kill_process(Pid::from_child(&server), Signal::QUIT).unwrap();
            server.wait().unwrap();
        }
    }

    /// What `psql` prints for the statement.
    pub fn query(&self, sql: &str) -> String {
        let output = self.program(installed("psql")).args([&self.url(), "-XAtc", sql]).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

fn give_away(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// Debian keeps the server's programs off the `PATH`. `POSTGRES_BIN` names those of another version.
pub fn find(program: &str) -> Option<PathBuf> {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = versions.map(|version| version.path().join("bin"));
    let chosen =
        std::env::var_os("POSTGRES_BIN").filter(|_| ["initdb", "postgres"].contains(&program));
    let folders = chosen.map(PathBuf::from).into_iter().chain(folders);
    let folders = folders.chain(std::env::split_paths(&path)).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join(program)).find(|file| file.exists())
}

pub fn installed(program: &str) -> PathBuf {
    find(program).unwrap_or_else(|| panic!("`{program}` is not installed; see .ci/setup"))
}
