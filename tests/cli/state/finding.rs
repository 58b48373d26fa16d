//! Which state folder a daemon takes, and how a client finds it.

use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

#[test]
fn with_no_daemon_each_verb_says_how_to_start_one() {
    let folder = Folder::with_jobs(&manual("a", "true", ""));
    let says_so = |command| {
        assert_has(&ends(&folder, command, 1).stderr, "start one with `taskpool run jobs.toml`");
    };
    let verbs = ["status", "trigger a", "cancel a", "pause a", "resume a", "reload", "stop"];
    verbs.into_iter().chain(["history", "logs a"]).for_each(says_so);
    assert!(!folder.path(".local").exists());
    kill(folder.daemon(&[]));
    verbs.into_iter().for_each(says_so);
}

#[test]
fn a_client_finds_the_only_daemon_and_never_guesses_between_two() {
    let folder = Folder::new();
    folder.write("one/jobs.toml", manual("one", "true", ""));
    folder.write("two/jobs.toml", manual("two", "true", ""));
    let _one = folder.daemon(&["one/jobs.toml"]);
    ends(&folder, "trigger one", 0);

    let _two = folder.daemon(&["two/jobs.toml"]);
    let refusal = ends(&folder, "stop", 1).stderr;
    assert_has(&refusal, "one/jobs.toml");
    assert_has(&refusal, "two/jobs.toml");
    ends(&folder, "trigger two --wait -f ./one/../two/jobs.toml", 0);
    Ran::of(folder.command(&["trigger", "two"]).current_dir(folder.path("two"))).with_status(0);
}

#[test]
fn a_second_daemon_says_who_holds_the_folder() {
    let folder = Folder::with_jobs(&manual("a", "true", ""));
    let first = folder.daemon(&[]);
    assert_has(&ends(&folder, "run", 1).stderr, &format!("pid {}", first.process.pid()));
    ends(&folder, "trigger a --wait", 0);
}

#[test]
fn a_deploy_that_moves_a_symlink_keeps_the_history() {
    let folder = Folder::new();
    for release in ["1", "2"] {
        folder.write(&format!("{release}/jobs.toml"), manual("a", "true", ""));
        symlink(release, folder.path("next")).unwrap();
        std::fs::rename(folder.path("next"), folder.path("current")).unwrap();
        let mut daemon = folder.daemon(&["current/jobs.toml"]);
        ends(&folder, "trigger a --wait", 0);
        daemon.shut_down();
    }
    assert_eq!(entries(&folder, &[]).len(), 2);
}

#[test]
fn the_folder_and_all_in_it_are_private() {
    let folder = Folder::with_jobs(&manual("a", "true", ""));
    let _daemon =
        Daemon::start(folder.program("sh").args(["-c", "umask 0; exec $0 run --json", BINARY]));
    let mode = |path: PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(state_folder(&folder)), 0o700);
    let files = std::fs::read_dir(state_folder(&folder)).unwrap();
    let files = files.map(|file| file.unwrap().path()).filter(|path| !path.ends_with("keepers"));
    assert_eq!(files.map(mode).collect::<Vec<_>>(), [0o600; 5]);
    let keepers = state_folder(&folder).join("keepers");
    assert_eq!(
        eventually("the keepers' folder", || keepers.exists().then(|| mode(keepers.clone()))),
        0o700
    );
}

#[test]
fn a_long_state_path_works_or_is_refused_clearly() {
    let folder = Folder::with_jobs(&manual("a", "echo deep", ""));
    let long = ["d".repeat(150), "é?%#".repeat(20)].join("/");
    let _daemon = folder.daemon(&["--state-dir", &long]);
    ends(&folder, &format!("trigger a --wait --state-dir {long}"), 0);
    assert_eq!(ends(&folder, &format!("logs a --state-dir {long}"), 0).stdout, "deep\n");
    assert_has(&ends(&folder, &format!("run --state-dir {long}/{long}"), 1).stderr, "bytes long");
}

#[test]
fn no_state_writes_nothing_and_commands_say_why_they_cannot_reach_it() {
    let folder =
        Folder::with_jobs("[jobs.a]\nevery = '20ms'\ncatch_up = 'all'\ncommand = 'echo'\n");
    folder.daemon(&["--no-state"]).next("finished", "a");
    let daemon = folder.daemon(&["--no-state"]);
    for command in ["status", "history"] {
        let refusal = ends(&folder, command, 1).stderr;
        assert_has(&refusal, &format!("pid {} runs without state", daemon.process.pid()));
        assert!(!refusal.contains("start one"), "{refusal}");
    }
    assert!(!folder.path(".local").exists());
}

