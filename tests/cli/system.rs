//! `--system`, in a mount namespace whose `/etc`, `/run` and `/var/spool` are the test's own.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::process::Command;

use crate::fixture::{BINARY, Daemon, Folder, Ran, Value, eventually, texts, until_file};

const ALICE: u32 = 41001;
const SPOOL: &str = "var/spool/cron/crontabs";

struct Machine(Folder);

impl Machine {
    fn debian() -> Self {
        let machine = Self::other();
        machine.write("etc/debian_version", "12", 0, 0o644);
        fs::create_dir_all(machine.0.path(SPOOL)).unwrap();
        machine
    }

    fn other() -> Self {
        let machine = Self(Folder::new());
        let folder = &machine.0;
        fs::set_permissions(folder.root(), PermissionsExt::from_mode(0o755)).unwrap();
        for name in ["etc/cron.d", "run", "var/spool/cron", "mail"] {
            fs::create_dir_all(folder.path(name)).unwrap();
        }
        fs::set_permissions(folder.path("mail"), PermissionsExt::from_mode(0o777)).unwrap();
        let users = format!("root:x:0:0::/:/bin/sh\nalice:x:{ALICE}:{ALICE}::/tmp:/bin/sh\n");
        folder.write("etc/passwd", users);
        let mail = folder.path("mail");
        let sendmail = format!("#!/bin/sh\n{{ echo \"$*\"; cat; }} > {mail:?}/$$\n");
        folder.write_executable("bin/sendmail", sendmail);
        machine
    }

    fn write(&self, name: &str, text: &str, owner: u32, mode: u32) {
        let path = self.0.write(name, text);
        chown(&path, Some(owner), None).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    }

    /// Nothing starts unless every mount has worked.
    fn command(&self, arguments: &[&str]) -> Command {
        let script = "mount -n --bind etc /etc && mount -n --bind run /run \
            && mount -n --bind var/spool /var/spool && PATH=$PWD/bin:$PATH exec \"$0\" \"$@\"";
        let mut command = self.0.program("unshare");
        command.args(["--mount", "--propagation", "private", "sh", "-c", script, BINARY]);
        command.args(arguments).env("OURS", "ours");
        command
    }

