//! Gathers jobs and diagnostics from a reader, and applies the rules that hold in every format.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::diagnostics::{ByteRange, Diagnostics, DiagnosticsBuilder, Severity};
use super::draft::{Expression, JobDraft};
use super::error::LoadError;
use super::lints::Linter;
use super::source::Source;
use crate::job::{FileSettings, JobSet, JobSetBuilder, Overlap, PoolIndex, Scope};
use crate::schedule::{CronReader, Schedule, Time, Zone, ZoneError};
use crate::sys::{program, user};

pub(super) const MAX_JOBS: usize = 250_000;
/// Each job gets a copy of `[defaults]`, so a small file could otherwise ask for gigabytes.
const MAX_SETTINGS_BYTES: usize = 256 << 20;

/// Why the file is being read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Run,
    Check,
    /// For another machine, so nothing need exist on this one.
    Import,
}

/// A file's jobs, and notes on what is valid but probably a mistake.
pub struct Loaded {
    pub jobs: Arc<JobSet>,
    pub notes: Diagnostics,
}

impl Loaded {
    /// The notes, one line each and only a few.
    pub fn warnings(&self) -> Vec<String> {
        self.notes.summary()
    }
}

pub(super) struct Collector<'a> {
    pub errors: DiagnosticsBuilder,
    pub notes: DiagnosticsBuilder,
    /// The names of the disabled jobs, which are gathered only for `check`.
    pub disabled: FxHashSet<String>,
    cron: CronReader,
    purpose: Purpose,
    linter: Linter,
    source: &'a Source,
    now: Time,
    jobs: JobSetBuilder,
    settings_bytes: ByteCount,
    system_zone: Option<Zone>,
    zones: FxHashMap<String, Result<Zone, ZoneError>>,
    users: FxHashMap<String, bool>,
    has_looked_for_sendmail: bool,
}

impl<'a> Collector<'a> {
    pub fn new(source: &'a Source, purpose: Purpose, now: Time) -> Self {
        Self {
            errors: DiagnosticsBuilder::default(),
            notes: DiagnosticsBuilder::default(),
            disabled: FxHashSet::default(),
            cron: CronReader::default(),
            purpose,
            linter: Linter::default(),
            source,
            now,
            jobs: JobSetBuilder::default(),
            settings_bytes: ByteCount(0),
            system_zone: None,
            zones: FxHashMap::default(),
            users: FxHashMap::default(),
            has_looked_for_sendmail: false,
        }
    }

    pub fn is_checking(&self) -> bool {
        self.purpose == Purpose::Check
    }

    pub fn cron(&mut self, expression: &Expression, zone: &Zone) -> Option<Schedule> {
        let schedule = self.cron.schedule(expression.text, zone);
        schedule
            .map_err(|error| {
                self.errors.add(expression.locate(error.span), error.fault, error.advice)
            })
            .ok()
    }

    /// The zone for a job, at `span`, that names none.
    pub fn system_zone(&mut self, span: &ByteRange) -> Zone {
        let load = || {
            Zone::system().unwrap_or_else(|error| {
                let cause = "the TZ variable names an unknown time zone";
                self.errors.add(span.clone(), cause, error.advice());
                Zone::utc()
            })
        };
        self.system_zone.get_or_insert_with(load).clone()
    }

    /// The zone called `name`, which is read once however many jobs name it.
    pub fn zone(&mut self, name: &str, span: &ByteRange) -> Option<Zone> {
        let zone = match self.zones.get(name) {
            Some(known) => known,
            None => self.zones.entry(name.to_owned()).or_insert(Zone::named(name)),
        };
        if let Err(error) = zone {
            let advice = fmt::from_fn(|f| f.write_str(&error.advice()));
            self.errors.add(span.clone(), "unknown time zone", advice);
        }
        zone.as_ref().ok().cloned()
    }

    /// Whether this machine has such a user.
    pub fn knows_user(&mut self, name: &str) -> bool {
        let look_up = || user::lookup(name).is_ok_and(|user| user.is_some());
        self.users
            .get(name)
            .copied()
            .unwrap_or_else(|| *self.users.entry(name.to_owned()).or_insert_with(look_up))
    }

    pub fn users_looked_up(&self) -> usize {
        self.users.len()
    }

