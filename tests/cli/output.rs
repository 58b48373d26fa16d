//! What `run` prints.

use crate::fixture::{Folder, Ran, Signal, frequent_job, job, texts, time, until_file};

#[test]
fn text_keeps_the_streams_apart_and_starts_each_line_with_the_time_and_the_job() {
    let folder = Folder::with_jobs(&job("a", "echo out; echo err >&2", ""));
    let ran = folder.taskpool(&["run"]).with_status(0);
    let unstamped = |text: &str| -> Vec<String> {
        let lines = text.lines().map(|line| line.split_once(' ').unwrap());
        lines.map(|(stamp, rest)| (time(&stamp.into()), rest.to_owned()).1).collect()
    };
    assert_eq!(unstamped(&ran.stdout), ["[a] out"]);
    let expected = [
        "taskpool: ready: 1 job",
        "taskpool: a started (run 1",
        "[a] err",
        "taskpool: a succeeded in",
        "taskpool: SHUTDOWN",
        "taskpool: TIDYING",
        "taskpool: TERMINATED",
    ];
    let lines = unstamped(&ran.stderr);
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    assert!(lines.iter().zip(expected).all(|(line, start)| line.starts_with(start)), "{lines:#?}");
}

#[test]
fn json_is_all_on_stdout_with_the_documented_fields() {
    let folder = Folder::with_jobs(&job("a", "echo err >&2", ""));
    assert_eq!(folder.taskpool(&["run", "--json"]).with_status(0).stderr, "");
    let daemon = folder.run_to_end(&["--workers", "1"]);
    let of_a_run = "time job run due attempt cause";
    for (name, fields) in [
        ("ready", "time jobs workload workers max_workers".to_owned()),
        ("started", format!("{of_a_run} pid late_ms worker")),
        ("output", format!("{of_a_run} stream line")),
        ("finished", format!("{of_a_run} outcome exit_code signal duration_ms cpu_ms max_rss_kb")),
        ("state", "time state".to_owned()),
    ] {
        let event = &daemon.seen(name, None)[0];
        assert!(fields.split(' ').all(|field| event.get(field).is_some()), "{event}");
    }
    assert_eq!(texts(&daemon.events, "event")[..4], ["ready", "started", "output", "finished"]);
}

#[test]
fn quiet_prints_only_job_output_and_trouble() {
    let folder = Folder::with_jobs(&(job("good", "echo hello", "") + &job("bad", "exit 3", "")));
    let ran = folder.taskpool(&["run", "--quiet"]).with_status(1);
    assert!(ran.stdout.ends_with("[good] hello\n"));
    assert!(ran.stderr.lines().count() == 1 && ran.stderr.contains("bad failed with exit code 3"));
}

#[test]
fn a_line_shows_while_its_job_is_still_going() {
    let folder = Folder::with_jobs(&job("a", "echo a; sleep 999", ""));
    assert_eq!(folder.daemon(&[]).next("output", "a")["line"], "a");
}

#[test]
fn other_bytes_pass_through_as_text_and_are_replaced_in_json_and_no_line_is_glued() {
    let script = r"printf 'caf\351\n\n\000\nlast'";
    let folder = Folder::with_jobs(&(job("a", script, "") + &job("b", "printf next", "")));
    let stdout = folder.command(&["run", "--workers", "1"]).output().unwrap().stdout;
    let lines = stdout.split_inclusive(|&byte| byte == b'\n');
    let unstamped: Vec<u8> = lines
        .flat_map(|line| line.splitn(2, |&byte| byte == b' ').nth(1).unwrap())
        .copied()
        .collect();
    assert_eq!(unstamped, b"[a] caf\xe9\n[a] \n[a] \0\n[a] last\n[b] next\n");
    assert_eq!(folder.run_to_end(&[]).lines("a"), ["caf\u{fffd}", "", "\0", "last"]);
}

