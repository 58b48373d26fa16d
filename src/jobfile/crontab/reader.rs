//! Turns a crontab's lines into jobs.

use rustc_hash::FxHashMap;

use super::ambiguity::{self, Programs};
use super::line::{self, Flags, JobLine, Line, LineError};
use super::names::JobNamer;
use super::notes;
use super::variables::CrontabSettings;
use crate::job::{Command, Env, Scope};
use crate::jobfile::collector::Collector;
use crate::jobfile::diagnostics::ByteRange;
use crate::jobfile::draft::{Expression, JobDraft};
use crate::jobfile::input::{Dialect, InputFile, Origin};
use crate::schedule::{CronFault, Schedule, span_within};

/// Limits memory: a variable takes about 100 bytes, however short its line.
const MAX_VARIABLES: usize = 1_000_000;

/// A line that has been read, for `import` to translate.
pub enum ReadLine<'a> {
    Blank,
    Comment(&'a str),
    Variable { name: &'a str, value: &'a str },
    Job { draft: &'a JobDraft<'a>, has_zone: bool },
}

/// Hears of each file and line as it is read.
pub trait Observer {
    fn file(&mut self, _: &InputFile) {}
    fn line(&mut self, _: ReadLine) {}
}

impl Observer for () {}

/// Hands the jobs of `text` to `collector`. Its variables go on top of `env`.
pub fn read(
    text: &str,
    input: &InputFile,
    dialect: Dialect,
    env: &Env,
    collector: &mut Collector,
    observer: &mut dyn Observer,
) {
    env.assignments().for_each(|(name, value)| observer.line(ReadLine::Variable { name, value }));
    let reader = CrontabReader {
        text,
        input,
        dialect,
        collector,
        observer,
        variables: CrontabSettings::new(input, env),
        names: JobNamer::new((input.origin != Origin::Main).then(|| input.label())),
        programs: Programs::default(),
        has_noted_lost_mail: false,
    };
    reader.read();
}

struct CrontabReader<'a, 'c> {
    text: &'a str,
    input: &'a InputFile,
    dialect: Dialect,
    collector: &'a mut Collector<'c>,
    observer: &'a mut dyn Observer,
    variables: CrontabSettings<'a>,
    names: JobNamer,
    programs: Programs,
    has_noted_lost_mail: bool,
}

impl CrontabReader<'_, '_> {
    fn read(mut self) {
        if !self.is_within_limits() {
            return;
        }
        if self.dialect == Dialect::Supercronic {
            self.assign_for_whole_file();
        }
        for line in self.text.lines() {
            match line::parse(line, self.dialect) {
                _ if self.collector.is_too_large() => return,
                Ok(Line::Blank) => self.observer.line(ReadLine::Blank),
                Ok(Line::Comment(comment)) => self.observer.line(ReadLine::Comment(comment)),
                Ok(Line::Variable { .. }) if self.dialect == Dialect::Supercronic => {}
                Ok(Line::Variable { name, value }) => self.assign(name, value),
                Ok(Line::Job(entry)) => self.add(&entry),
                Err(error) => self.refuse(&error),
            }
        }
        // A line with an error has no name yet, and a follower may be naming it.
        self.collector.symbols.is_incomplete |= !self.collector.errors.is_empty();
    }

    fn assign_for_whole_file(&mut self) {
        let mut assigned = FxHashMap::default();
        for line in self.text.lines() {
            if let Ok(Line::Variable { name, value }) = line::parse(line, self.dialect) {
                if let Some(earlier) = assigned.insert(name, self.span(name)) {
                    let cause = format_args!("this value of `{name:.64}` never applies");
                    let advice = "supercronic gives every job the last value in the file";
                    self.collector.notes.add(earlier, cause, advice);
                }
                self.assign(name, value);
            }
        }
    }

    fn span(&self, part: &str) -> ByteRange {
        span_within(self.text, part)
    }

    fn is_within_limits(&mut self) -> bool {
        let (mut jobs, mut variables) = (0, 0);
        for line in self.text.lines().map(str::trim_start) {
            match line.bytes().next() {
                None | Some(b'#') => continue,
                Some(_) if line::is_job(line) => jobs += 1,
                Some(_) => variables += 1,
            }
            let span = self.span(line);
            if jobs > self.collector.job_limit() {
                self.collector.refuse_job_count(span);
                return false;
            } else if variables > MAX_VARIABLES {
                let cause = format_args!("more variables than the limit of {MAX_VARIABLES}");
                self.collector.errors.add(span, cause, "split the file");
                return false;
            }
        }
        true
    }

