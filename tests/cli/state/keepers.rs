//! Runs that outlive their daemon, and what the next daemon makes of them.

use super::*;

/// Prints, waits for the file `open`, prints again and ends with this status.
fn gated(status: u8) -> String {
    format!("echo $PPID > keeper; echo in; {}; echo out; exit {status}", until_file("open"))
}

/// Triggers `a`, and kills the daemon once that has printed. Returns the id of its keeper.
fn crash_under_a(folder: &Folder, arguments: &[&str]) -> String {
    let mut daemon = folder.daemon(arguments);
    ends(folder, "trigger a", 0);
    daemon.next("output", "a");
    kill(daemon);
    folder.await_file("keeper")
}

fn keeper_entries(folder: &Folder) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(state_folder(folder).join("keepers")).unwrap();
    entries.map(|it| it.unwrap().path()).filter(|it| it.extension().is_some()).collect()
}

#[test]
fn a_run_keeps_its_slot_through_crashes_and_ends_with_its_true_status() {
    let folder = Folder::with_jobs(&manual("a", &gated(7), ""));
    crash_under_a(&folder, &[]);
    kill(folder.daemon(&[]));
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "trigger a", 75);
    folder.write("open", "");
    let finished = daemon.next("finished", "a");
    assert_eq!((&finished["outcome"], &finished["exit_code"]), (&"failed".into(), &7.into()));
    assert_eq!(daemon.lines("a").last().unwrap(), "out");
    assert_eq!(ends(&folder, "logs a", 0).stdout, "in\nout\n");
}

#[test]
fn a_run_that_ends_with_no_daemon_is_reported_later_and_followed_up() {
    let script = format!("{}; echo $TOKEN", gated(0).replace("; exit 0", ""));
    let follower = "[jobs.b]\nafter = 'a'\ncommand = 'true'";
    let folder =
        Folder::with_jobs(&(manual("a", &script, "secrets = { TOKEN = 'token' }") + follower));
    folder.write("token", "hunter2");
    let keeper = crash_under_a(&folder, &[]);
    folder.write("open", "");
    await_death(keeper);
    let [spool] = &keeper_entries(&folder)[..] else { panic!("{:?}", keeper_entries(&folder)) };
    assert!(!String::from_utf8_lossy(&std::fs::read(spool).unwrap()).contains("hunter2"));

    let mut daemon = folder.daemon(&[]);
    daemon.next("finished", "b");
    let [entry] = &entries(&folder, &["a"])[..] else { panic!() };
    assert_eq!(entry["outcome"], "success");
    assert!(time(&entry["time"]) < time(&daemon.seen("ready", None)[0]["time"]), "{entry}");
    assert_eq!(ends(&folder, "logs a", 0).stdout, "in\nout\n***\n");
    daemon.shut_down();
    eventually("the records to go", || keeper_entries(&folder).is_empty().then_some(()));
}

#[test]
fn a_failure_with_no_daemon_is_retried_and_then_alerted_with_its_output() {
    let keys = "retries = 1\nretry_delay = '1ms'\non_failure = 'cat > alert'";
    let folder = Folder::with_jobs(&manual("a", &gated(3), keys));
    let keeper = crash_under_a(&folder, &[]);
    folder.write("open", "");
    await_death(keeper);
    let mut daemon = folder.daemon(&[]);
    let attempts = daemon.until(2, "finished", "a");
    assert_eq!([&attempts[0]["attempt"], &attempts[1]["attempt"]], [1, 2]);
    eventually("the alert", || (folder.read("alert") == "in\nout\n").then_some(()));
}

#[test]
fn an_alert_carries_what_was_printed_under_an_earlier_daemon() {
    let keys = "on_failure = 'cat > alert'\nlog = 'failures'";
    let folder = Folder::with_jobs(&manual("a", &gated(3), keys));
    let daemon = folder.daemon(&[]);
    ends(&folder, "trigger a", 0);
    eventually("output", || (folder.taskpool(&["logs", "a"]).stdout == "in\n").then_some(()));
    kill(daemon);
    let mut daemon = folder.daemon(&[]);
    folder.write("open", "");
    daemon.next("finished", "a");
    assert_eq!(daemon.lines("a"), ["in", "out"]);
    eventually("the alert", || (folder.read("alert") == "in\nout\n").then_some(()));
}

