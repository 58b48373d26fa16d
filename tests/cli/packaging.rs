//! What is installed beside the program (help, man pages, completions, the unit), and how little
//! the program needs around it.

use std::fs;
use std::os::unix::net::UnixDatagram;

use crate::check::repository;
use crate::fixture::{BINARY, Daemon, Folder, Ran, Value, WAIT_LIMIT};

const UNIT: &str = include_str!("../../packaging/taskpool.service");

fn subcommands(folder: &Folder) -> Vec<String> {
    let help = folder.taskpool(&["-h"]).with_status(0).stdout;
    let list = help.split_once("Commands:\n").unwrap().1.split_once("\n\n").unwrap().0;
    let names = list.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|it| !["", "help"].contains(it)).map(String::from).collect();
    assert!(names.len() >= 20, "{names:?}");
    names
}

fn help(folder: &Folder, subcommand: &str) -> String {
    folder.taskpool(&[subcommand, "--help"]).with_status(0).stdout
}

/// The words of a text that begin with `prefix`.
fn words<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let all = text.split(|it: char| !it.is_ascii_alphanumeric() && !"-_".contains(it));
    all.filter(move |word| word.starts_with(prefix) && *word != prefix)
}

/// Every key that a schema has, at any depth.
fn keys(schema: &Value) -> Vec<String> {
    let Some(fields) = schema.as_object() else { return Vec::new() };
    let own = schema["properties"].as_object().into_iter().flatten();
    let own = own.filter(|(_, it)| it.get("properties").is_none()).map(|(key, _)| key.clone());
    own.chain(fields.values().flat_map(keys)).collect()
}

#[test]
fn every_subcommand_has_an_example_of_itself_in_its_help() {
    let folder = Folder::new();
    for name in subcommands(&folder) {
        let help = help(&folder, &name);
        let examples = help.split_once("\nExample").unwrap_or_else(|| panic!("{name}")).1;
        assert!(examples.contains(&format!("taskpool {name}")), "{name}: {examples}");
    }
}

#[test]
fn the_manual_lists_every_subcommand_and_variable() {
    let (folder, manual) = (Folder::new(), fs::read_to_string(repository("docs/commands.md")));
    let manual = manual.unwrap();
    for name in subcommands(&folder) {
        assert!(manual.contains(&format!("| `{name}")), "{name}");
        for variable in words(&help(&folder, &name), "TASKPOOL_") {
            assert!(manual.contains(&format!("`{variable}`")), "{variable}");
        }
    }
}

#[test]
fn the_man_pages_name_every_subcommand_flag_and_key() {
    let folder = Folder::new();
    folder.taskpool(&["man", "man"]).with_status(0);
    let page = |name: &str| folder.read(&format!("man/{name}")).replace("\\-", "-");
    for name in subcommands(&folder) {
        assert!(page("taskpool.1").contains(&format!("taskpool-{name}(1)")), "{name}");
        let page = page(&format!("taskpool-{name}.1"));
        assert!(page.contains(".SH EXAMPLES"), "{name}");
        let help = help(&folder, &name);
        for flag in words(&help, "--").chain(words(&help, "TASKPOOL_")) {
            assert!(page.contains(flag), "{name} {flag}");
        }
    }
    let (page, keys) = (page("taskpool-jobs.5"), keys(&folder.taskpool(&["schema"]).json()));
    assert!(keys.len() > 40);
    for key in keys {
        let (entry, table) = (format!(".TP\n\\fB{key}\\fR = "), format!(".SH [{key}.NAME]"));
        assert!(page.contains(&entry) || page.contains(&table), "{key}");
    }
}

#[test]
fn man_pages_that_cannot_be_written_are_an_error() {
    let ran = Folder::with_jobs("").taskpool(&["man", "jobs.toml"]).with_status(1);
    assert!(ran.stderr.contains("cannot write the pages in jobs.toml"), "{ran:?}");
}

#[test]
#[ignore = "needs groff"]
fn the_man_pages_render_without_warnings() {
    let folder = Folder::new();
    folder.taskpool(&["man", "."]).with_status(0);
    for page in fs::read_dir(folder.root()).unwrap() {
        let page = page.unwrap().path();
        let ran = Ran::of(folder.program("groff").args(["-man", "-Tutf8", "-ww"]).arg(&page));
        assert_eq!((ran.status, &*ran.stderr), (0, ""), "{}", page.display());
        assert!(ran.stdout.contains("taskpool manual"));
    }
}

#[test]
#[ignore = "needs bash, zsh and fish"]
fn the_completions_parse_and_know_every_subcommand() {
    let folder = Folder::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = folder.taskpool(&["completions", shell]).with_status(0).stdout;
        for name in subcommands(&folder) {
            assert!(script.contains(&name), "{shell} {name}");
        }
        let script = folder.write(shell, script);
        Ran::of(folder.program(shell).arg("-n").arg(script)).with_status(0);
    }
    let offered = |shell, script| Ran::of(folder.program(shell).args(["-c", script])).stdout;
    let in_bash = "source ./bash; COMP_WORDS=(taskpool run --gr) COMP_CWORD=2; \
                   _taskpool taskpool --gr run; echo $COMPREPLY";
    assert_eq!(offered("bash", in_bash), "--grace\n");
    assert!(offered("fish", "source fish; complete -C 'taskpool hist'").starts_with("history\t"));
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit() {
    let folder = Folder::new();
    let unit = folder.write("taskpool.service", UNIT.replace("/usr/bin/taskpool", BINARY));
    let ran = Ran::of(folder.program("systemd-analyze").args(["verify", "--man=no"]).arg(unit));
    // A line that it does not understand is only a warning.
    assert!(!ran.with_status(0).stderr.contains("taskpool.service"));
}