    fn refuse(&mut self, error: &LineError) {
        let is_flag_of_no_use =
            matches!(self.input.origin, Origin::Included(_)) && error.advice.contains("--format");
        let how = match is_flag_of_no_use {
            true => "; in `include`, that is { path = \"…\", format = \"…\" }",
            false => "",
        };
        let advice = format_args!("{}{how}", error.advice);
        self.collector.errors.add(self.span(error.part), error.cause, advice);
    }

    fn assign(&mut self, name: &str, value: &str) {
        match name {
            // Cron does not let a crontab change it.
            "LOGNAME" if self.input.is_system() => return,
            "PATH" => self.programs.set_path(value),
            _ => {}
        }
        self.variables.assign(name, value, self.span(value), self.collector);
        self.observer.line(ReadLine::Variable { name, value });
    }

    /// Checks what stands between the time fields and the command, and returns that command.
    fn check_columns<'l>(
        &mut self,
        entry: &JobLine<'l>,
    ) -> Result<(Flags, &'l str), LineError<'l>> {
        if let Some(user) = entry.user {
            ambiguity::check_user(user, entry.command, self.collector)?;
        }
        if let Some(user) = entry.user.or(self.input.spool_user.as_deref()) {
            self.collector.require_user(user, self.span(entry.user.unwrap_or(entry.schedule)));
        }
        match self.dialect {
            Dialect::Supercronic => return Ok((Flags::default(), entry.command)),
            Dialect::Unnamed => ambiguity::check(entry, &mut self.programs, self.collector)?,
            Dialect::User | Dialect::System => {}
        }
        line::split_flags(entry.command)
    }

    fn note_command(&mut self, command: &str, script: &str) {
        let span = self.span(command);
        if self.dialect != Dialect::Supercronic && notes::is_cut_by_mistake(command, script) {
            let cause = "the command ends at `%`, and the rest is its input";
            self.collector.notes.add(span.clone(), cause, "write `\\%` for a percent sign");
        }
        if self.variables.loses_mail() && !self.has_noted_lost_mail && !notes::is_silenced(script) {
            self.has_noted_lost_mail = true;
            let cause = "cron would mail this output, but without `MAILTO` taskpool does not";
            let advice = "set MAILTO above it; MAILTO=\"\" says that no mail is wanted";
            self.collector.notes.add(span, cause, advice);
        }
    }

    fn add(&mut self, entry: &JobLine) {
        let (flags, command) = self.check_columns(entry).unwrap_or_else(|error| {
            self.refuse(&error);
            (Flags::default(), entry.command)
        });
        let (script, stdin) = match self.dialect {
            Dialect::Supercronic => (command.into(), None),
            _ => line::split_input(command),
        };
        if self.collector.is_checking() {
            self.note_command(command, &script);
        }
        if let Err(advice) = Command::Script(&script).check() {
            self.refuse(&LineError { part: command, cause: "invalid command", advice });
        }

        // Supercronic's six fields end in a year, where ours begin with seconds.
        let ends_in_year = self.dialect == Dialect::Supercronic
            && !entry.schedule.starts_with('@')
            && entry.schedule.split_whitespace().count() == 6;
        let with_seconds = ends_in_year.then(|| format!("0 {}", entry.schedule));
        let text = with_seconds.as_deref().unwrap_or(entry.schedule);
        let expression = Expression { text, span: self.span(entry.schedule) };

        let (command_span, has_zone) = (self.span(command), self.variables.has_zone());
        let name = self.names.next(entry, &script);
        let user = entry.user.or(self.input.spool_user.as_deref());
        let settings = self.variables.settings(user, flags, &expression.span, self.collector);
        let schedule = match self.collector.cron(text, name, &settings.zone) {
            Ok(Schedule::Startup { .. })
                if self.input.is_system() && self.collector.is_after_boot() =>
            {
                Schedule::Manual
            }
            Ok(schedule) => schedule,
            // A crontab has no other way to park a job.
            Err(error) if error.fault == CronFault::Never => {
                let advice = "the job runs only on `taskpool trigger`";
                self.collector.notes.add(expression.locate(error.span), error.fault, advice);
                Schedule::Manual
            }
            Err(error) => return self.collector.refuse_expression(&expression, error),
        };
        settings.launch.stdin = stdin;
        // `@reboot` is a different moment on each host, and cron's files are about their own host.
        let is_for_host = matches!(schedule, Schedule::Startup { .. }) || self.input.is_system();
        settings.scope = if is_for_host { Scope::Host } else { Scope::Cluster };
        let draft = JobDraft {
            name,
            command: Command::Script(&script),
            schedule: &schedule,
            settings,
            name_span: command_span.clone(),
            command_span,
            expression,
        };
        self.collector.add(&draft);
        self.observer.line(ReadLine::Job { draft: &draft, has_zone });
    }
}
