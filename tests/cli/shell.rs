//! Skipping the shell must not show.

use crate::fixture::{Daemon, Folder, job, texts};

#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    // Plain words.
    "basename /a/b", "  basename\t /a/b  ", "basename /a/b\n", "args é ü=1 a,b c:d e@f 50% +1 -- -x",
    "args a\u{a0}b", "args a\rb", "args a=b", "args if then", "/bin/echo -n x", "ls no-such-file",
    "cat", "cat /dev/stdin", "printenv PWD", "printenv OLDPWD", "printenv NO_SUCH", "env -u _ -u SHLVL environment",
    "./bin/args x", "bin/args", "bin/../bin/args", "args/", "status 0", "status 3", "status 255",
    // Programs that are missing or odd.
    "no-such-program", "./no-such-program x", "no/such", "unexecutable", "bin/unexecutable", "bin",
    "./bin", "/", "..", "no-hash-bang x", "bin/no-hash-bang x", "no-interpreter", "binary", "empty",
    "shadowed", "jobs.toml/x",
    // Words that the shell takes for itself, even where a program has that name.
    "echo -e a", "echo -n a", "echo --version", "printf %s a", "printf --help", "pwd", "pwd -P",
    "true --help", "false", "test -d bin", "kill -l 9", "cd /", "cd no-such", "exit 4", "exec args a",
    "eval args a", "command args a", "type args", "umask", "ulimit -c", "set -e", ":", ". bin/args",
    "wait", "read a", "export A", "unset A", "alias", "hash", "if", "done", "-x", "+x", "%1",
    // Syntax.
    "A=1 printenv A", "A=1", "PATH=/none args", "args $HOME", "args ~", "args a*", "args b?n",
    "args [b]in", "args 'a  b'", "args \"a\"", "args a\\ b", "args a #b", "# a", "args a; args b",
    "args a\nargs b", "args a | cat", "args a && args b", "args `args a`", "args $(args a)",
    "args a >&2", "args {a,b}", "(args a)", "! args", "args a^b", "args '",
];

fn programs() -> Folder {
    let folder = Folder::new();
    let prints_arguments = "#!/bin/sh\nfor word; do printf '<%s>\\n' \"$word\"; done\n";
    for name in ["args", "echo", "cd", "if", "wait", "-x", "A=1", "shadowed"] {
        folder.write_executable(&format!("bin/{name}"), prints_arguments);
    }
    // Each worker has its own keeper, and so its own `PPID`.
    let environment = "#!/bin/sh\nPATH=/usr/bin:/bin\ntr '\\0' '\\n' </proc/$$/environ | grep -v ^TASKPOOL_ | sed 's/^PPID=[0-9][0-9]\\+$/PPID=keeper/' | sort";
    folder.write_executable("bin/environment", environment);
    folder.write_executable("bin/status", "#!/bin/sh\nexit $1\n");
    folder.write_executable("bin/dies", "#!/bin/sh\nkill -$1 $$\n");
    folder.write_executable("bin/no-hash-bang", "echo \"$0 $1\"\n");
    folder.write_executable("bin/no-interpreter", "#!/no/such\n");
    folder.write_executable("bin/binary", b"\x7fELF\0\0\0\0");
    folder.write_executable("bin/empty", "");
    folder.write("bin/unexecutable", "#!/bin/sh\n");
    folder.write("first/shadowed", "#!/bin/sh\necho wrong\n");
    folder
}

/// Runs each command as job `defaultN`, and as `shellN` with the shell forced.
fn run_both_ways(commands: &[&str], variables: &str) -> Daemon {
    let folder = programs();
    let pair = |(nth, command)| {
        job(&format!("default{nth}"), command, "")
            + &job(&format!("shell{nth}"), command, "shell = ['/usr/bin/env', '/bin/sh', '-c']")
    };
    folder.write("jobs.toml", commands.iter().copied().enumerate().map(pair).collect::<String>());
    let script = format!("PATH=$PWD/first:bin:$PATH exec env {variables} $0 run --json");
    let mut daemon = Daemon::start(&mut folder.shell(&script));
    daemon.wait();
    daemon
}

fn assert_same_both_ways(commands: &[&str], variables: &str) {
    let daemon = run_both_ways(commands, variables);
    for (nth, command) in commands.iter().enumerate() {
        let [default, shell] = ["default", "shell"].map(|way| {
            let job = format!("{way}{nth}");
            let (stdout, stderr): (Vec<_>, Vec<_>) =
                daemon.seen("output", &*job).into_iter().partition(|it| it["stream"] == "stdout");
            (
                daemon.ending(&job)["exit_code"].clone(),
                texts(&stdout, "line"),
                texts(&stderr, "line"),
            )
        });
        assert_eq!(default, shell, "{command:?} with {variables:?}");
    }
}

#[test]
fn a_command_prints_and_ends_as_it_does_through_the_shell() {
    assert_same_both_ways(COMMANDS, "");
}

#[test]
fn a_command_gets_the_variables_that_the_shell_would_pass_on() {
    for variables in ["a.b=1", "IFS=x OPTIND=9 PPID=1", "PWD=/stale", "-u PWD", "-u PATH", "PATH="]
    {
        assert_same_both_ways(
            &["/usr/bin/env -u _ -u SHLVL bin/environment", "basename a"],
            variables,
        );
    }
}

#[test]
fn death_by_a_signal_has_the_same_exit_code_both_ways() {
    let daemon = run_both_ways(&["dies TERM", "dies KILL"], "");
    for (job, code) in [("default0", 143), ("shell0", 143), ("default1", 137), ("shell1", 137)] {
        assert_eq!(daemon.ending(job)["exit_code"], code);
    }
}

#[test]
fn a_simple_command_is_itself_the_process_that_is_started() {
    let daemon = Folder::with_jobs(&job("a", "readlink /proc/self", "")).run_to_end(&[]);
    assert_eq!(daemon.lines("a"), [daemon.seen("started", "a")[0]["pid"].to_string()]);
}

#[test]
fn an_array_is_run_with_no_shell_and_another_shell_gets_every_command() {
    let array =
        "[jobs.array]\ninitial_delay = '0s'\ncommand = ['printf', '<%s>', '$HOME', '', 'a b']";
    let other = job("other", "basename a", "shell = ['echo', 'given']");
    let daemon = Folder::with_jobs(&(other + array)).run_to_end(&[]);
    assert_eq!(daemon.lines("array"), ["<$HOME><><a b>"]);
    assert_eq!(daemon.lines("other"), ["given basename a"]);
}
