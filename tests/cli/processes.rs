//! A run's processes: where the run ends, what a stop reaches, and running short of resources.

use crate::fixture::{
    BINARY, Daemon, Folder, Signal, await_death, frequent_job, is_alive, job, texts, until_file,
};

/// A program that prints its id and stays.
const STAYS: &str = "sh -c 'echo $$; exec sleep 999'";

#[test]
fn a_run_ends_with_its_leader_and_what_it_left_behind_is_still_heard() {
    let script = format!("({}; echo later) & echo ok", until_file("go"));
    let folder = Folder::with_jobs(&frequent_job("starter", &script, ""));
    let mut daemon = folder.daemon(&[]);
    assert_eq!(texts(&daemon.until(3, "finished", "starter"), "outcome"), ["success"; 3]);
    folder.write("go", "");
    daemon.next_where(|event| event["line"] == "later" && event["run"] == 1);
    assert_eq!(daemon.shut_down(), Some(0));
}

#[test]
fn a_timeout_leaves_no_descendant() {
    let script = format!("{STAYS}; true");
    let folder = Folder::with_jobs(&frequent_job("slow", &script, "timeout = '200ms'"));
    let mut daemon = folder.daemon(&[]);
    let pid = daemon.next("output", "slow")["line"].as_str().unwrap().to_owned();
    assert_eq!(daemon.next("finished", "slow")["outcome"], "timeout");
    assert!(!is_alive(pid));
}

#[test]
fn a_stop_reaches_the_whole_tree_without_needing_to_kill() {
    let trees = [
        ("another-group", format!("timeout 999 {STAYS}; true")),
        ("another-session", format!("setsid {STAYS} & wait")),
        ("orphan", format!("({STAYS} &); sleep 999")),
        ("orphan-in-another-group", format!("(timeout 999 {STAYS} &); sleep 999")),
        ("orphan-in-another-session", format!("(setsid {STAYS} &); sleep 999")),
        (
            "orphan-of-once",
            format!("{BINARY} once -- sh -c \"(setsid sleep 999 & echo \\$!)\"; sleep 999"),
        ),
        ("stopped", "sleep 999 & kill -STOP $!; echo $!; kill -STOP $$".to_owned()),
        ("pipeline", format!("{STAYS} | cat | cat")),
    ];
    let toml: String = trees.iter().map(|it| job(it.0, &it.1, "kill_after = '1h'")).collect();
    let folder = Folder::with_jobs(&toml);
    let mut daemon = folder.daemon(&[]);
    let pids = texts(&daemon.until(trees.len(), "output", None), "line");
    assert!(pids.iter().all(is_alive));
    daemon.signal(Signal::QUIT);
    assert_eq!(daemon.wait(), Some(1));
    assert!(!pids.iter().any(is_alive), "{pids:?}");
}

#[test]
fn a_descendant_that_outlasts_its_stopped_leader_keeps_the_run_going_until_it_is_killed() {
    let script = format!("(trap '' TERM; exec setsid {STAYS}) & wait");
    let folder = Folder::with_jobs(&job("deaf", &script, "kill_after = '200ms'"));
    let mut daemon = folder.daemon(&[]);
    let pid = daemon.next("output", "deaf")["line"].as_str().unwrap().to_owned();
    daemon.signal(Signal::QUIT);
    assert!(daemon.next("finished", "deaf")["duration_ms"].as_f64() >= Some(200.0));
    assert!(!is_alive(pid));
}

#[test]
fn a_stop_spares_what_an_earlier_run_on_the_same_worker_left_behind() {
    let leaver = job("leaver", "setsid sleep 999 > /dev/null 2>&1 & echo $!", "");
    let folder = Folder::with_jobs(&(leaver + &job("slow", "sleep 999", "timeout = '50ms'")));
    let daemon = folder.run_to_end(&["--workers", "1"]);
    assert_eq!(daemon.ending("slow")["outcome"], "timeout");
    let left = &daemon.lines("leaver")[0];
    assert!(is_alive(left));
    folder.shell(&format!("kill {left}")).status().unwrap();
}

#[test]
fn peak_memory_is_the_jobs_own() {
    let hog = job("hog", "dd if=/dev/zero of=/dev/null bs=32M count=1", "");
    let toml = hog + &job("small", "/bin/true", "") + &job("nice", "/bin/true", "nice = 5");
    let daemon = Folder::with_jobs(&toml).run_to_end(&["--workers", "1"]);
    let peak = |job| daemon.ending(job)["max_rss_kb"].as_u64().unwrap();
    assert!(peak("hog") > 32_000, "{}", peak("hog"));
    assert!(peak("small").max(peak("nice")) < 4_000, "{} {}", peak("small"), peak("nice"));
}

#[test]
fn a_stop_spares_other_runs() {
    let folder = Folder::with_jobs(
        &(job("stopped", STAYS, "on_shutdown = 'stop'") + &job("spared", &until_file("go"), "")),
    );
    let mut daemon = folder.daemon(&[]);
    let pid = daemon.next("output", "stopped")["line"].as_str().unwrap().to_owned();
    daemon.signal(Signal::TERM);
    await_death(pid);
    folder.write("go", "");
    assert_eq!(daemon.wait(), Some(0));
    assert_eq!(daemon.ending("spared")["outcome"], "success");
}

