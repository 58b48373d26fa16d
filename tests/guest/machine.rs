//! An emulated machine with no network, and a shell in it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::artifacts::IMAGE;
use crate::fixture::{Folder, Ran};

/// What the clock says at the first boot. The zone is UTC.
const FIRST_BOOT: &str = "2035-06-01T12:00:00";

/// Only a failing test waits this long, even where the emulator gets a small part of a CPU.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Each guest takes a whole CPU.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

pub struct Guest {
    emulator: Emulator,
    /// Holds the disk and the console's log.
    folder: Folder,
    _turn: MutexGuard<'static, ()>,
}

impl Guest {
    /// A fresh Debian system, with each of these files in root's home under the given name.
    pub fn boot(files: &[(&str, &Path)]) -> Self {
        let turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = Folder::new();
        let mut copy = folder.program("cp");
        Ran::of(copy.arg("--sparse=always").arg(IMAGE.join("disk")).arg(".")).with_status(0);
        for (name, path) in files {
            std::os::unix::fs::symlink(path, folder.path(name)).unwrap();
            let request = format!("write {name} /root/{name}");
            Ran::of(folder.program("debugfs").args(["-w", "-R", &request, "disk"])).with_status(0);
        }
        let guest = Self { emulator: Emulator::start(&folder, FIRST_BOOT), folder, _turn: turn };
        guest.await_boot();
        guest
    }

    /// Cuts the power, with the disk synced, and boots again with the hardware clock at `time`.
    pub fn power_cycle(&mut self, time: &str) {
        self.sh("sync");
        self.emulator.kill();
        self.emulator = Emulator::start(&self.folder, time);
        self.await_boot();
    }

    /// Runs a script as root, with `sh -e`.
    #[track_caller]
    pub fn try_sh(&self, script: &str) -> Ran {
        let ran = self.emulator.run(script, TIMEOUT);
        ran.unwrap_or_else(|| panic!("the guest did not answer: {script}"))
    }

    /// Runs a script that must succeed, and returns its output less the last newline.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let ran = self.try_sh(script);
        assert_eq!(ran.status, 0, "{script}\n{}{}", ran.stdout, ran.stderr);
        ran.stdout.trim_end().to_owned()
    }

    pub fn write(&self, path: &str, text: &str) {
        let text = BASE64_STANDARD.encode(text);
        self.sh(&format!("mkdir -p $(dirname {path}); echo {text} | base64 -d >{path}"));
    }

    /// Repeats a script until it succeeds, and returns its output less the last newline.
    #[track_caller]
    pub fn until(&self, script: &str) -> String {
        self.eventually(script, || {
            let ran = self.try_sh(script);
            (ran.status == 0).then(|| ran.stdout.trim_end().to_owned())
        })
    }

    /// Asks until there is an answer.
    #[track_caller]
    pub fn eventually<T>(&self, what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            if let Some(answer) = answer() {
                return answer;
            }
            assert!(Instant::now() < deadline, "gave up waiting for: {what}");
            std::thread::sleep(Duration::from_millis(300));
        }
    }

    fn await_boot(&self) {
        let greeting = self.emulator.lines.recv_timeout(TIMEOUT);
        assert_eq!(greeting.as_deref(), Ok("ready"), "the guest did not boot");
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = "journalctl --no-hostname -n 80 -u taskpool; ps -eo pid,cgroup:70,args | tail -n 20";
            match self.emulator.run(script, TIMEOUT / 10) {
                Some(ran) => eprintln!("The guest's journal and processes:\n{}", ran.stdout),
                None => {
                    let console = fs::read(self.folder.path("console")).unwrap_or_default();
                    eprintln!("The guest's console:\n{}", String::from_utf8_lossy(&console));
                }
            }
        }
        self.emulator.kill();
    }
}

/// QEMU, whose standard streams are the serial port that `image/serve` listens on.
struct Emulator {
    process: Child,
    lines: Receiver<String>,
}

impl Emulator {
    fn start(folder: &Folder, time: &str) -> Self {
        // The kernel's check of the timer can fail when the emulator is kept waiting.
        let kernel_flags = "root=/dev/vda rw console=ttyS0 quiet no_timer_check mitigations=off \
                            cryptomgr.notests";
        let mut command = folder.program("nice");
        command
            .args(["setpriv", "--pdeathsig", "KILL"])
            .args(["qemu-system-x86_64", "-accel", "tcg", "-m", "1G", "-nodefaults"])
            .args(["-nic", "none", "-display", "none", "-rtc", &format!("base={time}")])
            .args(["-serial", "file:console", "-serial", "stdio"])
            .args(["-drive", "file=disk,format=raw,if=virtio,cache=unsafe"])
            .args(["-append", kernel_flags]);
        command.arg("-kernel").arg(IMAGE.join("kernel")).arg("-initrd").arg(IMAGE.join("initrd"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (stdout, (sender, lines)) = (process.stdout.take().unwrap(), channel());
        std::thread::spawn(move || {
            BufReader::new(stdout).lines().try_for_each(|line| sender.send(line.ok()?).ok())
        });
        Self { process, lines }
    }

    fn run(&self, script: &str, timeout: Duration) -> Option<Ran> {
        writeln!(self.process.stdin.as_ref()?, "{}", BASE64_STANDARD.encode(script)).ok()?;
        let answer = self.lines.recv_timeout(timeout).ok()?;
        let mut words = answer.split(' ');
        let status = words.next()?.parse().ok()?;
        let mut text = || {
            let bytes = BASE64_STANDARD.decode(words.next()?).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        Some(Ran { status, stdout: text()?, stderr: text()? })
    }

    fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