    pub fn require_user(&mut self, name: &str, span: ByteRange) {
        if self.purpose != Purpose::Import && !self.knows_user(name) {
            self.errors.add(span, "unknown user", "name a user who exists on this machine");
        }
    }

    pub fn refuse_job_count(&mut self, span: ByteRange) {
        let cause = format_args!("more jobs than the limit of {MAX_JOBS}");
        self.errors.add(span, cause, "split the file");
    }

    /// Whether the settings have passed their size limit, so the reader should stop.
    pub fn is_too_large(&self) -> bool {
        self.settings_bytes.0 > MAX_SETTINGS_BYTES
    }

    pub fn add(&mut self, job: &JobDraft) {
        job.settings.hash(&mut self.settings_bytes);
        if self.is_too_large() {
            let cause = format_args!(
                "the jobs' settings add up to more than the limit of {} MiB",
                MAX_SETTINGS_BYTES >> 20
            );
            return self.errors.add(
                job.name_span.clone(),
                cause,
                "move the long text that they share into a file",
            );
        }
        if job.settings.enabled {
            if self.source.cluster && job.settings.scope == Scope::Cluster {
                self.apply_cluster_rules(job);
            }
            if job.schedule.calendar().is_some_and(|calendar| calendar.has_expired(self.now)) {
                let cause = format_args!("the schedule of `{}` has expired", job.name);
                self.notes.add(job.expression.span.clone(), cause, "it will not be due again");
            }
            if job.settings.alerts.as_ref().is_some_and(|alerts| !alerts.mail_to.is_empty()) {
                self.look_for_sendmail(job);
            }
            if self.is_checking() {
                self.linter.lint(job, self.now, &mut self.notes);
            }
        } else if self.is_checking() {
            self.disabled.insert(job.name.to_owned());
        }
        self.jobs.push(job.name, job.command, job.schedule, job.settings);
    }

    fn look_for_sendmail(&mut self, job: &JobDraft) {
        if std::mem::replace(&mut self.has_looked_for_sendmail, true) {
            return;
        }
        if program::sendmail().is_none() {
            let advice = "install a mail program that provides it, such as msmtp-mta";
            let cause = "no mail can be sent: `sendmail` is not found";
            self.notes.add(job.name_span.clone(), cause, advice);
        }
    }

    fn apply_cluster_rules(&mut self, job: &JobDraft) {
        let counts_from_start = match job.schedule {
            Schedule::FixedRate { .. } | Schedule::Startup { .. } => true,
            Schedule::FixedDelay { initial_delay, .. } => !initial_delay.is_zero(),
            _ => false,
        };
        let holds_slot = !matches!(job.settings.overlap, Overlap::Allow { .. })
            || job.settings.pool != PoolIndex::MAIN
            || matches!(job.schedule, Schedule::FixedDelay { .. });
        if counts_from_start || job.settings.run_at_start {
            self.errors.add(
                job.name_span.clone(),
                "`initial_delay`, `run_at_start` and `@reboot` have no instant that hosts share",
                "add `scope = \"host\"` to run this job on every host",
            );
        } else if holds_slot && job.settings.stopping.timeout.is_none() {
            self.errors.add(
                job.name_span.clone(),
                "a cluster job needs a `timeout`: without one, a run on a lost host would hold its slot for ever",
                "add a `timeout`, here or in [defaults], or `scope = \"host\"`",
            );
        }
    }

    pub fn finish(mut self, text: &str, file: FileSettings) -> Result<Loaded, LoadError> {
        let jobs = self.jobs.build(file);
        if jobs.len() == 0 && self.errors.is_empty() {
            let advice = "add one; `taskpool init` writes an example";
            self.errors.add(0..0, "the file has no jobs", advice);
        }
        let name = self.source.name();
        if !self.errors.is_empty() {
            return Err(LoadError::Invalid(self.errors.build(Severity::Error, name, text)));
        }
        Ok(Loaded { jobs, notes: self.notes.build(Severity::Note, name, text) })
    }
}

/// Estimates the size of values from the bytes that hashing them would read.
struct ByteCount(usize);

impl Hasher for ByteCount {
    fn write(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }

    fn finish(&self) -> u64 {
        self.0 as u64
    }
}