#[test]
fn the_units_reload_fails_on_a_bad_file_and_systemd_is_told() {
    let folder = Folder::new();
    let job_file = "etc/taskpool/jobs.toml";
    folder.write(job_file, "[jobs.old]\nmanual = true\ncommand = 'true'");
    let systemd = UnixDatagram::bind(folder.path("notify")).unwrap();
    systemd.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    let hear = || {
        let mut message = [0; 256];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim_end().to_owned()
    };
    // A line of the unit, with the unit's variables, and with the folder standing in for `/`.
    let exec = |setting| {
        let values = |key| UNIT.lines().filter_map(move |line| line.strip_prefix(key));
        let arguments = values(setting).flat_map(|line| line.split(' ').skip(1));
        let variables = values("Environment=").flat_map(|line| line.split(' '));
        let variables = variables.map(|it| it.split_once('=').unwrap());
        let mut command = folder.command(&arguments.collect::<Vec<_>>());
        command.envs(variables.map(|(name, value)| (name, value.trim_start_matches('/'))));
        command.env("NOTIFY_SOCKET", folder.path("notify"));
        command
    };

    let mut daemon = Daemon::start(exec("ExecStart=").arg("--json"));
    assert_eq!(hear(), "READY=1");
    assert!(folder.path("var/lib/taskpool/control.sock").exists());

    folder.write(job_file, "[jobs.new]\nmanual = true\ncomand = 'true'");
    assert!(Ran::of(&mut exec("ExecReload=")).with_status(2).stderr.contains("comand"));
    assert!(hear().starts_with("STATUS=The last reload failed"));

    folder.write(job_file, "[jobs.new]\nmanual = true\ncommand = 'true'");
    assert!(Ran::of(&mut exec("ExecReload=")).with_status(0).stdout.contains("1 added"));
    assert_eq!(hear(), "STATUS=");
    assert_eq!(daemon.shut_down(), Some(0));
}

/// Runs jobs in a read-only root that holds the program, a shell and their libraries: no /etc,
/// /dev, /proc, /tmp, home or tzdata.
fn in_a_bare_root(jobs: &str, variables: &str) -> Daemon {
    let folder = Folder::with_jobs(jobs);
    let script = format!(
        "mkdir root && mount -t tmpfs bare root
         cp --parents -L /bin/sh $(ldd \"$0\" /bin/sh | grep -P '^\\t' | grep -o '/[^ ]*' | sort -u) root
         cp \"$0\" jobs.toml root
         mount -o remount,ro root
         exec env -i {variables} \"$(command -v chroot)\" root /taskpool run --json"
    );
    Daemon::start(folder.program("unshare").args(["--mount", "sh", "-ec", &script, BINARY]))
}

#[test]
#[ignore = "needs root"]
fn jobs_run_in_a_bare_root_with_one_warning() {
    let jobs = "[jobs.shell]\ncron = '* * * * * *'\ncommand = 'echo $TASKPOOL_JOB'\n\
                [jobs.direct]\nevery = '1s'\ncommand = ['/taskpool', '--version']";
    for variables in ["", "HOME=/root", "TZ=Europe/Berlin"] {
        let mut daemon = in_a_bare_root(jobs, variables);
        for job in ["shell", "direct"] {
            let finished = &daemon.until(1, "finished", job)[0];
            assert_eq!(finished["outcome"], "success", "{finished}");
        }
        assert_eq!(daemon.shut_down(), Some(0));
        assert_eq!(daemon.lines("shell")[0], "shell");
        let warnings = [daemon.seen("degraded", None), daemon.seen("note", None)].concat();
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert!(warnings[0]["reason"].as_str().unwrap().contains("no history"));
    }
}

#[test]
#[ignore = "needs root"]
fn a_named_zone_is_known_in_a_bare_root_and_a_timeout_stops_its_job() {
    let jobs = "[jobs.zoned]\ncron = '* * * * * *'\ntimezone = 'Asia/Kathmandu'\n\
                command = ['/taskpool', 'next', '@daily', '--timezone', 'Asia/Kathmandu']\n\
                [jobs.stuck]\ninitial_delay = '0s'\ntimeout = '100ms'\n\
                command = ['/taskpool', 'once', '--in', '1h', 'true']";
    let mut daemon = in_a_bare_root(jobs, "");
    assert_eq!(daemon.until(1, "finished", "zoned")[0]["outcome"], "success");
    assert!(daemon.lines("zoned").concat().contains("+05:45"), "{:?}", daemon.lines("zoned"));
    assert_eq!(daemon.until(1, "finished", "stuck")[0]["outcome"], "timeout");
}
