//! Every key of the job file. Their descriptions are what editors show, through the JSON Schema.

use std::time::Duration;

use taskpool::Workload;

use super::table::{Context, Item, Key, KeyValue, Value, keys};
use super::values::{
    Address, Addresses, ByteSize, CatchUpMode, CommandLine, Count, CpuLimit, DateTimeText,
    EnvTable, ExitCodes, FilePath, Include, JobNames, Nice, NodeNames, NonZeroDuration,
    OptionalPeriod, OverlapMode, Params, Shell, Url, UserName, VariableName,
};
use crate::job::{
    Backoff, Dir, Log, MailOn, OnShutdown, PoolIndex, RetryOn, Scope, StopSignal, WebhookFormat,
    Workers,
};
use crate::schedule::Zone;

const MAX_WORKERS: u32 = Workers::LIMIT;

keys! {
    /// The keys at the top of the file, outside any table.
    TopKeys {
        /// The size of the main pool: auto, cpu, io or a number. Unset, the pool grows when jobs would wait.
        workers: Workers,
        /// How far the main pool may grow.
        max_workers: Count<1, MAX_WORKERS>,
        /// Further job files and crontabs, such as "jobs.d/*.toml", relative to this file.
        include: Vec<Include>,
    }
}

keys! {
    /// The keys of `[pools.NAME]`.
    PoolKeys {
        /// How many of the pool's jobs may run at once. With 1 the pool is a lock.
        workers: Count<1, MAX_WORKERS>,
    }
}

keys! {
    /// The keys of `[retention]`.
    RetentionKeys {
        /// How long runs stay in the history. Default: 90d.
        max_age: NonZeroDuration,
        /// How many runs of each job stay in the history. Default: 1000.
        runs_per_job: Count<1, 1_000_000>,
        /// How much output is kept, of all jobs together. Default: 1GiB.
        max_output: ByteSize<0>,
    }
}

keys! {
    /// What a job runs and when: the keys that `[defaults]` cannot have.
    OwnKeys {
        /// What to run: a string for the shell, or an array of a program and its arguments.
        command: CommandLine,
        /// A cron expression, such as "30 2 * * mon-fri" or "@daily".
        cron: String,
        /// A fixed rate, on multiples of the period since the Unix epoch, or counted from initial_delay.
        every: NonZeroDuration,
        /// Runs at start-up, then this long after each run ends.
        fixed_delay: NonZeroDuration,
        /// Runs once, at this date and time.
        at: DateTimeText,
        /// The time from start-up to the first run of every or fixed_delay. Alone, it gives one run.
        initial_delay: Duration,
        /// Runs after these jobs have succeeded, for the instant that all of them have reached.
        after: JobNames,
        /// Runs only on `taskpool trigger`.
        manual: bool,
    }
}

