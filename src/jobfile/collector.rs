//! Gathers jobs and diagnostics from the readers, file by file, and applies the rules that hold in every format.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem;
use std::num::NonZeroU32;

use rustc_hash::FxHashMap;

use super::diagnostics::{ByteRange, DiagnosticsBuilder};
use super::discovery::Dependencies;
use super::draft::{Expression, JobDraft};
use super::error::{LoadError, MAX_TOTAL_BYTES};
use super::input::InputFile;
use super::lints::Linter;
use super::parsed::{ParsedFile, Symbols};
use super::source::Source;
use crate::job::{FileSettings, JobSetBuilder, Overlap, PoolIndex, PoolSpec, Scope};
use crate::schedule::{CronError, CronReader, Schedule, Time, Zone, ZoneError};
use crate::sys::{program, user};

pub(super) const MAX_JOBS: usize = 250_000;
pub(super) const MAX_POOLS: usize = 1000;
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

pub(super) struct Collector<'a> {
    pub errors: DiagnosticsBuilder,
    pub notes: DiagnosticsBuilder,
    pub symbols: Symbols,
    pub dependencies: Dependencies,
    /// Every pool that any file so far has declared or used.
    pools: Vec<PoolSpec>,
    /// What the good files before this one have used of the limits.
    used: Usage,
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

#[derive(Default)]
struct Usage {
    jobs: usize,
    text_bytes: usize,
    settings_bytes: usize,
}

impl<'a> Collector<'a> {
    pub fn new(source: &'a Source, purpose: Purpose, now: Time) -> Self {
        Self {
            errors: DiagnosticsBuilder::default(),
            notes: DiagnosticsBuilder::default(),
            symbols: Symbols::default(),
            dependencies: Dependencies::default(),
            pools: Vec::new(),
            used: Usage::default(),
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

    pub fn is_after_boot(&self) -> bool {
        self.source.is_after_boot
    }

    /// The schedule of the job called `job`, whose name decides what a `~` stands for.
    pub fn cron(&mut self, text: &str, job: &str, zone: &Zone) -> Result<Schedule, CronError> {
        self.cron.schedule(text, job, zone)
    }

    pub fn refuse_expression(&mut self, expression: &Expression, error: CronError) {
        self.errors.add(expression.locate(error.span), error.fault, error.advice);
    }

    /// The pool called `name`. Until its declaration is found, it has one worker.
    pub fn pool(&mut self, name: &str, span: &ByteRange) -> PoolIndex {
        let known = self.pools.iter().position(|pool| pool.name == name);
        if known.is_none() && self.pools.len() == MAX_POOLS {
            let cause = format_args!("more pools than the limit of {MAX_POOLS}");
            self.errors.add(span.clone(), cause, "merge some");
            return PoolIndex::MAIN;
        }
        let position = known.unwrap_or_else(|| {
            self.pools.push(PoolSpec { name: name.to_owned(), workers: NonZeroU32::MIN });
            self.pools.len() - 1
        });
        PoolIndex(position as u16 + 1)
    }

    pub fn declare_pool(&mut self, pool: PoolSpec, span: ByteRange) {
        if let Some(position) = self.pool(&pool.name, &span).0.checked_sub(1) {
            self.pools[usize::from(position)].workers = pool.workers;
        }
        self.symbols.pools.push((pool, span));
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

    /// How many jobs this file may have.
    pub fn job_limit(&self) -> usize {
        MAX_JOBS - self.used.jobs
    }

    pub fn refuse_job_count(&mut self, span: ByteRange) {
        self.symbols.is_incomplete = true;
        let cause = format_args!("more jobs than the limit of {MAX_JOBS}");
        self.errors.add(span, cause, "share the jobs among several daemons");
    }

    /// Whether the settings have passed their size limit, so the reader should stop.
    pub fn is_too_large(&self) -> bool {
        self.used.settings_bytes + self.settings_bytes.0 > MAX_SETTINGS_BYTES
    }

    pub fn add(&mut self, job: &JobDraft) {
        job.settings.hash(&mut self.settings_bytes);
        if self.is_too_large() {
            self.symbols.is_incomplete = true;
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
        }
        self.symbols.job_spans.push(job.name_span.clone());
        self.jobs.push(job.name, job.command, job.schedule, job.settings);
    }

    fn look_for_sendmail(&mut self, job: &JobDraft) {
        if mem::replace(&mut self.has_looked_for_sendmail, true) || self.purpose == Purpose::Import
        {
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

    /// Hands back the text of a further file, if there is room for it.
    pub fn admit(&self, input: &InputFile, text: String) -> Result<String, LoadError> {
        match self.used.text_bytes + text.len() <= MAX_TOTAL_BYTES {
            true => Ok(text),
            false => Err(LoadError::TooLargeInAll { path: input.name() }),
        }
    }

    /// All that was gathered since the previous file.
    pub fn finish_file(
        &mut self,
        input: InputFile,
        text: String,
        file: FileSettings,
    ) -> ParsedFile {
        let jobs =
            mem::take(&mut self.jobs).build(FileSettings { pools: self.pools.clone(), ..file });
        let settings_bytes = mem::take(&mut self.settings_bytes.0);
        self.used.text_bytes += text.len();
        if self.errors.is_empty() {
            self.used.jobs += jobs.len();
            self.used.settings_bytes += settings_bytes;
        }
        // So that a zone which is not known is an error of each file that needs it.
        self.system_zone = None;
        ParsedFile {
            input,
            text,
            jobs,
            symbols: mem::take(&mut self.symbols),
            errors: mem::take(&mut self.errors),
            notes: mem::take(&mut self.notes),
            read_error: None,
            previous: None,
        }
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