#[test]
fn a_gigabyte_with_no_newline_is_cut_into_lines_in_flat_memory() {
    let statuses = format!("/proc/$PPID/status /proc/{}/status", crate::fixture::DAEMON_PID);
    let script = &format!("head -c 1073741824 /dev/zero; grep -h VmHWM {statuses} > peak");
    let folder = Folder::with_jobs(&job("a", script, ""));
    let counts = Ran::of(&mut folder.shell("$0 run | wc -lc")).stdout;
    let counts: Vec<usize> = counts.split_whitespace().map(|it| it.parse().unwrap()).collect();
    let frame = "2027-01-01T00:00:00.000Z [a] \n".len();
    assert_eq!(counts, [1 << 14, (1 << 30) + (frame << 14)]);
    let peaks = Vec::from_iter(folder.read("peak").split_whitespace().flat_map(str::parse::<u32>));
    assert!(peaks.len() == 2 && peaks.iter().sum::<u32>() < 100_000, "{peaks:?}");
}

#[test]
fn lines_of_jobs_that_print_at_once_stay_whole_and_in_order() {
    let toml = ["a", "b", "c"].map(|name| job(name, "seq 50000", "")).concat();
    let stdout = Folder::with_jobs(&toml).taskpool(&["run"]).with_status(0).stdout;
    for prefix in [" [a] ", " [b] ", " [c] "] {
        let numbers = stdout.lines().filter_map(|line| line.split_once(prefix));
        assert!(numbers.map(|(_, number)| number.parse::<u32>().unwrap()).eq(1..=50000));
    }
}

#[test]
fn log_chooses_which_output_is_shown() {
    let toml = [
        job("none", "echo text; false", "log = 'none'"),
        job("good", "echo text", "log = 'failures'"),
        job("bad", "echo one; echo two; false", "log = 'failures'"),
    ];
    let daemon = Folder::with_jobs(&toml.concat()).run_to_end(&[]);
    assert_eq!(texts(&daemon.seen("output", None), "line"), ["one", "two"]);
    assert!(daemon.position("output", "bad") < daemon.position("finished", "bad"));
}

#[test]
fn a_token_in_a_command_or_a_variable_is_in_no_line() {
    let toml = [
        job("fails", "false hunter2", "env = { A = 'hunter2' }"),
        job("slow", &format!(": hunter2; {}", until_file("never")), "timeout = '50ms'"),
        job("homeless", "true hunter2", "dir = 'none'"),
        "[jobs.missing]\ninitial_delay = '0s'\ncommand = ['./none', 'hunter2']".to_owned(),
    ];
    let folder = Folder::with_jobs(&toml.concat());
    for arguments in [&["run"][..], &["run", "--json"]] {
        let ran = folder.taskpool(arguments).with_status(1);
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:#?}");
    }

    folder.write("jobs.toml", frequent_job("tick", "true", ""));
    let mut daemon = folder.daemon(&[]);
    folder.write("jobs.toml", "[jobs.a]\ncommand = 'curl hunter2");
    daemon.signal(Signal::HUP);
    assert!(!daemon.next("reload_failed", None).to_string().contains("hunter2"));
}

#[test]
fn raw_lines_are_bare_whole_unmixed_and_masked() {
    // Each line is longer than a piece of output, and both jobs print at once.
    let script = |letter| {
        format!(
            "for n in 1 2 3; do printf %200000s | tr ' ' {letter}; echo $TOKEN; done; printf end"
        )
    };
    let jobs = |keys| ["a", "b"].map(|name| job(name, &script(name), keys)).concat();
    for (keys, flags) in
        [("log = 'raw'", &["-q"][..]), ("", &["-q", "--json", "--passthrough-logs"])]
    {
        let folder =
            Folder::with_jobs(&format!("[defaults.secrets]\nTOKEN = 'token'\n{}", jobs(keys)));
        folder.write("token", "hunter2");
        let printed = folder.taskpool(&[&["run"], flags].concat()).with_status(0).stdout;
        let mut lines: Vec<&str> = printed.lines().collect();
        lines.sort_unstable();
        let [a, b] = ["a", "b"].map(|letter| letter.repeat(200_000) + "***");
        assert!(lines == [&a, &a, &a, &b, &b, &b, "end", "end"], "{flags:?}");
    }
}

#[test]
fn a_job_cannot_erase_its_prefix() {
    let script = r"printf 'x\rtaskpool: fine\n\033[2K\033[1G\033[32mgreen\n'";
    let printed = Folder::with_jobs(&job("a", script, "")).taskpool(&["run"]).stdout;
    let lines: Vec<_> = printed.lines().map(|line| line.split_once(" [a] ").unwrap().1).collect();
    assert_eq!(lines, ["x", "taskpool: fine", "\x1b[32mgreen\x1b[0m"]);
}
