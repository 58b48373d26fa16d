//! Everything about a job besides its name, command and schedule, with the defaults.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use taskpool::Workload;

use super::{Env, Outcome, StopSignal};
use crate::schedule::Zone;

/// A job's settings. Jobs with equal settings share one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    pub enabled: bool,
    pub description: Option<String>,
    pub zone: Zone,
    pub run_at_start: bool,
    pub jitter: Duration,
    /// Makes the delay the same at every instant, and for every job of the group.
    pub jitter_group: Option<Box<str>>,
    pub overlap: Overlap,
    pub stopping: Stopping,
    pub retry: Retry,
    /// `None` stands for `[0]`.
    pub success_codes: Option<Vec<u8>>,
    pub catch_up: CatchUp,
    pub on_shutdown: OnShutdown,
    pub pool: PoolIndex,
    /// `None` leaves it to measurement.
    pub workload: Option<Workload>,
    pub launch: Launch,
    pub log: Log,
    pub alerts: Option<Box<Alerts>>,
    pub scope: Scope,
    /// In a cluster, the names and tags of the nodes that may run it. Empty means any.
    pub nodes: Vec<String>,
    /// With their defaults.
    pub params: BTreeMap<String, String>,
}

impl Settings {
    /// The defaults, for a job in `zone`.
    pub fn new(zone: Zone) -> Self {
        Self {
            enabled: true,
            description: None,
            zone,
            run_at_start: false,
            jitter: Duration::ZERO,
            jitter_group: None,
            overlap: Overlap::Skip,
            stopping: Stopping::default(),
            retry: Retry::default(),
            success_codes: None,
            catch_up: CatchUp::None,
            on_shutdown: OnShutdown::Wait,
            pool: PoolIndex::MAIN,
            workload: None,
            launch: Launch::default(),
            log: Log::All,
            alerts: None,
            scope: Scope::Cluster,
            nodes: Vec::new(),
            params: BTreeMap::new(),
        }
    }

    /// Whether it counts towards an alert: nobody asked for the run to end this way.
    pub fn is_failure(&self, outcome: Outcome) -> bool {
        outcome.is_failure()
            || (outcome == Outcome::Interrupted && self.on_shutdown == OnShutdown::Wait)
    }

    pub fn is_success(&self, exit_code: i32) -> bool {
        match &self.success_codes {
            None => exit_code == 0,
            Some(codes) => codes.iter().any(|&code| i32::from(code) == exit_code),
        }
    }
}

/// What happens to an instant that comes due while a run is going, or waiting to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Overlap {
    Skip,
    Queue { max_queued: u32 },
    Replace,
    Allow { max_instances: u32 },
}

impl Overlap {
    pub const DEFAULT_MAX_QUEUED: u32 = 100;
    pub const DEFAULT_MAX_INSTANCES: u32 = 16;

    /// How many of a job's runs, from the oldest, may go at the same time.
    pub fn runs_at_once(self) -> usize {
        match self {
            Self::Allow { max_instances } => max_instances as usize,
            Self::Skip | Self::Queue { .. } | Self::Replace => 1,
        }
    }
}

/// When and how an attempt is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stopping {
    pub timeout: Option<Duration>,
    pub signal: StopSignal,
    pub kill_after: Duration,
}

impl Default for Stopping {
    fn default() -> Self {
        Self { timeout: None, signal: StopSignal::Term, kill_after: Duration::from_secs(10) }
    }
}

/// How often, and how soon, a failed attempt is made again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Retry {
    pub retries: u32,
    pub delay: Duration,
    pub backoff: Backoff,
    pub max_delay: Duration,
    pub on: RetryOn,
}

/// Which ends of an attempt are retried.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RetryOn {
    pub outcomes: Cow<'static, [Outcome]>,
    /// Of attempts that failed.
    pub exit_codes: Vec<u8>,
}

impl Default for RetryOn {
    fn default() -> Self {
        let outcomes =
            Cow::Borrowed(&[Outcome::Failed, Outcome::Timeout, Outcome::Interrupted][..]);
        Self { outcomes, exit_codes: Vec::new() }
    }
}

impl RetryOn {
    pub fn includes(&self, outcome: Outcome, exit_code: Option<i32>) -> bool {
        let has_code = self.exit_codes.iter().any(|&code| Some(code.into()) == exit_code);
        self.outcomes.contains(&outcome) || (outcome == Outcome::Failed && has_code)
    }
}

impl Retry {
    /// The wait after attempt number `attempt` (from 1) failed, or `None` if it was the last.
    pub fn delay_after(&self, attempt: u32) -> Option<Duration> {
        (attempt <= self.retries).then(|| {
            let earlier = i32::try_from(attempt - 1).unwrap_or(i32::MAX);
            let growth = self.backoff.factor().powi(earlier).min(f64::MAX);
            Duration::try_from_secs_f64(self.delay.as_secs_f64() * growth)
                .map_or(self.max_delay, |delay| delay.min(self.max_delay))
        })
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            retries: 0,
            delay: Duration::from_secs(10),
            backoff: Backoff(2f64.to_bits()),
            max_delay: Duration::from_secs(3600),
            on: RetryOn::default(),
        }
    }
}