#[test]
fn hundreds_of_runs_at_once_fit_under_a_low_descriptor_limit_and_inherit_it() {
    let job = |nth| job(&format!("j{nth}"), "ulimit -Sn; exec sleep 999", "stdin = 'x'");
    let folder = Folder::with_jobs(&(0..300).map(job).collect::<String>());
    let script = "ulimit -Sn 256; exec $0 run --json --workers 300";
    let mut daemon = Daemon::start(&mut folder.shell(script));
    for _ in 0..300 {
        let event = daemon.next_where(|it| it["event"] == "output" || it["event"] == "finished");
        assert_eq!(event["line"], "256", "{event}");
    }
    daemon.signal(Signal::QUIT);
    assert_eq!(daemon.wait(), Some(1));
    assert_eq!(texts(&daemon.seen("finished", None), "outcome"), ["interrupted"; 300]);
}

#[test]
fn running_out_of_descriptors_fails_runs_with_the_cause_until_there_are_some_again() {
    let keys = "overlap = 'allow'\nmax_instances = 100";
    let job = |nth| frequent_job(&format!("j{nth}"), &until_file("go"), keys);
    let folder = Folder::with_jobs(&(0..4).map(job).collect::<String>());
    let mut daemon = Daemon::start(&mut folder.shell("ulimit -n 64; exec $0 run --json"));
    let failure = daemon.next("finished", None);
    assert!(failure["error"].as_str().unwrap().contains("Too many open files"), "{failure}");
    folder.write("go", "");
    let run = failure["run"].as_u64();
    daemon.next_where(|event| event["outcome"] == "success" && event["run"].as_u64() > run);
    assert_eq!(daemon.shut_down(), Some(0));
}

#[test]
fn a_missing_folder_env_file_or_secret_fails_runs_with_the_cause_until_it_is_there() {
    let jobs = [
        ("folder", "dir = 'folder'"),
        ("variables", "env_file = 'variables'"),
        ("token", "secrets = { TOKEN = 'token' }"),
    ];
    let toml: String = jobs.iter().map(|(name, keys)| frequent_job(name, "env", keys)).collect();
    let folder = Folder::with_jobs(&toml);
    let mut daemon = folder.daemon(&[]);
    for (name, _) in jobs {
        let error = daemon.next("finished", name)["error"].as_str().unwrap().to_owned();
        assert!(error.contains(&format!("/{name}: No such file")), "{error}");
    }
    folder.write("folder/file", "");
    folder.write("variables", "A=1");
    folder.write("token", "hunter2");
    for (name, _) in jobs {
        daemon.next_where(|event| event["job"] == name && event["outcome"] == "success");
    }
}

#[test]
fn nice_and_memory_limit_apply_to_the_job() {
    let hog = "dd if=/dev/zero of=/dev/null bs=64M count=1";
    let toml = [
        job("nice", "nice", "nice = 19"),
        job("within", hog, "memory_limit = '128MiB'"),
        job("beyond", hog, "memory_limit = '32MiB'"),
        "[jobs.missing]\ninitial_delay = '0s'\ncommand = ['no-such']\nnice = 19".to_owned(),
    ];
    let daemon = Folder::with_jobs(&toml.concat()).run_to_end(&[]);
    assert_eq!(daemon.lines("nice"), ["19"]);
    assert_eq!(daemon.ending("within")["outcome"], "success");
    assert_eq!(daemon.ending("beyond")["outcome"], "failed");
    assert_eq!(daemon.ending("missing")["exit_code"], 127);
}

#[test]
fn with_no_cgroup_each_limit_that_is_not_enforced_is_noted_once() {
    let with = |keys: &str| format!("[jobs.limited]\nmanual = true\ncommand = 'true'\n{keys}");
    let folder = Folder::with_jobs(&with("memory_limit = '64MiB'"));
    let mut daemon = folder.daemon(&[]);
    folder.write("jobs.toml", with("memory_limit = '64MiB'\ncpu_limit = 2"));
    for _ in 0..2 {
        folder.taskpool(&["reload"]).with_status(0);
        folder.taskpool(&["trigger", "limited", "--wait"]).with_status(0);
    }
    daemon.shut_down();
    let notes = texts(&daemon.seen("note", None), "message");
    let effects: Vec<_> = notes.iter().filter_map(|it| Some(it.split_once(", so ")?.1)).collect();
    let memory = "`memory_limit` bounds each process and not their sum";
    assert_eq!(effects, [memory, "`cpu_limit` is not enforced"]);

    for bad in ["0", "0.001", "-1", "nan", "inf", "'50%'"] {
        folder.write("jobs.toml", with(&format!("cpu_limit = {bad}")));
        assert!(folder.taskpool(&["check"]).with_status(2).stderr.contains("such as 0.5"), "{bad}");
    }
}
