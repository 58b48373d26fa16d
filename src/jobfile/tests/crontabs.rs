//! Crontabs, in each dialect.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{jobs, load_error, read, variables};
use crate::job::{Command, Dir, Job, MailOn, Overlap};
use crate::jobfile::FileFormat::{self, Crontab, Supercronic, SystemCrontab};
use crate::schedule::Schedule;

#[test]
fn variables_apply_to_the_lines_below_them() {
    let jobs = jobs("V=a\n* * * * * one\nV = ' b '\nEMPTY=\n* * * * * two", Crontab);
    assert_eq!(variables(&jobs[0]), [("V", "a")].into());
    assert_eq!(variables(&jobs[1]), [("V", " b "), ("EMPTY", "")].into());
}

#[test]
fn special_variables_become_settings() {
    let text = "SHELL=/bin/bash\nCRON_TZ=asia/tokyo\nMAILTO=a@x.org, b\nRANDOM_DELAY=5\n@daily one\nMAILTO=\"\"\n@daily two";
    let jobs = jobs(text, Crontab);
    let settings = jobs[0].settings();
    assert_eq!(settings.launch.shell.as_deref().unwrap(), ["/bin/bash", "-c"]);
    assert_eq!((settings.zone.name(), settings.jitter), ("Asia/Tokyo", Duration::from_mins(5)));
    assert_eq!(settings.alerts.as_ref().unwrap().mail_to, ["a@x.org", "b"]);
    assert_eq!(
        (&settings.launch.dir, settings.overlap),
        (&Dir::Home, Overlap::Allow { max_instances: 16 })
    );
    assert_eq!(jobs[1].settings().alerts, None);
}

#[test]
fn a_percent_sign_starts_the_input_unless_it_is_escaped() {
    let job = &jobs(r"0 22 * * * mail -s 5\% \\ \! joe%Joe,%%100\% \n", Crontab)[0];
    assert_eq!(job.command(), Command::Script(r"mail -s 5% \ \! joe"));
    assert_eq!(job.settings().launch.stdin.as_deref(), Some("Joe,\n\n100% \\n\n"));
}

#[test]
fn a_system_crontab_has_a_user_column() {
    let job = &jobs("17 *\t* * *\troot\tcd / && run-parts /etc/cron.hourly", SystemCrontab)[0];
    assert_eq!(job.settings().launch.user.as_deref(), Some("root"));
    assert_eq!(job.command(), Command::Script("cd / && run-parts /etc/cron.hourly"));
    assert!(
        load_error("@daily no-such-user true", Some(SystemCrontab))
            .brief()
            .ends_with("1:8: unknown user")
    );
}

#[test]
fn supercronic_has_years_seconds_and_variables_for_the_whole_file() {
    let jobs =
        jobs("0 3 * * * 2040 date +%F\n*/5 * * * * * * 7z a\n@every 1h 30m x\nV=late", Supercronic);
    let words: Vec<String> = jobs.iter().map(|job| job.schedule().describe()).collect();
    assert_eq!(words, ["at 03:00, every day, in 2040", "every 5 seconds", "every 1h 30m"]);
    assert_eq!(
        (jobs[0].command(), jobs[1].command()),
        (Command::Script("date +%F"), Command::Script("7z a"))
    );
    assert_eq!(variables(&jobs[0]), [("V", "late")].into());
    assert_eq!(
        (&jobs[0].settings().launch.dir, jobs[0].settings().overlap),
        (&Dir::Inherited, Overlap::Skip)
    );
}

#[test]
fn a_line_that_dialects_read_differently_needs_a_format() {
    for (line, flag) in [
        ("* * * * * date +%F", "--format supercronic"),
        ("* * * * * * date", "--format supercronic"),
        ("0 0 9 * * mon-fri date", "--format supercronic"),
        ("* * * * * root date", "--format system-crontab"),
        ("@daily no-such-user if true; then date; fi", "--format system-crontab"),
    ] {
        assert!(load_error(line, None).to_string().contains(flag), "{line}");
        assert!(read(line, Some(Crontab)).is_ok(), "{line}");
    }
    for line in [
        r"* * * * * date +\%F",
        "* * * * * mail -s hi joe",
        "* * * * * sync && date",
        "* * * * * 7z a b",
    ] {
        assert!(read(line, None).is_ok(), "{line}");
    }
}