/// A finite factor of at least 1, kept as its bits so that settings can be hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Backoff(u64);

impl Backoff {
    pub fn new(factor: f64) -> Option<Self> {
        (factor.is_finite() && factor >= 1.0).then(|| Self(factor.to_bits()))
    }

    pub fn factor(self) -> f64 {
        f64::from_bits(self.0)
    }
}

/// Which of the instants missed while down or asleep are run afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CatchUp {
    None,
    Latest { window: Option<Duration> },
    All { window: Duration },
}

impl CatchUp {
    pub const DEFAULT_WINDOW_FOR_ALL: Duration = Duration::from_secs(24 * 3600);
}

/// What SHUTDOWN does to a run that is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OnShutdown {
    Wait,
    Stop,
}

/// Which of a job's output reaches the console.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Log {
    All,
    /// All of it, with no prefix and no JSON around it.
    Raw,
    Failures,
    None,
}

/// Where a due instant runs when there are several hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// On one of them.
    Cluster,
    /// On each of them.
    Host,
}

/// How a job's process is set up. Paths are absolute, and no text holds a NUL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Launch {
    pub dir: Dir,
    /// `None` is `/bin/sh -c`, which simple commands skip.
    pub shell: Option<Vec<String>>,
    pub stdin: Option<String>,
    pub env: Env,
    pub env_file: Option<PathBuf>,
    /// Variable names, and the files that hold their values.
    pub secrets: Vec<(String, PathBuf)>,
    pub user: Option<String>,
    /// The names of our own variables that a job with a `user` inherits.
    pub pass_env: Vec<String>,
    pub nice: Option<i8>,
    /// In bytes.
    pub memory_limit: Option<u64>,
    /// In thousandths of a CPU.
    pub cpu_limit: Option<u32>,
}

/// The folder that a job starts in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Dir {
    /// taskpool's own.
    #[default]
    Inherited,
    /// The job's `HOME`, as under cron.
    Home,
    Path(std::sync::Arc<std::path::Path>),
}

/// Who hears about a job's runs, and when.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Alerts {
    pub on_failure: Option<Hook>,
    pub on_success: Option<Hook>,
    pub on_recovery: Option<Hook>,
    pub webhook: Option<String>,
    pub webhook_format: WebhookFormat,
    pub ping: Option<String>,
    pub mail_to: Vec<String>,
    pub mail_from: Option<String>,
    pub mail_on: MailOn,
    /// One alert when this many runs in a row have failed. `None` alerts on every failure.
    pub alert_after: Option<NonZeroU32>,
    pub expect_success_every: Option<Duration>,
}

/// The body that a webhook is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum WebhookFormat {
    /// Chosen by the URL.
    #[default]
    Auto,
    Json,
    Slack,
    Discord,
    Teams,
    GoogleChat,
    Ntfy,
}

/// Which runs are mailed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum MailOn {
    /// Those that printed something, and every alert.
    #[default]
    All,
    /// Only those that printed something, as under cron.
    Output,
    /// Only those that failed.
    Failure,
}

/// A command that reacts to a run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hook {
    text: String,
    is_argv: bool,
}

impl Hook {
    pub fn new(command: super::Command<'_>) -> Self {
        Self { text: command.text().to_owned(), is_argv: command.is_argv() }
    }

    pub fn command(&self) -> super::Command<'_> {
        super::Command::from_parts(&self.text, self.is_argv)
    }
}

/// A pool's place in [`FileSettings::pools`], counted from 1; 0 is the main pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PoolIndex(pub u16);

impl PoolIndex {
    pub const MAIN: Self = Self(0);
}

/// A `[pools.NAME]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolSpec {
    pub name: String,
    pub workers: NonZeroU32,
}

/// A size for the main pool, as the user names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workers {
    Auto,
    For(Workload),
    Exactly(NonZeroU32),
}

impl Workers {
    /// The most workers that a pool can be given.
    pub const LIMIT: u32 = 10_000;
}

impl std::str::FromStr for Workers {
    type Err = InvalidWorkers;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::For(Workload::CpuBound)),
            "io" => Ok(Self::For(Workload::IoBound)),
            number => match number.parse::<NonZeroU32>() {
                Ok(count) if count.get() <= Self::LIMIT => Ok(Self::Exactly(count)),
                _ => Err(InvalidWorkers),
            },
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("write `auto`, `cpu`, `io` or a number from 1 to {}", Workers::LIMIT)]
pub struct InvalidWorkers;

/// How much history the store keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub max_age: Duration,
    pub runs_per_job: u32,
    pub output_bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            max_age: Duration::from_secs(90 * 24 * 3600),
            runs_per_job: 1000,
            output_bytes: 1 << 30,
        }
    }
}

/// What a job file says outside its jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileSettings {
    pub workers: Option<Workers>,
    pub max_workers: Option<NonZeroU32>,
    pub pools: Vec<PoolSpec>,
    pub retention: Retention,
    /// A file is left out for an error, so a job that is absent may not have been removed.
    pub is_partial: bool,
}

impl FileSettings {
    /// The named pool at `index`; `None` for the main one.
    pub fn pool(&self, index: PoolIndex) -> Option<&PoolSpec> {
        self.pools.get(usize::from(index.0).checked_sub(1)?)
    }
}