#[test]
fn a_timeout_holds_with_no_daemon_and_after_the_job_has_left_the_file() {
    let script = "echo $PPID > keeper; trap '' TERM; (setsid sleep 777 & echo $!); sleep 777";
    let folder = Folder::with_jobs(&manual("a", script, "timeout = '2s'\nkill_after = '50ms'"));
    let keeper = crash_under_a(&folder, &[]);
    folder.write("jobs.toml", manual("b", "true", ""));
    await_death(keeper);
    let mut daemon = folder.daemon(&[]);
    assert_eq!(daemon.next("finished", "a")["outcome"], "timeout");
    let orphan = ends(&folder, "logs a", 0).stdout;
    assert!(!is_alive(orphan.trim().parse::<u32>().unwrap()));
}

#[test]
fn a_running_job_that_left_the_file_is_judged_by_its_own_success_codes() {
    let folder = Folder::with_jobs(&manual("a", &gated(3), "success_codes = [3]"));
    crash_under_a(&folder, &[]);
    folder.write("jobs.toml", manual("b", "true", ""));
    let mut daemon = folder.daemon(&[]);
    folder.write("open", "");
    assert_eq!(daemon.next("finished", "a")["outcome"], "success");
    assert_eq!(ends(&folder, "logs a", 0).stdout, "in\nout\n");
}

#[test]
fn a_frozen_daemon_does_not_hold_up_a_timeout() {
    let script = format!("echo $$; {}; exec yes", until_file("open"));
    let folder = Folder::with_jobs(&manual("a", &script, "timeout = '2s'\nlog = 'none'"));
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "trigger a", 0);
    let pid = daemon.next("started", "a")["pid"].clone();
    daemon.signal(Signal::STOP);
    folder.write("open", "");
    await_death(pid);
    daemon.signal(Signal::CONT);
    assert_eq!(daemon.next("finished", "a")["outcome"], "timeout");
}

#[test]
fn a_keeper_whose_socket_was_deleted_is_found_all_the_same() {
    let folder = Folder::with_jobs(&manual("a", &gated(0), ""));
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "trigger a", 0);
    daemon.next("output", "a");
    std::fs::remove_dir_all(state_folder(&folder).join("keepers")).unwrap();
    kill(daemon);
    folder.write("open", "");
    await_death(folder.await_file("keeper"));
    assert_eq!(folder.daemon(&[]).next("finished", "a")["outcome"], "success");
}

#[test]
fn a_run_from_an_earlier_daemon_can_be_cancelled() {
    let folder = Folder::with_jobs(&manual("a", &gated(0), "retries = 3"));
    crash_under_a(&folder, &[]);
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "cancel a", 0);
    assert_eq!(daemon.next("finished", "a")["outcome"], "cancelled");
}

#[test]
fn a_flood_with_no_daemon_is_never_held_up_and_keeps_its_two_ends() {
    let script = gated(0).replace("echo out", "seq 2000000");
    let folder = Folder::with_jobs(
        &manual("a", &script, "log = 'none'").replace("echo in", "echo in; echo > up"),
    );
    let daemon = folder.daemon(&[]);
    ends(&folder, "trigger a", 0);
    folder.await_file("up");
    kill(daemon);
    folder.write("open", "");
    await_death(folder.await_file("keeper"));
    folder.daemon(&[]).shut_down();
    let logs = ends(&folder, "logs a", 0).stdout;
    assert!(logs.starts_with("in\n1\n2\n") && logs.ends_with("\n1999999\n2000000\n"));
    assert!((1000 << 10..1100 << 10).contains(&logs.len()), "{}", logs.len());
}

#[test]
fn without_state_a_job_goes_on_printing_and_its_keeper_ends_with_it() {
    let script = gated(0).replace("echo out", "seq 200000 && echo > done");
    let folder = Folder::with_jobs(&job("a", &script, ""));
    let mut daemon = folder.daemon(&["--no-state"]);
    daemon.next("output", "a");
    kill(daemon);
    folder.write("open", "");
    folder.await_file("done");
    await_death(folder.await_file("keeper"));
}

