//! `once` and `run` on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::fixture::{BINARY, Folder, Process, WAIT_LIMIT, await_death, is_alive, job, until_file};

const CTRL_C: &str = "\x03";

struct Terminal {
    process: Process,
    keyboard_and_screen: File,
    shown: String,
}

impl Terminal {
    fn running(folder: &Folder, arguments: &[&str]) -> Self {
        let mut command = folder.program("setsid");
        command.args(["--ctty", BINARY]).args(arguments).env("TERM", "xterm");
        Self::of(command)
    }

    fn of(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let outside = openpt(flags).unwrap();
        unlockpt(&outside).unwrap();
        let inside = || ioctl_tiocgptpeer(&outside, flags).unwrap();
        let process = Process::start(command.stdin(inside()).stdout(inside()).stderr(inside()));
        Self { process, keyboard_and_screen: outside.into(), shown: String::new() }
    }

    fn press(&mut self, keys: &str) {
        self.keyboard_and_screen.write_all(keys.as_bytes()).unwrap();
    }

    /// Reads what comes next. There is nothing more once all who had the terminal have ended.
    fn read(&mut self) -> bool {
        let mut watched = [PollFd::new(&self.keyboard_and_screen, PollFlags::IN)];
        let ready = poll(&mut watched, Some(&Timespec::try_from(WAIT_LIMIT).unwrap())).unwrap();
        assert_eq!(ready, 1, "nothing more came: {}", self.shown);
        let mut bytes = [0; 4096];
        let length = self.keyboard_and_screen.read(&mut bytes).unwrap_or(0);
        self.shown += &String::from_utf8_lossy(&bytes[..length]);
        length > 0
    }

    #[track_caller]
    fn await_text(&mut self, text: &str) {
        while !self.shown.contains(text) {
            assert!(self.read(), "it ended first: {}", self.shown);
        }
    }

    fn wait(&mut self) -> Option<i32> {
        while self.read() {}
        self.process.wait()
    }
}

#[test]
fn an_interactive_command_has_the_terminal() {
    let script = r#"[ -t 0 ] && [ -t 1 ] && printf 'name? ' && read a && read b </dev/tty && echo "<$a $b>""#;
    let folder = Folder::new();
    let mut terminal = Terminal::running(&folder, &["once", "--timeout", "1h", "sh", "-c", script]);
    terminal.await_text("name? ");
    terminal.press("Ada\nLovelace\n");
    terminal.await_text("<Ada Lovelace>");
    assert_eq!(terminal.wait(), Some(0));
}

#[test]
fn ctrl_c_ends_the_command_and_its_retries_without_a_word() {
    let script = "echo up; exec sleep 999";
    let arguments = ["once", "--retries", "9", "--retry-delay", "0s", "sh", "-c", script];
    for _ in 0..20 {
        let folder = Folder::new();
        let mut terminal = Terminal::running(&folder, &arguments);
        terminal.await_text("up\r\n");
        terminal.press(CTRL_C);
        assert_eq!(terminal.wait(), Some(130));
        assert_eq!(terminal.shown.replace("^C", ""), "up\r\n");
    }
}

#[test]
fn a_command_that_handles_ctrl_c_gets_it_once_and_goes_on() {
    let script = format!("trap 'echo caught' INT; echo up; {}; exit 5", until_file("go"));
    let folder = Folder::new();
    let mut terminal = Terminal::running(&folder, &["once", "sh", "-c", &script]);
    terminal.await_text("up");
    terminal.press(CTRL_C);
    terminal.await_text("caught");
    folder.write("go", "");
    assert_eq!(terminal.wait(), Some(5));
    assert_eq!(terminal.shown.matches("caught").count(), 1);
}

#[test]
fn a_timeout_on_a_terminal_stops_the_commands_tree_but_not_its_caller() {
    let folder = Folder::new();
    // An orphan is in the caller's session and group, and no longer below the command.
    folder.write("tree", "(sleep 999 & echo $! > orphan); sleep 999 & echo $! > child; wait");
    let caller =
        "until [ -s child ]; do $0 once --timeout 300ms sh tree; echo status $?; done; read end";
    let mut command = folder.program("setsid");
    command.args(["--ctty", "sh", "-c", caller, BINARY]);
    let mut terminal = Terminal::of(command);
    let pids = [folder.await_file("child"), folder.await_file("orphan")];
    terminal.await_text("status 124");
    pids.iter().for_each(await_death);
    assert!(is_alive(terminal.process.pid()));
    terminal.press("\n");
    assert_eq!(terminal.wait(), Some(0));
}

#[test]
fn orphans_that_are_kept_for_a_timeout_leave_no_zombies_and_take_no_status() {
    let script = "for n in $(seq 50); do pid=$(true & echo $!); \
                  while [ -e /proc/$pid ]; do sleep 0.01; done; done; exit 7";
    let folder = Folder::new();
    let mut terminal = Terminal::running(&folder, &["once", "--timeout", "1h", "sh", "-c", script]);
    assert_eq!(terminal.wait(), Some(7));
}

#[test]
fn ctrl_c_reaches_run_but_not_its_jobs_and_only_a_terminal_gets_colour() {
    let folder = Folder::with_jobs(&job("long", "echo up; sleep 999", ""));
    let mut terminal = Terminal::running(&folder, &["run"]);
    terminal.await_text("\x1b[0m up");
    terminal.press(CTRL_C);
    terminal.await_text("SHUTDOWN");
    terminal.press(CTRL_C);
    assert_eq!(terminal.wait(), Some(1));
    assert!(terminal.shown.contains("long was interrupted"), "{}", terminal.shown);

    folder.write("jobs.toml", job("a", "echo text", ""));
    let mut command = folder.command(&["run"]);
    command.env("TERM", "xterm").env("NO_COLOR", "1");
    let mut plain = Terminal::of(command);
    assert_eq!(plain.wait(), Some(0));
    assert!(plain.shown.contains("[a] text") && !plain.shown.contains('\x1b'));
}

#[test]
fn a_table_gives_up_spare_columns_only_on_a_terminal_that_is_too_narrow() {
    let folder = Folder::with_jobs("[jobs.backup]\ncron = '30 2 * * mon-fri'\ncommand = 'true'");
    let _daemon = folder.daemon(&[]);
    for (width, is_whole) in [(100, true), (40, false)] {
        let mut terminal =
            Terminal::of(folder.shell(&format!("stty rows 24 cols {width}; $0 status")));
        assert_eq!(terminal.wait(), Some(0));
        let shown = &terminal.shown;
        assert!(shown.contains("NEXT") && shown.contains("Friday") == is_whole, "{shown}");
    }
}
