//! The notes that only `check` makes, since they look at the disk or take time.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::diagnostics::DiagnosticsBuilder;
use super::draft::JobDraft;
use super::script::{SimpleCommand, commands, file_name, main_program};
use crate::job::{CatchUp, Command, Dir, Launch};
use crate::schedule::{Schedule, Time};
use crate::sys::{program, user};

/// Keeps `check` fast on a generated file that has a different program for each job.
const MAX_LOOKUPS: usize = 2000;

#[derive(Default)]
pub(super) struct Linter {
    /// What has been looked for on disk, so that each missing file is noted once.
    seen: FxHashSet<(Option<String>, Launch)>,
}

impl Linter {
    pub fn lint(&mut self, job: &JobDraft, now: Time, notes: &mut DiagnosticsBuilder) {
        if let Some(calendar) = job.schedule.calendar() {
            for remark in calendar.remarks(job.expression.text, now) {
                notes.add(job.expression.locate(remark.span), remark.cause, remark.advice);
            }
        }
        note_timing(job, now, notes);
        note_hidden_failures(job, notes);
        if matches!(job.command, Command::Script(script) if script.contains('\u{a0}')) {
            let advice = "the shell does not split words at it: write a plain space";
            notes.add(job.command_span.clone(), "the command holds a no-break space", advice);
        }
        if self.seen.len() < MAX_LOOKUPS {
            let (launch, program) = (&job.settings.launch, program_of(job));
            if self.seen.insert((None, launch.clone())) {
                note_launch_problems(job, notes);
            }
            if let Some(program) =
                program.filter(|&name| self.seen.insert((Some(name.to_owned()), launch.clone())))
                && !is_found(program, launch)
            {
                let advice = match program.contains(' ') {
                    true => "an array is not split at spaces: give each word its own quotes",
                    false => "it is not an executable file, or not on this job's PATH",
                };
                let cause = format_args!("the program `{program}` is not found");
                notes.add(job.command_span.clone(), cause, advice);
            }
        }
    }
}

fn note_timing(job: &JobDraft, now: Time, notes: &mut DiagnosticsBuilder) {
    let span = || job.expression.span.clone();
    let settings = job.settings;
    let period = || match job.schedule {
        Schedule::FixedRate { period, .. } => Some(*period),
        schedule => {
            let mut instants = schedule.calendar()?.instants_after(now);
            let first = instants.next()?;
            (instants.next()? - first).to_std().ok()
        }
    };
    if !settings.jitter.is_zero() && period().is_some_and(|period| settings.jitter > period) {
        let advice = "runs will bunch up: shorten the jitter";
        notes.add(span(), "the jitter is longer than the time between runs", advice);
    }
    let is_elapsed = matches!(job.schedule, Schedule::FixedRate { .. });
    if is_elapsed && settings.catch_up != CatchUp::None {
        let advice = "it needs a schedule on the wall clock: remove `initial_delay`";
        notes.add(span(), "`catch_up` has no effect on this schedule", advice);
    }
}

