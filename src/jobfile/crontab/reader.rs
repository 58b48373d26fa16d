//! Turns a crontab's lines into jobs.

use super::ambiguity;
use super::line::{self, JobLine, Line, LineError};
use super::names::JobNamer;
use super::variables::CrontabSettings;
use crate::job::{Command, Scope};
use crate::jobfile::collector::{Collector, MAX_JOBS};
use crate::jobfile::draft::{Expression, JobDraft};
use crate::jobfile::source::Dialect;
use crate::schedule::{Schedule, span_within};

/// Limits memory: a variable takes about 100 bytes, however short its line.
const MAX_VARIABLES: usize = 1_000_000;

/// A line that has been read, for `import` to translate.
pub enum ReadLine<'a> {
    Blank,
    Comment(&'a str),
    Variable { name: &'a str, value: &'a str },
    Job { draft: &'a JobDraft<'a>, has_zone: bool },
}

/// Hands the jobs of `text` to `collector`.
pub fn read(text: &str, dialect: Dialect, collector: &mut Collector) {
    CrontabReader::new(text, dialect, collector, |_| ()).read();
}

pub struct CrontabReader<'a, 'c, F> {
    text: &'a str,
    dialect: Dialect,
    collector: &'a mut Collector<'c>,
    observe: F,
    variables: CrontabSettings,
    names: JobNamer,
}

impl<'a, 'c, F: FnMut(ReadLine)> CrontabReader<'a, 'c, F> {
    pub fn new(
        text: &'a str,
        dialect: Dialect,
        collector: &'a mut Collector<'c>,
        observe: F,
    ) -> Self {
        let (variables, names) = (CrontabSettings::new(dialect), JobNamer::default());
        Self { text, dialect, collector, observe, variables, names }
    }

    pub fn read(mut self) {
        if !self.is_within_limits() {
            return;
        }
        let (text, dialect) = (self.text, self.dialect);
        let lines = || text.lines().map(|line| line::parse(line, dialect));
        let variables_are_global = dialect == Dialect::Supercronic;
        if variables_are_global {
            for line in lines() {
                if let Ok(Line::Variable { name, value }) = line {
                    self.assign(name, value);
                }
            }
        }
        for line in lines() {
            match line {
                _ if self.collector.is_too_large() => return,
                Ok(Line::Blank) => (self.observe)(ReadLine::Blank),
                Ok(Line::Comment(comment)) => (self.observe)(ReadLine::Comment(comment)),
                Ok(Line::Variable { .. }) if variables_are_global => {}
                Ok(Line::Variable { name, value }) => self.assign(name, value),
                Ok(Line::Job(entry)) => self.add(&entry),
                Err(error) => self.refuse(&error),
            }
        }
    }

    fn is_within_limits(&mut self) -> bool {
        let (mut jobs, mut variables) = (0, 0);
        for line in self.text.lines().map(str::trim_start) {
            match line.bytes().next() {
                None | Some(b'#') => continue,
                Some(b'0'..=b'9' | b'*' | b'@') => jobs += 1,
                Some(_) => variables += 1,
            }
            let span = span_within(self.text, line);
            if jobs > MAX_JOBS {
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
        let span = span_within(self.text, error.part);
        self.collector.errors.add(span, error.cause, error.advice);
    }

    fn assign(&mut self, name: &str, value: &str) {
        self.variables.assign(name, value, span_within(self.text, value), self.collector);
        (self.observe)(ReadLine::Variable { name, value });
    }

    fn add(&mut self, entry: &JobLine) {
        if self.dialect == Dialect::Unnamed
            && let Err(error) = ambiguity::check(entry, self.collector)
        {
            self.refuse(&error);
        }
        if let Some(user) = entry.user {
            self.collector.require_user(user, span_within(self.text, user));
        }
        let (script, stdin) = match self.dialect {
            Dialect::Supercronic => (entry.command.into(), None),
            _ => line::split_input(entry.command),
        };
        if self.collector.is_checking()
            && stdin.is_some()
            && script.contains("date")
            && script.ends_with(['+', '"', '\''])
        {
            let span = span_within(self.text, entry.command);
            self.collector.notes.add(
                span,
                "the command ends at `%`, and the rest is its input",
                "write `\\%` for a percent sign",
            );
        }
        if let Err(advice) = Command::Script(&script).check() {
            self.refuse(&LineError { part: entry.command, cause: "invalid command", advice });
        }

        // Supercronic's six fields end in a year, where ours begin with seconds.
        let ends_in_year = self.dialect == Dialect::Supercronic
            && !entry.schedule.starts_with('@')
            && entry.schedule.split_whitespace().count() == 6;
        let with_seconds = ends_in_year.then(|| format!("0 {}", entry.schedule));
        let text = with_seconds.as_deref().unwrap_or(entry.schedule);
        let expression = Expression { text, span: span_within(self.text, entry.schedule) };

        let has_zone = self.variables.has_zone();
        let settings = self.variables.settings(&expression.span, self.collector);
        let Some(schedule) = self.collector.cron(&expression, &settings.zone) else {
            return;
        };
        settings.launch.user = entry.user.map(str::to_owned);
        settings.launch.stdin = stdin;
        // `@reboot` is a different moment on each host, so it runs on all of them.
        settings.scope =
            if matches!(schedule, Schedule::Startup { .. }) { Scope::Host } else { Scope::Cluster };
        let command_span = span_within(self.text, entry.command);
        let draft = JobDraft {
            name: self.names.next(entry, &script),
            command: Command::Script(&script),
            schedule: &schedule,
            settings,
            name_span: command_span.clone(),
            command_span,
            expression,
        };
        self.collector.add(&draft);
        (self.observe)(ReadLine::Job { draft: &draft, has_zone });
    }
}
