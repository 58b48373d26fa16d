//! TOML job files.

use std::fmt::Write;
use std::num::NonZeroU32;
use std::time::Duration;

use taskpool::Workload;

use super::{jobs, load_error, now, parse, read, source, variables};
use crate::job::*;
use crate::jobfile::FileFormat::Toml;
use crate::jobfile::Source;
use crate::jobfile::collector::Purpose;
use crate::schedule::Zone;

fn job_with(keys: &str) -> String {
    format!("[jobs.a]\ncommand = 'true'\n{keys}")
}

#[test]
fn every_key_reaches_the_settings() {
    let loaded = read(include_str!("../../../tests/cli/files/every-key.toml"), Some(Toml)).unwrap();
    let (seconds, count) = (Duration::from_secs, |count| NonZeroU32::new(count).unwrap());
    let file = FileSettings {
        workers: Some(Workers::Exactly(count(2))),
        max_workers: Some(count(9)),
        pools: vec![PoolSpec { name: "db".into(), workers: count(3) }],
        retention: Retention {
            max_age: seconds(7 * 86_400),
            runs_per_job: 50,
            output_bytes: 2_000_000,
        },
        is_partial: false,
    };
    assert_eq!(loaded.jobs.file(), &file);
    let job = loaded.jobs.job(JobIndex(0));
    assert_eq!(job.command(), Command::Argv("echo\0a b"));
    let hook = |script| Some(Hook::new(Command::Script(script)));
    let expected = Settings {
        enabled: false,
        description: Some("All of them".into()),
        zone: Zone::named("Europe/Berlin").unwrap(),
        run_at_start: true,
        jitter: seconds(1),
        jitter_group: Some("night".into()),
        overlap: Overlap::Queue { max_queued: 4 },
        stopping: Stopping {
            timeout: Some(seconds(2)),
            signal: StopSignal::Int,
            kill_after: seconds(3),
        },
        retry: Retry {
            on: crate::job::RetryOn {
                outcomes: vec![crate::job::Outcome::Timeout].into(),
                exit_codes: vec![75],
            },
            retries: 5,
            delay: seconds(4),
            backoff: Backoff::new(3.0).unwrap(),
            max_delay: seconds(5),
        },
        success_codes: Some(vec![0, 24]),
        catch_up: CatchUp::Latest { window: Some(seconds(6)) },
        on_shutdown: OnShutdown::Stop,
        pool: PoolIndex(1),
        workload: Some(Workload::CpuBound),
        launch: Launch {
            dir: Dir::Path(std::env::current_dir().unwrap().join("work").into()),
            shell: Some(vec!["bash".into(), "-c".into()]),
            stdin: Some("input".into()),
            env: Env::default().with(vec![("VERSION".into(), "1.10".into())]),
            env_file: Some("/etc/app.env".into()),
            secrets: vec![("TOKEN".into(), "/run/token".into())],
            user: Some("root".into()),
            pass_env: vec!["API_URL".into()],
            nice: Some(-5),
            memory_limit: Some(512 << 20),
            cpu_limit: Some(500),
        },
        log: Log::Failures,
        alerts: Some(Box::new(Alerts {
            on_failure: hook("failed"),
            on_success: hook("succeeded"),
            on_recovery: hook("recovered"),
            webhook: Some("https://example.com/hook".into()),
            webhook_format: WebhookFormat::Slack,
            ping: Some("http://example.com/ping".into()),
            mail_to: vec!["ops@example.com".into()],
            mail_from: Some("cron@example.com".into()),
            mail_on: MailOn::Failure,
            alert_after: Some(count(7)),
            expect_success_every: Some(seconds(8)),
        })),
        scope: Scope::Host,
        nodes: vec!["db1".into(), "gpu".into()],
        params: [("CUSTOMER".into(), "all".into())].into(),
    };
    assert_eq!(job.settings(), &expected);
}