#[test]
fn a_file_that_a_daemon_runs_is_refused_by_any_path_unless_a_folder_is_named() {
    let folder = Folder::new();
    folder.write("app/jobs.toml", manual("a", "true", ""));
    symlink("app", folder.path("link")).unwrap();
    for flags in [&["--state-dir", "first"][..], &["--no-state"], &[]] {
        let first = folder.daemon(&[&["app/jobs.toml"], flags].concat());
        let pid = format!("(pid {})", first.process.pid());
        // It need not be able to answer.
        first.signal(Signal::STOP);
        for second in ["run app/jobs.toml", "run link/jobs.toml", "run link/jobs.toml --no-state"] {
            assert_has(&ends(&folder, second, 1).stderr, &format!("{pid} is already running"));
        }
        let mut named = folder.daemon(&["link/jobs.toml", "--state-dir", "second"]);
        assert_has(&named.until(1, "note", None)[0].to_string(), &format!("{pid} is also running"));
        kill(first);
    }
}

#[test]
fn of_daemons_that_start_together_by_different_paths_exactly_one_runs() {
    let folder = Folder::with_jobs(&manual("a", "true", ""));
    let start = |number| {
        symlink(".", folder.path(format!("{number}"))).unwrap();
        let mut command = folder.command(&["run", &format!("{number}/jobs.toml")]);
        Process::start(command.stderr(std::process::Stdio::null()))
    };
    let mut daemons: Vec<Process> = (0..4).map(start).collect();
    eventually("three to give way", || {
        daemons.retain_mut(|daemon| daemon.0.try_wait().unwrap().is_none());
        (daemons.len() <= 1).then_some(())
    });
    let status = eventually("the one", || {
        serde_json::from_str::<Value>(&folder.taskpool(&["status", "--json"]).stdout).ok()
    });
    assert_eq!(status["pid"], daemons[0].pid());
}

#[test]
fn a_daemon_is_found_wherever_its_state_is_and_whatever_the_callers_home() {
    let folder = Folder::new();
    folder.write("one/jobs.toml", manual("one", "true", ""));
    folder.write("two/jobs.toml", manual("two", "true", ""));
    symlink("one", folder.path("link")).unwrap();
    let _one = folder.daemon(&["one/jobs.toml", "--state-dir", "state"]);
    ends(&folder, "trigger one --wait", 0);

    let _two = Daemon::start(
        folder.command(&["run", "--json", "two/jobs.toml"]).env("HOME", folder.path("home")),
    );
    let refusal = ends(&folder, "stop", 1).stderr;
    assert_has(&refusal, &format!("--state-dir {}", folder.path("state").display()));
    ends(&folder, "trigger two --wait -f two/jobs.toml", 0);
    Ran::of(folder.command(&["trigger", "one", "--wait"]).current_dir(folder.path("link")))
        .with_status(0);
    assert_eq!(entries(&folder, &["-f", "link/jobs.toml"]).len(), 2);
    let astray = ends(&folder, "status -f one/jobs.toml --state-dir other", 1).stderr;
    assert!(astray.contains("runs with --state-dir") && !astray.contains("start one"), "{astray}");
}

#[test]
fn beside_a_job_file_a_command_that_acts_never_reaches_the_daemon_of_another() {
    let folder = Folder::with_jobs(&manual("a", "true", ""));
    folder.write("other/jobs.toml", manual("a", "true", ""));
    let _other = folder.daemon(&["other/jobs.toml"]);
    for verb in ["stop", "trigger a", "cancel a", "pause a", "resume a", "reload"] {
        assert_has(&ends(&folder, verb, 1).stderr, "other/jobs.toml");
    }
    assert_eq!(job_status(&folder, "a")["name"], "a");
    assert!(entries(&folder, &[]).is_empty());
}

#[test]
fn daemons_of_another_namespace_are_neither_found_nor_in_the_way() {
    let folder = Folder::with_jobs(&manual("a", "true", ""));
    let mut command = folder.command(&["run", "--json", "--state-dir", "state"]);
    let _other = Daemon::start(command.env("TASKPOOL_NAMESPACE", folder.path("other")));
    assert_has(&ends(&folder, "status", 1).stderr, "no daemon is running");
    folder.daemon(&[]);
}

#[test]
fn a_job_finds_its_own_daemon() {
    let caller = manual("a", &format!("{BINARY} trigger b --wait"), "");
    let folder = Folder::with_jobs(&(caller + &manual("b", "true", "")));
    let _daemon = folder.daemon(&["--state-dir", "state"]);
    ends(&folder, "trigger a --wait", 0);
}

#[test]
#[ignore = "needs root"]
fn the_daemon_of_another_user_is_neither_found_nor_in_the_way() {
    let folder = Folder::with_jobs(&manual("a", "true", ""));
    let _theirs = Daemon::start(&mut folder.as_nobody(&["run", "--json", "--state-dir", "theirs"]));
    assert_has(&ends(&folder, "stop", 1).stderr, "no daemon is running");
    let ours = folder.daemon(&[]);
    assert_eq!(folder.taskpool(&["status", "--json"]).json()["pid"], ours.process.pid());
    Ran::of(&mut folder.as_nobody(&["trigger", "a", "--wait"])).with_status(0);
    assert!(entries(&folder, &[]).is_empty());
}
