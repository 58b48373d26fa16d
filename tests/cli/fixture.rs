//! A folder to run the real binary in, and a daemon whose events can be waited for.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
pub use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_taskpool");

/// Only a failing test waits this long.
pub const WAIT_LIMIT: Duration = Duration::from_secs(60);

/// A temporary folder that is also the home, and so holds the state, of whatever runs in it.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder with this `jobs.toml`.
    pub fn with_jobs(toml: &str) -> Self {
        let folder = Self::new();
        folder.write("jobs.toml", toml);
        folder
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// The file's text; empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Any program, in this folder and with a known environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root()).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.root())
            // Otherwise a command would find the daemons of other tests, and of the machine.
            .env("TASKPOOL_NAMESPACE", self.root())
            .env("TZ", "UTC");
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(BINARY);
        command.args(arguments);
        command
    }

    /// `taskpool` as another user, who is given this folder and a copy of the program. Needs root.
    pub fn as_nobody(&self, arguments: &[&str]) -> Command {
        use std::os::unix::process::CommandExt;
        let script = "chown 65534 . && { [ -e taskpool ] || cp $0 taskpool; }";
        Ran::of(&mut self.shell(script)).with_status(0);
        let mut command = self.program(self.path("taskpool"));
        command.args(arguments).uid(65_534).gid(65_534);
        command
    }

    /// Runs `taskpool` to its end.
    pub fn taskpool(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    /// Starts `taskpool run --json` with these further arguments, and waits until it is ready.
    pub fn daemon(&self, arguments: &[&str]) -> Daemon {
        Daemon::start(self.command(&["run", "--json"]).args(arguments))
    }
}

/// What a command left when it ended.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn with_status(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    /// The JSON that a successful command printed.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.with_status(0).stdout).unwrap()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let status = output.status.code().unwrap_or_else(|| panic!("killed: {output:?}"));
        Self { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// A child that is stopped, with its jobs, if the test ends first.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// The exit status; `None` if a signal killed it.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        eventually("the process to end", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(10);
        while matches!(self.0.try_wait(), Ok(None)) {
            // The first stops its jobs, and the next kills them.
            self.signal(Signal::CONT);
            self.signal(if Instant::now() < deadline { Signal::QUIT } else { Signal::KILL });
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// A running `taskpool run --json`.
pub struct Daemon {
    pub process: Process,
    lines: Receiver<String>,
    /// Every event read so far.
    pub events: Vec<Value>,
}

impl Daemon {
    /// Waits until the daemon that `command` starts is ready.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut process = Process::start(command.stdout(Stdio::piped()));
        let stdout = BufReader::new(process.0.stdout.take().unwrap());
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            stdout.lines().try_for_each(|line| sender.send(line.ok()?).ok())
        });
        let mut daemon = Self { process, lines, events: Vec::new() };
        daemon.next("ready", None);
        daemon
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Reads on to the next event that is `wanted`.
    #[track_caller]
    pub fn next_where(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + WAIT_LIMIT;
        loop {
            let Some(event) = self.read(deadline) else {
                panic!("it ended first:\n{}", self.latest())
            };
            if wanted(event) {
                return event.clone();
            }
        }
    }

    /// Reads on to the next event of this name, about this job if one is given.
    #[track_caller]
    pub fn next<'a>(&mut self, name: &str, job: impl Into<Option<&'a str>>) -> Value {
        let job = job.into();
        self.next_where(|event| is(event, name, job))
    }

    /// Reads on until there have been `count` such events in all, and returns them.
    #[track_caller]
    pub fn until<'a>(
        &mut self,
        count: usize,
        name: &str,
        job: impl Into<Option<&'a str>>,
    ) -> Vec<Value> {
        let job = job.into();
        for _ in self.seen(name, job).len()..count {
            self.next(name, job);
        }
        self.seen(name, job)
    }

    /// Such events among those read so far.
    pub fn seen<'a>(&self, name: &str, job: impl Into<Option<&'a str>>) -> Vec<Value> {
        let job = job.into();
        self.events.iter().filter(|event| is(event, name, job)).cloned().collect()
    }

    /// The lines that the job has been seen to print.
    pub fn lines(&self, job: &str) -> Vec<String> {
        texts(&self.seen("output", job), "line")
    }

    /// Reads all remaining events, and returns the exit status; `None` if a signal killed it.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        let deadline = Instant::now() + WAIT_LIMIT;
        while self.read(deadline).is_some() {}
        self.process.wait()
    }

    /// Sends `TERM`, and waits for the end.
    #[track_caller]
    pub fn shut_down(&mut self) -> Option<i32> {
        self.signal(Signal::TERM);
        self.wait()
    }

    #[track_caller]
    fn read(&mut self, deadline: Instant) -> Option<&Value> {
        assert!(Instant::now() < deadline, "it never came:\n{}", self.latest());
        match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(line) => {
                self.events.push(serde_json::from_str(&line).unwrap_or_else(|_| panic!("{line}")))
            }
            Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) => panic!("nothing more came:\n{}", self.latest()),
        }
        self.events.last()
    }

    fn latest(&self) -> String {
        let latest = &self.events[self.events.len().saturating_sub(40)..];
        latest.iter().map(|event| format!("{:.400}\n", event.to_string())).collect()
    }
}

fn is(event: &Value, name: &str, job: Option<&str>) -> bool {
    event["event"] == name && job.is_none_or(|job| event["job"] == job)
}

/// One text field of each event.
pub fn texts(events: &[Value], field: &str) -> Vec<String> {
    events.iter().map(|event| event[field].as_str().unwrap().to_owned()).collect()
}