#[test]
fn each_kind_of_schedule_is_read() {
    for (keys, words) in [
        ("every = '5 minutes'", "every 5m"),
        ("every = '1s'\ninitial_delay = '2s'", "2s after start-up, then every 1s"),
        ("fixed_delay = '1s'", "at start-up, then 1s after each run"),
        ("initial_delay = '2s'", "once, 2s after start-up"),
        ("at = 2030-01-02T03:04:05+01:00", "once, at 2030-01-02 02:04:05 UTC"),
        ("at = 2030-01-02 09:00\ntimezone = 'Asia/Tokyo'", "once, at 2030-01-02 00:00:00 UTC"),
        ("manual = true", "only when triggered"),
        ("after = ['b', 'b']\n[jobs.b]\ncommand = 'x'\nmanual = true", "after b"),
    ] {
        assert_eq!(jobs(&job_with(keys), Toml)[0].schedule().describe(), words);
    }
}

#[test]
fn jobs_keep_the_order_of_the_file_and_override_defaults() {
    let text = "
        [jobs.z]
        command = 'date +%F'
        manual = true
        [jobs.a]
        command = 'true'
        manual = true
        timeout = 'none'
        on_failure = ''
        retry_delay = '2h'
        env.B = 'own'
        [defaults]
        timeout = '1m'
        on_failure = 'page'
        env = { A = 'shared', B = 'shared' }";
    let [z, a] = &jobs(text, Toml)[..] else { panic!("two jobs") };
    assert_eq!((z.name(), z.command()), ("z", Command::Script("date +%F")));
    assert_eq!(z.settings().stopping.timeout, Some(Duration::from_mins(1)));
    assert_eq!((a.settings().stopping.timeout, &a.settings().alerts), (None, &None));
    assert_eq!(a.settings().retry.max_delay, Duration::from_hours(2));
    assert_eq!(variables(a), [("A", "shared"), ("B", "own")].into());
}

#[test]
fn the_brief_report_quotes_no_value() {
    let text = job_with(
        "cron = 'hunter2 * * * *'\nwebhook = 'hunter2'\ntimezone = 'hunter2'\npool = 'hunter2'\ndir = hunter2",
    );
    let brief = load_error(&text, Some(Toml)).brief();
    assert_eq!(brief.matches("jobs:").count(), 5, "{brief}");
    assert!(!brief.contains("hunter2"), "{brief}");
    assert!(!load_error("PASSWORD hunter2\n* hunter2 * * * x", None).brief().contains("hunter2"));
}

#[test]
fn an_expired_schedule_is_a_warning_and_warnings_are_few() {
    let text = (0..500).fold(String::new(), |text, n| {
        text + &format!("[jobs.j{n}]\ncommand = 'x'\nat = 2020-01-01\n")
    });
    let warnings = parse(&text, &source(Some(Toml)), Purpose::Run, now()).unwrap().warnings();
    assert_eq!(warnings[0], "jobs:3:6: the schedule of `j0` has expired");
    assert_eq!(warnings[10..], ["and 490 more, which `taskpool check` shows"]);
}

#[test]
fn a_cluster_needs_shared_instants_and_timeouts() {
    let source = Source { cluster: true, ..source(Some(Toml)) };
    let verdict = |keys| {
        parse(&job_with(keys), &source, Purpose::Run, now()).err().map(|error| error.brief())
    };
    assert!(verdict("every = '1s'").unwrap().contains("needs a `timeout`"));
    assert!(
        verdict("every = '1s'\ntimeout = '1s'\nrun_at_start = true")
            .unwrap()
            .contains("no instant")
    );
    assert!(verdict("initial_delay = '1s'\ntimeout = '1s'").unwrap().contains("no instant"));
    assert_eq!(verdict("every = '1s'\ntimeout = '1s'"), None);
    assert_eq!(verdict("every = '1s'\noverlap = 'allow'"), None);
    assert_eq!(verdict("initial_delay = '1s'\nscope = 'host'"), None);
}

