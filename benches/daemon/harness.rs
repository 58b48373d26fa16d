//! Scratch folders, the programs under test, and what `/proc` says about them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Signal, kill_process};

use crate::peers::Peer;

pub struct Bench {
    pub binary: PathBuf,
    pub floor: PathBuf,
    pub stamp: PathBuf,
    pub peers: Vec<Peer>,
    pub is_quick: bool,
    scratch: tempfile::TempDir,
}

impl Bench {
    pub fn new(is_quick: bool) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let compile = |name: &str, source: &str, flag: &str| {
            let program = scratch.path().join(name);
            fs::write(program.with_extension("c"), source).unwrap();
            let mut compiler = Command::new("cc");
            timed(
                compiler.arg(program.with_extension("c")).args(["-O2", flag, "-o"]).arg(&program),
            );
            program
        };
        let binary = std::env::var_os("BENCH_BINARY");
        Self {
            binary: binary.unwrap_or_else(|| env!("CARGO_BIN_EXE_taskpool").into()).into(),
            floor: compile("floor", include_str!("floor.c"), "-pthread"),
            stamp: compile("stamp", include_str!("stamp.c"), "-static"),
            peers: Peer::installed(),
            is_quick,
            scratch,
        }
    }

    /// A new empty folder, deleted when it is dropped.
    pub fn folder(&self) -> Folder {
        Folder(tempfile::tempdir_in(self.scratch.path()).unwrap())
    }

    /// `taskpool` with default settings, at home in `folder`.
    pub fn taskpool(&self, folder: &Folder, arguments: &[&str]) -> Command {
        let mut command = folder.program(&self.binary);
        command.args(arguments);
        command
    }

    /// Starts `taskpool run`, printing to `log` in the folder, and waits until it is ready.
    pub fn daemon(&self, folder: &Folder, arguments: &[&str]) -> Process {
        let log = File::create(folder.path("log")).unwrap();
        let mut command = self.taskpool(folder, &["run"]);
        let daemon =
            Process::start(command.args(arguments).stdout(log.try_clone().unwrap()).stderr(log));
        wait_until("the daemon is ready", || folder.read("log").contains("ready"));
        daemon
    }
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Every contender gets the same small environment, since its size affects start times.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root()).stdin(Stdio::null()).env_clear();
        command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("HOME", self.root());
        command.env("TASKPOOL_NAMESPACE", self.root());
        command
    }

    /// When each `stamp` job that was given this file started, since the epoch, earliest first.
    pub fn stamps(&self, name: &str) -> Vec<Duration> {
        let bytes = fs::read(self.path(name)).unwrap_or_default();
        let stamps = bytes.as_chunks().0.iter().map(|&stamp| u64::from_ne_bytes(stamp));
        let mut stamps: Vec<Duration> = stamps.map(Duration::from_nanos).collect();
        stamps.sort_unstable();
        stamps
    }
}

/// A child that gets `TERM` when it is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// `Pss_Anon`, summed over this process and those below it that run the same program.
    pub fn private_mb(&self) -> f64 {
        let of = |process: &PathBuf| proc_field(&process.join("smaps_rollup"), "Pss_Anon");
        self.own_processes().iter().map(of).filter(|kb| !kb.is_nan()).sum::<f64>() / 1000.0
    }

    pub fn peak_resident_mb(&self) -> f64 {
        self.status("VmHWM") / 1000.0
    }

    /// A number from `/proc/PID/status`.
    pub fn status(&self, field: &str) -> f64 {
        proc_field(&self.proc_path("status"), field)
    }

    /// How often its threads have gone to sleep, and so woken.
    pub fn wake_ups(&self) -> f64 {
        let threads = self.own_processes().into_iter().flat_map(|process| threads(&process));
        threads.map(|thread| proc_field(&thread.join("status"), "voluntary_ctxt_switches")).sum()
    }

    /// The CPU time that its first thread has used.
    pub fn cpu_time(&self) -> Duration {
        let statistics = fs::read_to_string(self.proc_path("schedstat")).unwrap();
        Duration::from_nanos(statistics.split(' ').next().unwrap().parse().unwrap())
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(self.proc_path("fd")).unwrap().count()
    }

    /// The `/proc` folders of this process and of its descendants, leaving out the jobs.
    fn own_processes(&self) -> Vec<PathBuf> {
        let program = |process: &Path| fs::read_link(process.join("exe")).ok();
        let own = program(&self.proc_path(""));
        let parent =
            |process: &Path| format!("/proc/{}", proc_field(&process.join("status"), "PPid"));
        let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        let mut others: Vec<PathBuf> = all.filter(|process| program(process) == own).collect();
        let mut found = vec![self.proc_path("")];
        while let Some(child) = others.iter().position(|it| found.contains(&parent(it).into())) {
            found.push(others.swap_remove(child));
        }
        found
    }

    fn proc_path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0.id()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            self.signal(Signal::TERM);
            self.0.wait().unwrap();
        }
    }
}

fn threads(process: &Path) -> Vec<PathBuf> {
    fs::read_dir(process.join("task")).into_iter().flatten().flatten().map(|it| it.path()).collect()
}

fn proc_field(file: &Path, field: &str) -> f64 {
    let status = fs::read_to_string(file).unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.and_then(|value| value.split_whitespace().next()?.parse().ok()).unwrap_or(f64::NAN)
}

/// Runs a command that must succeed, discarding its stdout. Returns the milliseconds it took.
pub fn timed(command: &mut Command) -> f64 {
    let began = Instant::now();
    let status = command.stdout(Stdio::null()).status().unwrap();
    assert!(status.success(), "{command:?}: {status}");
    milliseconds(began.elapsed())
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

pub fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

/// How far `time` is past a multiple of `period`.
pub fn past_multiple(time: Duration, period: Duration) -> Duration {
    Duration::from_nanos((time.as_nanos() % period.as_nanos()) as u64)
}

pub fn wait_until(what: &str, is_done: impl FnMut() -> bool) {
    poll_every(Duration::from_millis(1), what, is_done);
}

pub fn poll_every(interval: Duration, what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(interval);
    }
}