#[test]
fn what_a_run_left_behind_prints_on_after_a_stop_and_is_heard_by_the_next_daemon() {
    let script = format!("echo $PPID > keeper; ({}; echo later) & echo ok", until_file("open"));
    let folder = Folder::with_jobs(&manual("a", &script, ""));
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "trigger a --wait", 0);
    assert_eq!(daemon.shut_down(), Some(0));

    let mut daemon = folder.daemon(&[]);
    folder.write("open", "");
    assert_eq!(daemon.next("output", "a")["line"], "later");
    await_death(folder.await_file("keeper"));
    assert_eq!(ends(&folder, "logs a", 0).stdout, "ok\nlater\n");
    assert_eq!(texts(&entries(&folder, &[]), "outcome"), ["success"]);
}

#[test]
fn a_run_whose_keeper_is_killed_is_lost_and_is_not_left_unwatched() {
    for is_daemon_killed_too in [false, true] {
        let folder = Folder::with_jobs(&manual("a", &gated(0), ""));
        let mut daemon = folder.daemon(&[]);
        ends(&folder, "trigger a", 0);
        let pid = daemon.next("started", "a")["pid"].clone();
        daemon.next("output", "a");
        let keeper = folder.await_file("keeper");
        if is_daemon_killed_too {
            assert_eq!(entries(&folder, &["--all"])[0]["event"], "running");
            kill(daemon);
            kill_by_id(&keeper);
            daemon = folder.daemon(&[]);
        } else {
            kill_by_id(&keeper);
        }
        assert_eq!(daemon.next("finished", "a")["outcome"], "lost");
        await_death(pid);
        folder.write("open", "");
        ends(&folder, "trigger a --wait", 0);
    }
}

#[test]
fn a_process_that_has_taken_a_lost_runs_id_is_left_alone() {
    let folder = Folder::with_jobs(&manual("a", &gated(0), ""));
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "trigger a", 0);
    daemon.next("output", "a");
    entries(&folder, &[]);
    kill(daemon);
    let keeper = folder.await_file("keeper");
    kill_by_id(&keeper);
    folder.write("open", "");

    let stranger = Process::start(folder.program("setsid").args(["sleep", "120"]));
    let leader = format!(r#"{{"pid":{},"start_ticks":{{"start":1,"end":2}}}}"#, stranger.pid());
    for file in keeper_entries(&folder).iter().filter(|it| it.extension().unwrap() == "leader") {
        std::fs::write(file, frame(0, leader.as_bytes())).unwrap();
    }
    let mut daemon = folder.daemon(&[]);
    daemon.shut_down();
    assert_eq!(texts(&daemon.seen("finished", "a"), "outcome"), ["lost"]);
    assert!(is_alive(stranger.pid()));
}

#[test]
fn killing_idle_keepers_and_their_fork_server_costs_no_run() {
    let script = "echo $PPID $(cut -d ' ' -f 4 /proc/$PPID/stat)";
    let folder = Folder::with_jobs(&manual("a", script, ""));
    let mut daemon = folder.daemon(&[]);
    for _ in 0..2 {
        ends(&folder, "trigger a --wait", 0);
        for pid in daemon.next("output", "a")["line"].as_str().unwrap().split(' ') {
            kill_by_id(pid);
        }
    }
}

#[test]
fn an_int_can_leave_running_jobs_to_the_next_daemon() {
    let folder = Folder::with_jobs(&manual("a", &gated(0), ""));
    let mut daemon = folder.daemon(&["--detach-on-int"]);
    ends(&folder, "trigger a", 0);
    daemon.next("output", "a");
    daemon.signal(Signal::INT);
    assert_eq!(daemon.wait(), Some(75));
    let mut daemon = folder.daemon(&[]);
    folder.write("open", "");
    assert_eq!(daemon.next("finished", "a")["outcome"], "success");
    assert_eq!(daemon.lines("a"), ["out"]);
}

#[test]
#[ignore = "takes a minute"]
fn a_hook_that_hangs_is_killed_at_its_time_limit_even_with_no_daemon() {
    let hook = "on_success = 'echo $$ > hook; sleep 999; true'";
    let folder = Folder::with_jobs(&manual("a", "true", hook));
    let daemon = folder.daemon(&[]);
    ends(&folder, "trigger a", 0);
    let hook = folder.await_file("hook");
    kill(daemon);
    std::thread::sleep(std::time::Duration::from_secs(30));
    assert!(is_alive(&hook));
    await_death(hook);
}

fn frame(kind: u8, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes()[..], &[kind], body].concat()
}