#[test]
fn a_long_cycle_is_found_without_recursion() {
    const LENGTH: usize = 20_000;
    let mut text = String::new();
    for n in 0..LENGTH {
        writeln!(text, "[jobs.j{n}]\ncommand = 'x'\nafter = 'j{}'", (n + 1) % LENGTH).unwrap();
    }
    assert_eq!(load_error(&text, Some(Toml)).brief(), "jobs:60000:9: `after` forms a cycle");
}

#[test]
fn nesting_is_limited() {
    for text in [format!("a = {}", "[".repeat(100_000)), format!("a{} = 1", ".a".repeat(100_000))] {
        assert!(load_error(&text, Some(Toml)).brief().contains("nested deeper"));
    }
}

#[test]
fn long_defaults_cannot_be_multiplied_without_limit() {
    let mut text = format!("[defaults]\nstdin = '{}'\n", "x".repeat(1 << 20));
    for n in 0..300 {
        writeln!(text, "[jobs.j{n}]\ncommand = 'x'\nmanual = true").unwrap();
    }
    assert!(load_error(&text, Some(Toml)).brief().ends_with("more than the limit of 256 MiB"));
}

fn notes(text: &str) -> String {
    read(text, Some(Toml)).unwrap_or_else(|error| panic!("{error}")).notes.brief()
}

#[test]
fn a_shell_that_hides_a_failure_is_noted() {
    let hidden = |script: &str, keys: &str| {
        let notes = notes(&format!("[jobs.a]\nmanual = true\ncommand = {script:?}\n{keys}"));
        (notes.contains("before `|`"), notes.contains("before the last line"))
    };
    assert_eq!(hidden("pg_dump app | gzip > a.gz", ""), (true, false));
    assert_eq!(hidden("set -e\npg_dump app |\n gzip", "shell = 'bash'"), (true, false));
    assert_eq!(hidden("cd /srv\nrm -r cache\n", ""), (false, true));
    let strict = "shell = ['bash', '-euo', 'pipefail', '-c']";
    for (script, keys) in [
        ("a | b\nc", strict),
        ("set -eo pipefail\na | b\nc", "shell = 'bash'"),
        ("a || b 'x|y' # c | d", ""),
        ("echo hi | mail joe", ""),
        ("a \\\n  --all &&\n  b\n", ""),
        ("if [ -e x ]\nthen\n  a\nfi\n", ""),
        ("psql <<END\nselect 1 | 2;\nselect 2;\nEND", ""),
        ("x = 1 | 2\nprint(x)", "shell = 'python3'"),
    ] {
        assert_eq!(hidden(script, keys), (false, false), "{script}");
    }
}

#[test]
fn a_zone_that_cannot_move_a_period_is_noted() {
    let is_noted = |keys| notes(&job_with(keys)).contains("`timezone` does not move");
    assert!(is_noted("every = '15m'\ntimezone = 'Asia/Tokyo'"));
    assert!(is_noted("every = '6h'\n[defaults]\ntimezone = 'Asia/Tokyo'"));
    assert!(!is_noted("every = '10s'\n[defaults]\ntimezone = 'Asia/Tokyo'"));
    assert!(!is_noted("every = '2d'\ntimezone = 'Asia/Tokyo'"));
}

#[test]
fn a_variable_in_a_value_of_env_is_noted() {
    for keys in ["env.PATH = '/opt:$PATH'", "[defaults.env]\nPATH = '${PATH}:/opt'"] {
        let notes = notes(&job_with(&format!("manual = true\n{keys}")));
        assert!(notes.contains("nothing is expanded in the value of `PATH`"), "{notes}");
    }
}

#[test]
fn overlapping_runs_that_use_the_watermark_are_noted() {
    let is_noted = |overlap, variable| {
        let job =
            format!("[jobs.a]\nevery = '1m'\noverlap = '{overlap}'\ncommand = 'echo ${variable}'");
        notes(&job).contains("get the same watermark")
    };
    assert!(is_noted("allow", "TASKPOOL_LAST_SUCCESS_DUE"));
    assert!(!is_noted("allow", "TASKPOOL_DUE") && !is_noted("queue", "TASKPOOL_LAST_SUCCESS_DUE"));
}