#[test]
fn a_name_shows_the_program_and_nothing_else() {
    for (command, stem) in [
        ("/usr/local/bin/backup.sh --token hunter2", "backup"),
        ("TOKEN='a hunter2' KEY=$(cat hunter2) sync>/dev/null", "sync"),
        ("cd /srv/hunter2 && ./manage purge", "manage"),
        ("if [ -x /hunter2 ]; then \"$HOME/bin/sauvegarde_é\"; fi", "sauvegarde_é"),
        ("test -e hunter2 2>&1 || { rotate; }", "rotate"),
        ("> hunter2", "job"),
    ] {
        let job = &jobs(&format!("@daily {command}"), Crontab)[0];
        assert_eq!(job.name().rsplit_once('-').unwrap().0, stem, "{command}");
    }
}

#[test]
fn names_are_unique_and_survive_moving_adding_and_aligning_lines() {
    let names =
        |text| jobs(text, Crontab).iter().map(Job::name).map(str::to_owned).collect::<Vec<_>>();
    let before = names("0 1 * * * sync a\n0 2 * * * sync a");
    let after = names("0  2\t* * *  sync a\n0 1 * * * sync b\n0 1 * * * sync a\n0 1 * * * sync a");
    assert_eq!([&after[2], &after[0]], [&before[0], &before[1]]);
    assert_eq!(after.iter().collect::<std::collections::HashSet<_>>().len(), 4);
}

#[test]
fn a_hundred_thousand_assignments_do_not_overflow_the_stack() {
    let mut env = crate::job::Env::default();
    for value in 0..100_000 {
        env = env.with(vec![("V".to_owned(), value.to_string())]);
    }
    assert_eq!(env.assignments().last(), Some(("V", "99999")));
    assert_eq!(env, env.clone());
}

#[test]
fn what_cron_takes_literally_is_noted() {
    for (text, note) in [
        ("@daily date +%F", "the command ends at `%`"),
        ("PATH=$PATH:/opt/bin\n@daily /bin/sh", "expands nothing"),
        ("V=1 # one\n@daily true", "part of the value"),
        ("TZ=Asia/Tokyo\n@daily true", "does not move the schedules"),
        ("@every 1w true", "Thursdays"),
        ("@daily echo\u{a0}hi", "no-break space"),
    ] {
        let notes = read(text, Some(Crontab)).unwrap().warnings();
        assert!(notes.iter().any(|found| found.contains(note)), "{text}: {notes:?}");
    }
}

fn notes(text: &str, format: FileFormat) -> String {
    read(text, Some(format)).unwrap_or_else(|error| panic!("{error}")).notes.brief()
}

#[test]
fn a_word_that_is_no_program_before_one_that_is_asks_for_the_format() {
    for command in ["/bin/true", "/opt/app/run.py x", "ls -l", "MODE=prod bundle", "cd /srv && x"] {
        let line = format!("0 3 * * * webapp {command}");
        assert!(load_error(&line, None).to_string().contains("--format system-crontab"), "{line}");
    }
    for command in
        ["no-such-tool /etc", "no-such-tool /srv/a.conf", "no-such-tool --all", "ls /bin/sh"]
    {
        assert!(read(&format!("0 3 * * * {command}"), None).is_ok(), "{command}");
    }
}

#[test]
fn the_flags_of_cronie_and_openbsd_are_no_part_of_the_command() {
    let jobs =
        jobs("MAILTO=ops\n-0 3 * * * root -n echo hi\n@daily root -qs -n ls -n", SystemCrontab);
    assert_eq!(jobs[0].schedule().describe(), "at 03:00, every day");
    assert_eq!([jobs[0].command(), jobs[1].command()], ["echo hi", "ls -n"].map(Command::Script));
    assert_eq!(jobs[0].settings().alerts.as_ref().unwrap().mail_on, MailOn::Failure);
    assert_eq!(jobs[1].settings().overlap, Overlap::Skip);
    assert!(load_error("@daily -x ls", Some(Crontab)).brief().contains("no flag"));
}

