//! What a crontab's variables do to the jobs that they apply to.

use std::mem;
use std::time::Duration;

use super::line::{Flags, unquote};
use crate::job::{Alerts, Dir, Env, MailOn, Overlap, Settings};
use crate::jobfile::collector::Collector;
use crate::jobfile::diagnostics::ByteRange;
use crate::jobfile::input::{Dialect, InputFile};
use crate::jobfile::mail;
use crate::jobfile::script::seems_to_expand;
use crate::schedule::Zone;

/// The settings that the variables so far add up to.
pub struct CrontabSettings<'a> {
    input: &'a InputFile,
    is_supercronic: bool,
    settings: Settings,
    has_zone: bool,
    /// `None` until `MAILTO` is assigned.
    mail_to: Option<Vec<String>>,
    mail_from: Option<String>,
    /// Assignments in a row become one layer of the environment.
    pending: Vec<(String, String)>,
}

impl<'a> CrontabSettings<'a> {
    /// The file's variables go on top of `env`.
    pub fn new(input: &'a InputFile, env: &Env) -> Self {
        let is_supercronic = input.dialect == Some(Dialect::Supercronic);
        let mut settings = Settings::new(Zone::utc());
        settings.launch.env = env.clone();
        if !is_supercronic {
            settings.launch.dir = Dir::Home;
        }
        let (mail_to, mail_from, pending) = (None, None, Vec::new());
        Self { input, is_supercronic, settings, has_zone: false, mail_to, mail_from, pending }
    }

    /// Applies an assignment whose value is at `span`.
    pub fn assign(&mut self, name: &str, value: &str, span: ByteRange, collector: &mut Collector) {
        let is_cron = !self.is_supercronic;
        let is_read_up_to_comment =
            is_cron && ["MAILTO", "MAILFROM", "RANDOM_DELAY"].contains(&name);
        let setting = match is_read_up_to_comment.then(|| before_comment(value)).flatten() {
            Some(setting) => {
                let cause = format_args!("the comment after `{name}` is left out of its value");
                collector.notes.add(span.clone(), cause, "put it on a line of its own");
                setting
            }
            None if collector.is_checking() => {
                self.note_surprise(name, value, span.clone(), collector);
                value
            }
            None => value,
        };
        // Cron runs the jobs whatever the address is, so one that cannot be used is only noted.
        let mut addresses = || {
            let cause = format_args!("`{name}` is not a valid address, and is ignored");
            let note = |advice| collector.notes.add(span.clone(), cause, advice);
            mail::addresses(setting).map_err(note).ok()
        };
        match name {
            "MAILTO" if is_cron => self.mail_to = addresses(),
            "MAILFROM" if is_cron => {
                self.mail_from = addresses().and_then(|it| it.into_iter().next())
            }
            "SHELL" => {
                let is_default = value.is_empty() || value == "/bin/sh";
                self.settings.launch.shell =
                    (!is_default).then(|| vec![value.to_owned(), "-c".to_owned()]);
            }
            "CRON_TZ" => {
                let zone = if value.is_empty() { None } else { collector.zone(value, &span) };
                self.has_zone = zone.map(|zone| self.settings.zone = zone).is_some();
            }
            "RANDOM_DELAY" if is_cron => self.set_delay(setting, span, collector),
            _ => {}
        }
        self.pending.push((name.to_owned(), value.to_owned()));
    }

    fn set_delay(&mut self, minutes: &str, span: ByteRange, collector: &mut Collector) {
        let Ok(minutes) = (if minutes.is_empty() { Ok(0) } else { minutes.parse::<u16>() }) else {
            let advice = "write a whole number of minutes";
            return collector.errors.add(span, "invalid value for `RANDOM_DELAY`", advice);
        };
        self.settings.jitter = Duration::from_mins(minutes.into());
        // As in cronie, the whole file gets one delay, so its jobs keep their order.
        self.settings.jitter_group = (minutes > 0).then(|| self.input.label().into());
    }

    fn note_surprise(&self, name: &str, value: &str, span: ByteRange, collector: &mut Collector) {
        let mut note = |cause, advice| collector.notes.add(span.clone(), cause, advice);
        if name == "TZ" && !self.has_zone {
            note(
                "`TZ` reaches the commands, but does not move the schedules",
                "for that, set CRON_TZ above it",
            );
        } else if seems_to_expand(value) || name.starts_with("MAIL") && value.contains('$') {
            note("a crontab expands nothing in a variable's value", "write the value in full");
        } else if value.contains(" #") {
            note("this comment is part of the value", "put it on a line of its own");
        }
    }

    /// Whether `CRON_TZ` is in force.
    pub fn has_zone(&self) -> bool {
        self.has_zone
    }

    /// Whether cron would mail a job's output to its owner, and taskpool will not.
    pub fn loses_mail(&self) -> bool {
        self.mail_to.is_none() && !self.is_supercronic && !self.input.is_system()
    }

    /// The settings for a job at `span`, to which the caller adds what else its line says.
    pub fn settings(
        &mut self,
        user: Option<&str>,
        flags: Flags,
        span: &ByteRange,
        collector: &mut Collector,
    ) -> &mut Settings {
        if !self.has_zone {
            self.settings.zone = collector.system_zone(span);
        }
        self.settings.overlap = match self.is_supercronic || flags.runs_alone {
            true => Overlap::Skip,
            false => Overlap::Allow { max_instances: Overlap::DEFAULT_MAX_INSTANCES },
        };
        self.settings.alerts = self.alerts(user, flags);
        let launch = &mut self.settings.launch;
        launch.user = user.map(str::to_owned);
        launch.env = launch.env.with(mem::take(&mut self.pending));
        &mut self.settings
    }

    fn alerts(&self, user: Option<&str>, flags: Flags) -> Option<Box<Alerts>> {
        let owner = || Some(vec![user.filter(|_| self.input.is_system())?.to_owned()]);
        let mail_to = self.mail_to.clone().or_else(owner).filter(|list| !list.is_empty())?;
        let mail_on = match (flags.mails_only_failures, self.input.is_system()) {
            (true, _) => MailOn::Failure,
            // Packages guard their commands with `test -x … &&`, which fails silently by design.
            (false, true) => MailOn::Output,
            (false, false) => MailOn::All,
        };
        let mail_from = self.mail_from.clone();
        Some(Box::new(Alerts { mail_to, mail_from, mail_on, ..Alerts::default() }))
    }
}

/// What stands before a comment, if there is one.
fn before_comment(value: &str) -> Option<&str> {
    let is_comment = |&(at, _): &(usize, _)| at == 0 || value[..at].ends_with([' ', '\t']);
    Some(unquote(value[..value.match_indices('#').find(is_comment)?.0].trim_end()))
}