/// Byte for byte what a keeper of version 1 leaves. It must never be changed.
fn spool_of_version_1() -> Vec<u8> {
    let message = |json: &str| frame(0, json.as_bytes());
    let position_and_time = [0_u64.to_le_bytes(), 1_799_000_000_500_000_u64.to_le_bytes()].concat();
    [
        message(r#"{"hello":{"version":1,"is_findable":true}}"#),
        message(
            r#"{"started":{"id":1,"label":{"job":"a","run":9001,"attempt":1,"due":"2027-01-03T18:13:20Z","cause":"trigger","last_success_due":null,"success_codes":null,"log":"all"},"time":"2027-01-03T18:13:20.1Z","leader":{"pid":77,"start_ticks":{"start":5,"end":5}}}}"#,
        ),
        message(r#"{"printed":{"position":0}}"#),
        frame(2, &[&position_and_time[..], b"no space\n"].concat()),
        message(
            r#"{"ended":{"time":"2027-01-03T18:13:22Z","ending":{"exit_code":5,"signal":null,"duration":{"secs":1,"nanos":900000000},"cpu":{"secs":0,"nanos":1000000},"max_rss_kb":1234,"preemptions":0,"error":null,"tail":"bm8gc3BhY2UK"},"stopped_as":null,"is_output_open":false,"is_keeper_free":true}}"#,
        ),
        message(r#""up_to_date""#),
    ]
    .concat()
}

#[test]
fn a_spool_file_of_version_1_is_understood_and_counts_once_however_often_it_is_met() {
    let folder = Folder::with_jobs(&manual("a", "true", "on_failure = 'cat >> alert'"));
    folder.daemon(&[]).shut_down();
    let spool = state_folder(&folder).join("keepers/77-0.keeper");
    for _ in 0..2 {
        std::fs::write(&spool, spool_of_version_1()).unwrap();
        folder.daemon(&[]).shut_down();
        assert!(!spool.exists());
    }
    let [entry] = &entries(&folder, &[])[..] else { panic!("{:?}", entries(&folder, &[])) };
    assert_eq!([&entry["run"], &entry["exit_code"], &entry["max_rss_kb"]], [9001, 5, 1234]);
    let logs = ends(&folder, "logs a", 0);
    assert_eq!(logs.stdout + &logs.stderr, "no space\n");
    assert_eq!(folder.read("alert"), "no space\n");
}

#[test]
fn a_spool_file_that_cannot_be_read_is_reported_and_left_alone() {
    let folder = Folder::with_jobs(&manual("a", "true", ""));
    folder.daemon(&[]).shut_down();
    let newer = frame(0, br#"{"hello":{"version":999,"is_findable":true}}"#);
    let cut_short = spool_of_version_1()[..150].to_vec();
    for content in [newer, cut_short, vec![0xff; 40], Vec::new()] {
        let spool = state_folder(&folder).join("keepers/77-0.keeper");
        std::fs::write(&spool, content).unwrap();
        let mut daemon = folder.daemon(&[]);
        ends(&folder, "trigger a --wait", 0);
        daemon.shut_down();
        assert_has(&texts(&daemon.seen("note", None), "message").concat(), "77-0.keeper");
        assert!(spool.exists());
    }
}

#[test]
fn a_suspended_keeper_neither_loses_its_run_nor_holds_up_a_stop() {
    let folder = Folder::with_jobs(&manual("a", &gated(0), ""));
    let keeper = crash_under_a(&folder, &[]);
    let suspend = || Ran::of(&mut folder.shell(&format!("kill -STOP {keeper}"))).with_status(0);
    suspend();
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "trigger a", 75);
    suspend();
    ends(&folder, "cancel a", 0);
    assert_eq!(daemon.next("finished", "a")["outcome"], "cancelled");
}

#[test]
fn output_that_no_console_will_get_is_reported() {
    let script = format!("{}; seq 1000000", gated(0).replace("; exit 0", ""));
    let folder = Folder::with_jobs(&manual("a", &script, ""));
    let keeper = crash_under_a(&folder, &[]);
    folder.write("open", "");
    await_death(keeper);
    let mut daemon = folder.daemon(&[]);
    daemon.shut_down();
    let dropped = daemon.seen("dropped", None);
    let bytes = dropped.iter().find(|it| it["what"] == "bytes of output").unwrap();
    assert!(bytes["count"].as_u64() > Some(5_000_000), "{bytes}");
}