pub fn time(text: &Value) -> chrono::DateTime<chrono::Utc> {
    text.as_str().unwrap().parse().unwrap()
}

/// Asks until there is an answer.
#[track_caller]
pub fn eventually<T>(what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_LIMIT;
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The tzdata file of a zone that is always this many hours ahead of UTC.
pub fn tzif(hours: i32) -> Vec<u8> {
    // No transitions or leap seconds; one offset, with an abbreviation of four bytes.
    let counts = [0, 0, 0, 0, 1, 4_u32].map(u32::to_be_bytes).concat();
    let block =
        [b"TZif2", &[0; 15][..], &counts, &(hours * 3600).to_be_bytes(), b"\0\0TST\0"].concat();
    [&block, &block, format!("\nTST{}\n", -hours).as_bytes()].concat()
}

pub fn libfaketime() -> PathBuf {
    let folders = std::fs::read_dir("/usr/lib").unwrap().flatten();
    let mut files = folders.map(|folder| folder.path().join("faketime/libfaketimeMT.so.1"));
    files.find(|file| file.exists()).expect("libfaketime is not installed; see .ci/setup")
}

/// Whether a process with this id exists and is no zombie.
pub fn is_alive(pid: impl std::fmt::Display) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Shell text for the daemon's id, in a job: its keeper is a child of the daemon's fork server.
pub const DAEMON_PID: &str = r#"$(cut -d" " -f4 /proc/$(cut -d" " -f4 /proc/$PPID/stat)/stat)"#;

/// Shell text that waits until the test has made a file of this name, or has ended.
pub fn until_file(name: &str) -> String {
    format!("until [ -e {name} ] || [ ! -d \"$PWD\" ]; do sleep 0.02; done")
}

/// Waits for a process that may take a moment to die.
#[track_caller]
pub fn await_death(pid: impl std::fmt::Display) {
    eventually("a process to die", || (!is_alive(&pid)).then_some(()));
}

/// Kills a process whose id a job has told, and waits until it is dead.
#[track_caller]
pub fn kill_by_id(pid: &str) {
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    await_death(pid);
}

impl Folder {
    /// Waits for a file that ends in a whole line, and returns its text without that newline.
    #[track_caller]
    pub fn await_file(&self, name: &str) -> String {
        eventually(name, || self.read(name).strip_suffix('\n').map(str::to_owned))
    }

    pub fn write_executable(&self, name: &str, content: impl AsRef<[u8]>) {
        // Copied by another process: a child that a parallel test forks could inherit our
        // descriptor, and a file that is open for writing cannot be run.
        self.write(&format!("{name}.draft"), content);
        Ran::of(&mut self.shell(&format!("cp {name}.draft {name} && chmod 755 {name}")))
            .with_status(0);
    }

    /// A shell script, in which `$0` is the binary.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.program("/bin/sh");
        command.args(["-c", script, BINARY]);
        command
    }

    /// Runs jobs that come to an end by themselves, and returns the daemon with all its events.
    #[track_caller]
    pub fn run_to_end(&self, arguments: &[&str]) -> Daemon {
        let mut daemon = self.daemon(arguments);
        daemon.wait();
        daemon
    }
}

impl Daemon {
    /// The last `finished` event of the job among those read so far.
    #[track_caller]
    pub fn ending(&self, job: &str) -> Value {
        self.seen("finished", job).pop().unwrap_or_else(|| panic!("none:\n{}", self.latest()))
    }

    /// Where the first such event is among those read so far.
    #[track_caller]
    pub fn position(&self, name: &str, job: &str) -> usize {
        let position = self.events.iter().position(|event| is(event, name, Some(job)));
        position.unwrap_or_else(|| panic!("none:\n{}", self.latest()))
    }

    /// Each due instant of a [`frequent_job`], first to last, is one start, one skip or one miss.
    #[track_caller]
    pub fn assert_accounts_for_every_tick(&self, job: &str) {
        let millis = |text: &Value| time(text).timestamp_millis();
        let served = [self.seen("started", job), self.seen("skipped", job)].concat();
        let mut ticks: Vec<i64> = served.iter().map(|event| millis(&event["due"])).collect();
        for missed in self.seen("missed", job) {
            let count = missed["count"].as_i64().unwrap();
            ticks.extend((0..count).map(|nth| millis(&missed["first"]) + 50 * nth));
        }
        ticks.sort_unstable();
        assert!(ticks.len() > 1 && ticks.windows(2).all(|it| it[1] - it[0] == 50), "{ticks:?}");
    }

    /// The most attempts that were going at once, among jobs whose names start with `prefix`.
    pub fn most_at_once(&self, prefix: &str) -> i32 {
        let is_meant = |it: &&Value| it["job"].as_str().is_some_and(|it| it.starts_with(prefix));
        let going = self.events.iter().filter(is_meant).scan(0, |going, event| {
            *going += i32::from(event["event"] == "started");
            *going -= i32::from(event["event"] == "finished");
            Some(*going)
        });
        going.max().unwrap_or(0)
    }
}

/// A job that runs once, at start-up. `keys` are further lines of TOML.
pub fn job(name: &str, script: &str, keys: &str) -> String {
    format!("[jobs.{name}]\ninitial_delay = '0s'\ncommand = {}\n{keys}\n", Value::from(script))
}

/// A job that is due twenty times a second.
pub fn frequent_job(name: &str, script: &str, keys: &str) -> String {
    format!("[jobs.{name}]\nevery = '50ms'\ncommand = {}\n{keys}\n", Value::from(script))
}
