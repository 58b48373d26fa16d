//! What a job is given, and what it is not.

use crate::fixture::{BINARY, Daemon, Folder, Ran, frequent_job, job, texts, time};

fn run_with(folder: &Folder, script: &str) -> Daemon {
    let mut daemon = Daemon::start(&mut folder.shell(script));
    daemon.wait();
    daemon
}

/// The job as it is started directly, and through the step that applies `nice`.
fn both_ways(script: &str) -> Folder {
    Folder::with_jobs(&(job("direct", script, "") + &job("prepared", script, "nice = 19")))
}

#[test]
fn a_job_sees_our_variables_but_not_those_that_are_addressed_to_us() {
    let script = "X=1 NOTIFY_SOCKET=$PWD/none TASKPOOL_TOKEN=0123456789abcdef0123 \
                  TASKPOOL_LAST_SUCCESS_DUE=stale exec $0 run --json";
    let daemon = run_with(&both_ways("env"), script);
    for job in ["direct", "prepared"] {
        let lines = daemon.lines(job);
        assert!(lines.contains(&"X=1".to_owned()));
        let names = lines.iter().map(|line| line.split_once('=').unwrap().0);
        let mut ours: Vec<_> =
            names.filter(|it| it.contains("TASKPOOL") || it.contains("NOTIFY")).collect();
        ours.sort_unstable();
        assert_eq!(
            ours,
            [
                "TASKPOOL_ATTEMPT",
                "TASKPOOL_DUE",
                "TASKPOOL_DUE_DATE",
                "TASKPOOL_JOB",
                "TASKPOOL_NAMESPACE",
                "TASKPOOL_RUN_ID"
            ]
        );
    }
}

#[test]
fn a_job_inherits_no_blocked_or_ignored_signal() {
    let folder = both_ways("grep -e SigBlk -e SigIgn /proc/self/status");
    let flags = ["--ignore-signal", "--block-signal", BINARY, "run", "--json"];
    let mut daemon = Daemon::start(folder.program("env").args(flags));
    assert_eq!(daemon.wait(), Some(0));
    for job in ["direct", "prepared"] {
        assert_eq!(daemon.lines(job), ["SigBlk:\t0000000000000000", "SigIgn:\t0000000000000000"]);
    }
}

#[test]
fn a_job_inherits_no_descriptor_however_high_the_limit() {
    let script = "ulimit -Sn $(ulimit -Hn); exec $0 run --json 7<jobs.toml";
    let daemon = run_with(&both_ways("ls /proc/self/fd"), script);
    for job in ["direct", "prepared"] {
        // The last is the one that `ls` reads the folder with.
        assert_eq!(daemon.lines(job), ["0", "1", "2", "3"]);
    }
}

#[test]
fn a_job_inherits_neither_our_timer_slack_nor_our_session() {
    let script = "cat /proc/self/timerslack_ns; [ $(cut -d' ' -f6 /proc/$$/stat) = $$ ]";
    let toml: String = (0..4).map(|nth| job(&format!("j{nth}"), script, "")).collect();
    let folder = Folder::with_jobs(&toml);
    let usual = Ran::of(&mut folder.shell("cat /proc/self/timerslack_ns")).stdout;
    let mut daemon = folder.daemon(&[]);
    assert_eq!(daemon.wait(), Some(0));
    assert_eq!(texts(&daemon.seen("output", None), "line"), [usual.trim(); 4]);
}

#[test]
fn the_variables_of_a_run_give_a_window_with_no_gaps() {
    let script = "echo $TASKPOOL_JOB $TASKPOOL_RUN_ID $TASKPOOL_ATTEMPT $TASKPOOL_DUE \
                  ${TASKPOOL_LAST_SUCCESS_DUE-unset}; [ $TASKPOOL_RUN_ID != 2 ]";
    let folder =
        Folder::with_jobs(&frequent_job("etl", script, "retries = 1\nretry_delay = '1ms'"));
    let outputs = folder.daemon(&[]).until(5, "output", "etl");
    for (output, last_success) in outputs.iter().zip([None, Some(0), Some(0), Some(0), Some(3)]) {
        let words: Vec<&str> = output["line"].as_str().unwrap().split(' ').collect();
        let (run, attempt) = (output["run"].to_string(), output["attempt"].to_string());
        assert_eq!(words[..3], ["etl", &run, &attempt]);
        assert_eq!(time(&words[3].into()), time(&output["due"]));
        match last_success {
            None => assert_eq!(words[4], "unset"),
            Some(nth) => assert_eq!(time(&words[4].into()), time(&outputs[nth]["due"])),
        }
    }
}