/// A shell reports only the last command of a pipeline or a script, unless told otherwise.
fn note_hidden_failures(job: &JobDraft, notes: &mut DiagnosticsBuilder) {
    let Command::Script(script) = job.command else { return };
    let shell = job.settings.launch.shell.as_deref().unwrap_or_default();
    let is_posix =
        |name: &String| ["sh", "ash", "bash", "dash", "ksh", "zsh"].contains(&file_name(name));
    if !script.contains(['|', '\n']) || !shell.is_empty() && !shell.iter().any(is_posix) {
        return;
    }
    let commands = commands(script);
    let set =
        commands.iter().filter(|it| it.words.first() == Some(&"set")).flat_map(|it| &it.words);
    let options: Vec<&str> = shell.iter().map(String::as_str).chain(set.copied()).collect();
    let is_errexit = |word: &&str| {
        *word == "errexit" || word.starts_with('-') && !word.starts_with("--") && word.contains('e')
    };
    let can_fail = |command: &SimpleCommand| {
        let harmless = ["echo", "printf", "yes", "set", "export", "true", ":", "fi", "done", "}"];
        let conditions = ["[", "[[", "test", "for"];
        command.words.first().is_some_and(|it| !harmless.contains(it) && !conditions.contains(it))
    };
    let is_ending = |it: &SimpleCommand| matches!(it.words[..], ["fi" | "done" | "}", ..]);
    let last = commands.iter().rposition(|it| !is_ending(it)).unwrap_or(0);
    let hides =
        |operator| commands[..last].iter().any(|it| it.operator == operator && can_fail(it));
    let (cause, first_words) = if hides("|") && !options.contains(&"pipefail") {
        ("a failure before `|` is not seen", "under bash, begin with `set -o pipefail;`")
    } else if hides("\n") && !options.iter().any(is_errexit) && !script.contains("exit") {
        ("a failure before the last line is not seen", "begin with `set -e`")
    } else {
        return;
    };
    let shell = r#"shell = ["bash", "-euo", "pipefail", "-c"]"#;
    let advice = format_args!("{first_words}, or in a job file set `{shell}`");
    notes.add(job.command_span.clone(), cause, advice);
}

fn note_launch_problems(job: &JobDraft, notes: &mut DiagnosticsBuilder) {
    let launch = &job.settings.launch;
    let mut note_missing = |what: &str, path: &Path| {
        if path.try_exists().is_ok_and(|exists| !exists) {
            let cause = format_args!("the {what} {} does not exist", path.display());
            notes.add(job.name_span.clone(), cause, "the job fails until it does");
        }
    };
    if let Dir::Path(dir) = &launch.dir {
        note_missing("folder", dir);
    }
    launch.env_file.iter().for_each(|path| note_missing("env_file", path));
    launch.secrets.iter().for_each(|(_, path)| note_missing("secret file", path));
    if matches!(launch.shell.as_deref(), Some([shell]) if shell.ends_with("sh")) {
        let cause = "this `shell` takes the command for the name of a script";
        notes.add(job.name_span.clone(), cause, "add \"-c\" to its array");
    }
    if let Some(wanted) = launch.user.as_deref().and_then(|name| user::lookup(name).ok()?)
        && !user::is_root()
        && user::current().ok().flatten().is_none_or(|current| current.uid != wanted.uid)
    {
        let cause = "only root can run a job as another user";
        notes.add(job.name_span.clone(), cause, "start taskpool as root");
    }
}

/// The program that the job certainly needs, if its name is plain.
fn program_of<'a>(job: &JobDraft<'a>) -> Option<&'a str> {
    match (job.command, &job.settings.launch.shell) {
        (Command::Argv(words), _) => words.split(Command::SEPARATOR).next(),
        (Command::Script(_), Some(shell)) if !shell.first()?.ends_with("sh") => {
            shell.first().map(String::as_str)
        }
        (Command::Script(script), _) => {
            let word = main_program(script).filter(|program| !program.has_prelude)?.word;
            let is_plain = word.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c));
            (is_plain && !script.contains("()")).then_some(word)
        }
    }
}

fn is_found(name: &str, launch: &Launch) -> bool {
    let stated = |wanted| {
        launch.env.assignments().filter(|&(name, _)| name == wanted).last().map(|(_, value)| value)
    };
    let inherited = env::var_os("PATH").filter(|_| launch.user.is_none());
    let path = stated("PATH")
        .map(OsString::from)
        .or(inherited)
        .unwrap_or_else(|| program::DEFAULT_PATH.into());
    let dir = match (&launch.dir, &launch.user) {
        (Dir::Inherited, _) => None,
        (Dir::Path(dir), _) => Some(dir.to_path_buf()),
        (Dir::Home, _) if stated("HOME").is_some() => stated("HOME").map(PathBuf::from),
        (Dir::Home, Some(name)) => user::lookup(name).ok().flatten().map(|user| user.home),
        (Dir::Home, None) => env::home_dir(),
    };
    let path_is_unknown = launch.env_file.is_some() && !name.contains('/');
    path_is_unknown || program::find(name.as_ref(), &path, dir.as_deref()).is_some()
}