keys! {
    /// The keys that a job can take from `[defaults]`.
    SharedKeys {
        /// With false, the job is never due. Default: true.
        enabled: bool,
        /// What the job is for.
        description: String,
        /// Also runs once at start-up, but not on a reload. Default: false.
        run_at_start: bool,
        /// An IANA time zone, such as "Europe/Berlin". Default: the system's.
        timezone: Zone,
        /// Delays each run by up to this long, so that a fleet of hosts spreads out.
        jitter: Duration,
        /// Jobs with the same group and jitter get one fixed delay on a host, and so keep their order.
        jitter_group: Option<String>,
        /// What to do when the job is due while a run is going. Default: skip.
        overlap: OverlapMode,
        /// The most runs at once under overlap = "allow". Default: 16.
        max_instances: Count<1, MAX_WORKERS>,
        /// The most runs waiting under overlap = "queue". Default: 100.
        max_queued: Count<1, 1_000_000>,
        /// Stops an attempt that takes longer than this. Default: none.
        timeout: OptionalPeriod,
        /// The signal that asks a run to stop. Default: TERM.
        stop_signal: StopSignal,
        /// The time from stop_signal to KILL. Default: 10s.
        kill_after: Duration,
        /// How many more attempts follow a failed one. Default: 0.
        retries: Count<0, 1_000_000>,
        /// The wait before the first retry. Default: 10s.
        retry_delay: Duration,
        /// The factor by which each further wait grows. Default: 2.0.
        retry_backoff: Backoff,
        /// The longest wait before a retry. Default: 1h, or retry_delay if that is longer.
        retry_max_delay: Duration,
        /// The outcomes and exit codes that are retried, such as ["timeout", 75]. "lost" may be
        /// added. Default: ["failed", "timeout", "interrupted"].
        retry_on: RetryOn,
        /// The exit codes that mean success. Default: only 0.
        success_codes: ExitCodes,
        /// Which of the instants missed while down or asleep are run afterwards. Default: none.
        catch_up: CatchUpMode,
        /// How far back catch_up reaches. Default: no limit for latest, 24h for all.
        catch_up_window: NonZeroDuration,
        /// Whether shutdown waits for a run that is going, or stops it. Default: wait.
        on_shutdown: OnShutdown,
        /// The named pool to run in. Default: the main one.
        pool: PoolIndex,
        /// Whether the job mostly computes or mostly waits. Default: measured.
        workload: Workload,
        /// The folder to start in. Default: that of the job file.
        dir: Dir,
        /// The program and arguments that a string command is handed to. Default: /bin/sh -c.
        shell: Shell,
        /// Text for the job's standard input. Default: empty.
        stdin: String,
        /// Variables to add to the environment.
        env: EnvTable<String>,
        /// Variables that `taskpool trigger --param` may set, with their defaults.
        params: Params,
        /// A file of NAME=value lines to add to the environment.
        env_file: FilePath,
        /// Variables whose values are read from these files at each run, and masked in output.
        secrets: EnvTable<FilePath>,
        /// The user to run as, with that user's groups and a clean login environment.
        user: UserName,
        /// Variables of taskpool's own environment that a job with a user gets too.
        pass_env: Vec<VariableName>,
        /// The scheduling priority, from -20 (highest) to 19 (lowest).
        nice: Nice,
        /// The most memory that an attempt may use, such as "512MiB". With no delegated cgroup it
        /// bounds each process alone.
        memory_limit: ByteSize<{ 1 << 20 }>,
        /// The most CPUs that an attempt may keep busy, such as 0.5. It needs a delegated cgroup.
        cpu_limit: CpuLimit,
        /// Which of the job's output reaches the console; raw is all of it, with no prefix. Default: all.
        log: Log,
        /// A command to run after a run has failed its last attempt.
        on_failure: Option<CommandLine>,
        /// A command to run after each success.
        on_success: Option<CommandLine>,
        /// A command to run at the first success after an alert.
        on_recovery: Option<CommandLine>,
        /// A URL to which alerts are posted.
        webhook: Option<Url>,
        /// The body that the webhook is sent. Default: auto, which goes by the URL's host.
        webhook_format: WebhookFormat,
        /// A healthchecks.io-style URL, which hears of each start and exit status.
        ping: Option<Url>,
        /// Addresses to mail through sendmail.
        mail_to: Addresses,
        /// The sender of that mail. Default: the job's user.
        mail_from: Option<Address>,
        /// What is mailed: all (output, failures and recoveries), only runs with output, or only a failure. Default: all.
        mail_on: MailOn,
        /// Alerts once when this many runs in a row have failed. Default: on every failure.
        alert_after: Count<1, 1_000_000>,
        /// Alerts when no run has succeeded for this long. Default: none.
        expect_success_every: OptionalPeriod,
        /// With several hosts: whether each instant runs on one of them or on every host. Default: cluster.
        scope: Scope,
        /// With several hosts: the names or tags of those that may run the job. Default: any.
        nodes: NodeNames,
    }
}