    fn taskpool(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    fn daemon(&self, arguments: &[&str]) -> Daemon {
        Daemon::start(self.command(&["run", "--system", "--json"]).args(arguments))
    }

    fn mail(&self) -> Vec<String> {
        let files = fs::read_dir(self.0.path("mail")).unwrap();
        let mut mail: Vec<_> =
            files.map(|it| fs::read_to_string(it.unwrap().path()).unwrap()).collect();
        mail.sort();
        mail
    }
}

/// Job names without their hashes.
fn stems(jobs: &Value) -> Vec<String> {
    let names = texts(jobs.as_array().unwrap(), "name");
    names.iter().map(|name| name.rsplit_once('-').map_or(&**name, |it| it.0).to_owned()).collect()
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn every_crontab_runs_as_its_user_in_crons_environment_beside_a_job_file() {
    let machine = Machine::debian();
    let show = "echo $(id -un) $LOGNAME $HOME $SHELL $PATH $LANG ${OURS-no} ${V-no}";
    machine.write("etc/default/locale", "LANG=\"de_DE.UTF-8\" # ours\nPATH=/opt\n", 0, 0o644);
    machine.write("etc/crontab", &format!("MAILTO=''\nV=v\n@reboot root {show}"), 0, 0o644);
    let own = format!("MAILTO=''\nLOGNAME=root\n@reboot {show}");
    machine.write(&format!("{SPOOL}/alice"), &own, ALICE, 0o600);
    machine.0.write(
        "jobs.toml",
        "[defaults.env]\nV = 'x'\n[jobs.a]\ninitial_delay = '0s'\ncommand = 'true'",
    );

    let mut daemon = machine.daemon(&["jobs.toml"]);
    daemon.until(3, "finished", None);
    let mut lines = texts(&daemon.seen("output", None), "line");
    lines.sort();
    assert_eq!(
        lines,
        [
            "alice alice /tmp /bin/sh /usr/bin:/bin de_DE.UTF-8 no no",
            "root root / /bin/sh /usr/bin:/bin de_DE.UTF-8 no v",
        ]
    );
    assert_eq!(
        stems(&machine.taskpool(&["check", "--system", "--json"]).json()["jobs"]),
        ["crontab.echo", "alice.echo"]
    );
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn only_output_is_mailed_and_to_the_owner_unless_mailto_says_otherwise() {
    let machine = Machine::debian();
    let lines = "@reboot alice echo to-owner\n@reboot root false\n\
        MAILTO=ops\nMAILFROM=cron@example.com\n@reboot root echo to-ops; false\n\
        @reboot root -n echo unmailed\nMAILTO=\n@reboot root echo unmailed";
    machine.write("etc/cron.d/app", lines, 0, 0o644);
    let mut daemon = machine.daemon(&[]);
    daemon.until(5, "finished", None);
    assert_eq!(daemon.shut_down(), Some(0));
    let [to_owner, to_ops] = &machine.mail()[..] else { panic!("{:?}", machine.mail()) };
    assert!(to_owner.starts_with("-i -- alice\n") && to_owner.contains("to-owner"), "{to_owner}");
    assert!(
        to_ops.starts_with("-i -f cron@example.com -- ops\n") && to_ops.contains("to-ops"),
        "{to_ops}"
    );
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn files_are_taken_by_the_rules_of_the_systems_cron() {
    let verdict = |machine: &Machine, name: &str, owner, mode| {
        let line = if name.starts_with("etc") { "@daily root ls" } else { "@daily ls" };
        machine.write(name, line, owner, mode);
        let ran = machine.taskpool(&["check", "--system", "--trust-file"]);
        fs::remove_file(machine.0.path(name)).unwrap();
        ran.stderr + &ran.stdout
    };
    let (debian, cronie) = (Machine::debian(), Machine::other());
    let alice = format!("{SPOOL}/alice");
    for (machine, name, owner, mode, expected) in [
        (&debian, "etc/cron.d/app", 0, 0o755, " 1 job,"),
        (&debian, "etc/cron.d/app.cron", 0, 0o644, "app.cron is not run"),
        (&debian, "etc/cron.d/app.dpkg-old", 0, 0o644, "0 jobs, 0 notes"),
        (&debian, "etc/cron.d/app", ALICE, 0o644, "belong to root"),
        (&debian, "etc/crontab", 0, 0o664, "chmod 644"),
        (&debian, &alice, 0, 0o600, " 1 job,"),
        (&debian, &alice, ALICE, 0o644, "chmod 600"),
        (&debian, &format!("{SPOOL}/root"), ALICE, 0o600, "belong to its user"),
        (&debian, &format!("{SPOOL}/gone"), 0, 0o600, "does not exist"),
        (&debian, &format!("{SPOOL}/tmp.Ab12Cd"), 0, 0o600, "0 jobs, 0 notes"),
        (&cronie, "etc/cron.d/app.cron", 0, 0o644, " 1 job,"),
        (&cronie, "etc/cron.d/app", 0, 0o755, "chmod 644"),
        (&cronie, "var/spool/cron/alice", ALICE, 0o644, " 1 job,"),
    ] {
        let said = verdict(machine, name, owner, mode);
        assert!(said.contains(expected), "{name} {mode:o}: {said}");
    }
    debian.write("elsewhere", "@daily ls", ALICE, 0o600);
    symlink(debian.0.path("elsewhere"), debian.0.path(&alice)).unwrap();
    assert!(debian.taskpool(&["check", "--system"]).with_status(2).stderr.contains("no link"));
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn an_edit_is_seen_at_once_and_reboot_runs_once_a_boot() {
    let machine = Machine::debian();
    machine.write("etc/cron.d/app", "@reboot root true", 0, 0o644);
    let mut daemon = machine.daemon(&[]);
    daemon.next("finished", None);

    // As `crontab -e` does it.
    machine.write(&format!("{SPOOL}/tmp.Ab12Cd"), "@reboot true\n@every 50ms sync", ALICE, 0o600);
    let spool = machine.0.path(SPOOL);
    fs::rename(spool.join("tmp.Ab12Cd"), spool.join("alice")).unwrap();
    let started = |daemon: &mut Daemon, count| {
        let names = texts(&daemon.until(count, "started", None), "job");
        names.iter().filter(|name| name.contains(".true-")).count()
    };
    assert_eq!(started(&mut daemon, 4), 1);

    fs::set_permissions(spool.join("alice"), PermissionsExt::from_mode(0o666)).unwrap();
    assert_eq!(daemon.next("degraded", None)["part"], "files");
    fs::set_permissions(spool.join("alice"), PermissionsExt::from_mode(0o600)).unwrap();
    daemon.next("recovered", None);
    assert_eq!(daemon.shut_down(), Some(0));
    assert_eq!(started(&mut machine.daemon(&[]), 3), 0);

    for name in ["run/crond.reboot", "run/cron.reboot"] {
        machine.0.write(name, "another boot");
    }
    assert_eq!(started(&mut machine.daemon(&[]), 5), 2);
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn it_never_runs_beside_cron_or_a_second_copy_also_across_a_restart() {
    let machine = Machine::debian();
    let pid_file = fs::File::open(machine.0.write("run/crond.pid", "4242\n")).unwrap();
    pid_file.lock().unwrap();
    let ran = machine.taskpool(&["run", "--system"]).with_status(1);
    assert!(ran.stderr.contains("cron is running (pid 4242)"), "{ran:?}");
    pid_file.unlock().unwrap();

    let busy = format!("@reboot root cd {:?}; {}", machine.0.root(), until_file("go"));
    machine.write("etc/cron.d/app", &busy, 0, 0o644);
    let mut daemon = machine.daemon(&[]);
    daemon.next("started", None);
    assert!(pid_file.try_lock().is_err());
    let ran = machine.taskpool(&["run", "--system", "--no-state"]).with_status(1);
    assert!(ran.stderr.contains("another `taskpool run --system`"), "{ran:?}");
    machine.taskpool(&["restart"]).with_status(0);
    daemon.next("ready", None);
    assert!(pid_file.try_lock().is_err());
    machine.0.write("go", "");
    assert_eq!(daemon.next("finished", None)["outcome"], "success");
    daemon.shut_down();
    eventually("the lock to be free", || pid_file.try_lock().ok());
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn an_import_has_the_names_users_mail_and_environment_of_every_crontab() {
    let machine = Machine::debian();
    machine.write("etc/cron.d/app", "PATH=/opt\n@daily root ls", 0, 0o644);
    machine.write(&format!("{SPOOL}/alice"), "@daily ls", ALICE, 0o600);
    machine.0.write("all.toml", machine.taskpool(&["import", "--system"]).with_status(0).stdout);
    let jobs = |source| machine.taskpool(&["check", "--json", source]).json()["jobs"].clone();
    assert_eq!(jobs("all.toml"), jobs("--system"));
    let imported = machine.taskpool(&["import", "--system", "--json"]).json();
    let tables: Vec<_> = imported["jobs"].as_object().unwrap().values().collect();
    let of = |user| *tables.iter().find(|table| table["user"] == user).unwrap();
    assert_eq!(
        [&of("root")["env"]["PATH"], &of("alice")["env"]["PATH"]],
        ["/opt", "/usr/bin:/bin"]
    );
    assert_eq!([&of("alice")["mail_to"][0], &imported["defaults"]["mail_on"]], ["alice", "output"]);
}