#[test]
fn a_tilde_gives_each_line_a_minute_of_its_own_that_stays() {
    let minutes = |text: &str| -> Vec<u32> {
        let next = |job: &Job| job.schedule().calendar()?.next_after(super::now());
        jobs(text, Crontab)
            .iter()
            .map(|job| chrono::Timelike::minute(&next(job).unwrap()))
            .collect()
    };
    let text: String = (0..200).map(|n| format!("10~14 3 * * * echo {n}\n")).collect();
    let drawn = minutes(&text);
    assert_eq!(drawn.iter().copied().collect::<BTreeSet<_>>(), (10..=14).collect());
    assert_eq!(minutes(&format!("~ 3 * * * first\n{text}"))[1..], drawn);
}

#[test]
fn a_date_that_never_comes_parks_the_job() {
    let text = "0 0 31 2 * true";
    assert_eq!(jobs(text, Crontab)[0].schedule(), &Schedule::Manual);
    assert!(notes(text, Crontab).contains("this date never comes"));
}

#[test]
fn the_jobs_run_whatever_stands_in_mailto() {
    let alerts =
        |text: &str| jobs(&format!("{text}\n@daily true"), Crontab)[0].settings().alerts.clone();
    let mail = alerts("MAILTO=ops # on call\nMAILFROM=cron@example.com").unwrap();
    assert_eq!(
        (mail.mail_to, mail.mail_from),
        (vec!["ops".into()], Some("cron@example.com".into()))
    );
    assert_eq!([alerts("MAILTO=\"\" # nobody"), alerts("MAILTO=-oQ/tmp")], [None, None]);
    assert_eq!(alerts("MAILTO=ops\nMAILFROM=-C/tmp/x").unwrap().mail_from, None);
    assert!(notes("MAILTO=ops # on call\n@daily true", Crontab).contains("comment after `MAILTO`"));
    assert!(notes("MAILTO=a b\n@daily true", Crontab).contains("not a valid address"));
}

#[test]
fn a_percent_sign_is_noted_unless_it_plainly_feeds_the_program() {
    let is_noted = |command| notes(&format!("@daily {command}"), Crontab).contains("ends at `%`");
    for command in ["sleep $((7 % 5))", "curl http://x/a%20b", "mail -s \"5% done\" joe", "echo 5%"]
    {
        assert!(is_noted(command), "{command}");
    }
    assert!(!is_noted("mail -s hi joe%Joe,%%Hello") && !is_noted(r"date +\%F"));
}

#[test]
fn a_variable_that_supercronic_overrides_is_noted() {
    let text = "V=a\n@daily true\nV=b\n@daily false";
    assert_eq!(notes(text, Supercronic), "jobs:1:1: this value of `V` never applies");
    assert!(!notes(text, Crontab).contains("never applies"));
}

#[test]
fn output_that_cron_would_have_mailed_is_noted_once() {
    let count = |text| notes(text, Crontab).matches("cron would mail").count();
    assert_eq!(count("@daily true\n@daily false"), 1);
    assert_eq!(count("MAILTO=\"\"\n@daily true") + count("@daily true >/dev/null 2>&1"), 0);
}

#[test]
fn a_line_from_elsewhere_is_named_for_what_it_is() {
    for (line, format, cause) in [
        ("5 4 * * * * root true", SystemCrontab, "1:11: this is a sixth time field"),
        ("0 5 4 * * 0 root true", SystemCrontab, "1:11: this is a sixth time field"),
        ("H 7 * * * true", Crontab, "Jenkins"),
        ("TZ=UTC 5 7 * * * true\n@daily true", Crontab, "Go's cron libraries"),
    ] {
        assert!(load_error(line, Some(format)).brief().contains(cause), "{line}");
    }
}