#[test]
fn a_job_reads_its_stdin_key_and_never_ours() {
    let large = format!("stdin = '{}'", "x".repeat(200_000));
    let toml = [
        job("given", "cat", r#"stdin = "a\nb""#),
        job("none", "wc -c", ""),
        job("large", "wc -c", &large),
        job("unread", "true", &large),
    ];
    let daemon = run_with(&Folder::with_jobs(&toml.concat()), "exec $0 run --json <jobs.toml");
    assert_eq!(daemon.lines("given"), ["a", "b"]);
    assert_eq!([daemon.lines("none"), daemon.lines("large")], [["0"], ["200000"]]);
    assert_eq!(daemon.ending("unread")["outcome"], "success");
}

#[test]
fn relative_paths_start_from_the_job_files_folder() {
    let folder = Folder::new();
    folder.write(
        "etc/jobs.toml",
        job("here", "cat name", "") + &job("below", "cat name", "dir = 'sub'"),
    );
    folder.write("etc/name", "etc");
    folder.write("etc/sub/name", "sub");
    let daemon = folder.run_to_end(&["etc/jobs.toml"]);
    assert_eq!([daemon.lines("here"), daemon.lines("below")], [["etc"], ["sub"]]);
}

#[test]
fn an_env_file_reads_the_same_whichever_editor_saved_it() {
    let text =
        "A=two words\n# it's a comment\nexport DB_HOST='pa$word'\nB=\"$DB_HOST\"\nC=file\nD=é ";
    let saved = [
        ("clean", format!("{text}\n")),
        ("no-last-newline", text.to_owned()),
        ("windows", format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))),
        ("returns", text.replace('\n', "\r")),
    ];
    let folder = Folder::new();
    let mut toml = String::new();
    for (name, text) in &saved {
        folder.write(name, text);
        let keys = format!("env_file = '{name}'\nenv = {{ C = 'key' }}");
        toml += &job(name, r#"echo "$A|$B|$C|$D|""#, &keys);
    }
    folder.write("jobs.toml", toml);
    let daemon = folder.run_to_end(&[]);
    for (name, _) in saved {
        assert_eq!(daemon.lines(name), ["two words|pa$word|key|é|"], "{name}");
    }
}

#[test]
fn a_file_that_could_be_misread_fails_the_run_with_the_cause_but_not_the_text() {
    let utf16: Vec<u8> = "A=hunter".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = Folder::new();
    folder.write("dollar", "A=1\nPASSWORD=hunter$two\n");
    folder.write("ours", "A=$TASKPOOL_GRACE\n");
    folder.write("utf16", utf16);
    folder.write("latin1", b"A=hunter\xe9");
    folder.write("huge", vec![b'#'; 2 << 20]);
    let cases = [
        ("dollar", "line 2"),
        ("ours", "no variable that is set"),
        ("utf16", "save it as UTF-8"),
        ("latin1", "save it as UTF-8"),
        ("huge", "1 MiB"),
        ("fifo", "pipe"),
    ];
    let toml = cases.map(|(name, _)| job(name, "true", &format!("env_file = '{name}'")));
    folder.write("jobs.toml", toml.concat());
    let daemon = run_with(&folder, "mkfifo fifo; TASKPOOL_GRACE=1s exec $0 run --json");
    for (name, cause) in cases {
        let error = daemon.ending(name)["error"].to_string();
        assert!(error.contains(cause) && !error.contains("hunter"), "{error}");
    }
}

#[test]
fn a_secret_is_read_at_each_run_and_masked_in_output() {
    let script = r#"echo "${#TOKEN} <$TOKEN>"; printf %s "$TOKEN" >&2"#;
    let folder = Folder::with_jobs(&frequent_job("a", script, "secrets = { TOKEN = 'token' }"));
    folder.write("token", "hunter2\n");
    let mut daemon = folder.daemon(&[]);
    daemon.next_where(|event| event["line"] == "7 <***>");
    for (saved, length) in [("\u{feff}hunter22\r\n", 8), ("hunter222", 9), ("hunter$ \"2\n\n", 10)]
    {
        std::fs::rename(folder.write("new", saved), folder.path("token")).unwrap();
        daemon.next_where(|event| event["line"] == format!("{length} <***>"));
    }
    assert!(daemon.lines("a").iter().all(|line| line.ends_with("<***>") || line == "***"));
}
