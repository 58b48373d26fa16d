//! What a crontab's variables do to the jobs that they apply to.

use std::mem;
use std::time::Duration;

use crate::job::{Alerts, Dir, Overlap, Settings};
use crate::jobfile::collector::Collector;
use crate::jobfile::diagnostics::ByteRange;
use crate::jobfile::mail;
use crate::jobfile::source::Dialect;
use crate::schedule::Zone;

/// The settings that the variables so far add up to.
pub struct CrontabSettings {
    dialect: Dialect,
    settings: Settings,
    has_zone: bool,
    /// Assignments in a row become one layer of the environment.
    pending: Vec<(String, String)>,
}

impl CrontabSettings {
    pub fn new(dialect: Dialect) -> Self {
        let mut settings = Settings::new(Zone::utc());
        if dialect != Dialect::Supercronic {
            settings.overlap = Overlap::Allow { max_instances: Overlap::DEFAULT_MAX_INSTANCES };
            settings.launch.dir = Dir::Home;
        }
        Self { dialect, settings, has_zone: false, pending: Vec::new() }
    }

    /// Applies an assignment whose value is at `span`.
    pub fn assign(&mut self, name: &str, value: &str, span: ByteRange, collector: &mut Collector) {
        let is_cron = self.dialect != Dialect::Supercronic;
        match name {
            "SHELL" => {
                let is_default = value.is_empty() || value == "/bin/sh";
                self.settings.launch.shell =
                    (!is_default).then(|| vec![value.to_owned(), "-c".to_owned()]);
            }
            "CRON_TZ" => {
                let zone = if value.is_empty() { None } else { collector.zone(value, &span) };
                self.has_zone = zone.map(|zone| self.settings.zone = zone).is_some();
            }
            "MAILTO" if is_cron => match mail::addresses(value) {
                Ok(mail_to) => {
                    self.settings.alerts = (!mail_to.is_empty())
                        .then(|| Box::new(Alerts { mail_to, ..Alerts::default() }));
                }
                Err(advice) => {
                    collector.errors.add(span.clone(), "invalid value for `MAILTO`", advice)
                }
            },
            "RANDOM_DELAY" if is_cron => {
                match if value.is_empty() { Ok(0) } else { value.parse::<u16>() } {
                    Ok(minutes) => self.settings.jitter = Duration::from_mins(minutes.into()),
                    Err(_) => collector.errors.add(
                        span.clone(),
                        "invalid value for `RANDOM_DELAY`",
                        "write a whole number of minutes",
                    ),
                }
            }
            _ => {}
        }
        if collector.is_checking() {
            self.note_surprise(name, value, span, collector);
        }
        self.pending.push((name.to_owned(), value.to_owned()));
    }

    fn note_surprise(&self, name: &str, value: &str, span: ByteRange, collector: &mut Collector) {
        let mut note = |cause, advice| collector.notes.add(span.clone(), cause, advice);
        if name == "TZ" && !self.has_zone {
            note(
                "`TZ` reaches the commands, but does not move the schedules",
                "for that, set CRON_TZ above it",
            );
        } else if value.starts_with("~/")
            || ["$PATH", "${", "$HOME", "$("].iter().any(|sign| value.contains(sign))
        {
            note("a crontab expands nothing in a variable's value", "write the value in full");
        } else if value.contains(" #") {
            note("this comment is part of the value", "put it on a line of its own");
        }
    }

    /// Whether `CRON_TZ` is in force.
    pub fn has_zone(&self) -> bool {
        self.has_zone
    }

    /// The settings for a job at `span`, to which the caller adds what its line says.
    pub fn settings(&mut self, span: &ByteRange, collector: &mut Collector) -> &mut Settings {
        if !self.has_zone {
            self.settings.zone = collector.system_zone(span);
        }
        let launch = &mut self.settings.launch;
        launch.env = launch.env.with(mem::take(&mut self.pending));
        &mut self.settings
    }
}
