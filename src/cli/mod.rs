//! The command line: a file per subcommand, each of which parses flags, calls down and prints.

mod backfill;
mod cancel;
mod check;
mod completions;
mod dashboard;
mod failure;
mod forecast;
mod globals;
mod history;
mod import;
mod init;
mod logs;
mod man;
mod man_jobs;
mod man_page;
mod next;
mod once;
mod pause;
mod reload;
mod rerun;
mod restart;
mod resume;
mod run;
mod schema;
mod screen;
mod simulate;
mod status;
mod stop;
mod table;
mod target;
mod tips;
mod trigger;
mod watermark;
mod workers;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::failure::Failure;
use self::globals::{Globals, JobFile};
use crate::sys;

/// A cron-like job scheduler that is on time, accounts for every due instant and leaves nothing
/// behind
#[derive(Parser)]
#[command(
    name = "taskpool",
    version,
    max_term_width = 100,
    args_override_self = true,
    after_help = "\
Examples:
  taskpool init && taskpool run        Write a starter jobs.toml, and schedule it
  taskpool once --timeout 5m -- make   Run one command under a time limit
  taskpool --workers auto              Show the pool size it would choose, and why"
)]
struct Cli {
    #[command(flatten)]
    globals: Globals,

    #[command(subcommand)]
    command: Option<Verb>,
}

// With `defer`, clap builds only the chosen subcommand's flags. The descriptions are here, not on
// each `Args`, because the list of subcommands in `--help` needs them without those.
#[derive(Subcommand)]
#[command(defer = true)]
enum Verb {
    /// Schedule a job file, in the foreground
    ///
    /// TERM or INT lets running jobs finish; a second one, or QUIT, stops them; a third kills them.
    /// HUP reloads the file.
    Run(run::Args),

    /// Run one command, with a time limit, retries or a lock
    ///
    /// There is no shell, file or state. Standard input and output, the terminal and signals go
    /// straight to the command, and the exit status is the command's: 128+N for signal N, 124 for a
    /// timeout, 126 if it cannot be run, 127 if it is not found, 75 if the lock is held.
    Once(once::Args),

    /// Report every mistake in a job file or crontab, or list its jobs
    ///
    /// Nothing is run. The exit status is 2 if there is an error; notes do not change it.
    Check(check::Args),

    /// Show the coming due instants of a cron expression, or of a file's jobs
    Next(next::Args),

    /// Print a crontab as a job file that gives the same jobs
    Import(import::Args),

    /// Show what a job file would do, without starting anything
    ///
    /// The scheduler's own decisions are played on a manual clock. Each run succeeds after the time
    /// that --duration gives, or else the job's mean in the history, or else one second.
    Simulate(simulate::Args),

    /// Write a starter job file; an existing file is never overwritten
    Init(init::Args),

    /// Print the job file's JSON Schema, with which editors complete and check keys
    Schema(schema::Args),

    /// Show what the running daemon and each of its jobs are doing
    Status(status::Args),

    /// List past runs, skips and misses, newest first
    ///
    /// It also works while the daemon is down.
    History(history::Args),

    /// Print what a job's latest run wrote, on both of its streams
    ///
    /// The first and last 512 KiB of each attempt are kept. It also works while the daemon is down.
    Logs(logs::Args),

    /// Run a job now, under its usual overlap rule and pool
    ///
    /// It runs even while paused, and its schedule is not affected.
    Trigger(trigger::Args),

    /// Run a past run again, with the same due instant, window and parameters
    ///
    /// It waits for its turn, and is never skipped. It can move the watermark forward, never back.
    Rerun(rerun::Args),

    /// Run a job, and those after it, for each instant of its schedule in a past range
    ///
    /// Each run gets the instant before it as its watermark. The job's own schedule and watermark
    /// are not affected, and `cancel` ends the backfill.
    Backfill(backfill::Args),

    /// Show or set where a job's next window starts
    Watermark(watermark::Args),

    /// Stop a job's running runs, and drop those that wait and its backfills
    ///
    /// They get its `stop_signal`, then KILL after `kill_after`, and are not retried.
    Cancel(cancel::Args),

    /// Skip a job's due instants until it is resumed
    ///
    /// A run that is going is left alone. The pause outlasts reloads and restarts.
    Pause(pause::Args),

    /// End a job's pause
    ///
    /// The instants that it skipped are not made up for.
    Resume(resume::Args),

    /// Have the daemon read its job file again
    ///
    /// Running jobs are not disturbed. If the file has errors, they are shown and the old jobs go on.
    Reload(reload::Args),

    /// Replace the daemon with the program that is now at its path, as after an upgrade
    ///
    /// The process id stays, running jobs go on, and no instant is lost. If the new program cannot
    /// run, or refuses the job file, the old daemon goes on.
    Restart(restart::Args),

    /// End the daemon, once its running jobs have finished
    Stop(stop::Args),

    /// Print the link that signs in to the dashboard
    ///
    /// The daemon must have been started with --listen. The link holds its token, so keep it private.
    Dashboard(dashboard::Args),

    /// Print the completion script for a shell
    Completions(completions::Args),

    /// Write the man pages of the commands and of the job file
    Man(man::Args),
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    // `${NAME:-}` in a compose file leaves a variable empty. An empty cluster URL stays an error,
    // since without it every host would run every job.
    sys::variables::unset_if_empty(|name| {
        name.starts_with("TASKPOOL_") && name != "TASKPOOL_CLUSTER"
    });
    let Cli { globals, command } = Cli::try_parse_from(&arguments)
        .unwrap_or_else(|error| tips::add_to(error, &Cli::command(), &arguments).exit());
    let result = match command {
        Some(Verb::Run(args)) => run::main(args, &globals),
        Some(Verb::Once(args)) => once::main(args, &globals),
        Some(Verb::Check(args)) => check::main(&args, &globals),
        Some(Verb::Next(args)) => next::main(&args, &globals),
        Some(Verb::Import(args)) => import::main(args, &globals),
        Some(Verb::Simulate(args)) => simulate::main(&args, &globals),
        Some(Verb::Init(args)) => init::main(args, &globals),
        Some(Verb::Schema(_)) => schema::main(),
        Some(Verb::Status(args)) => status::main(&args, &globals),
        Some(Verb::History(args)) => history::main(args, &globals),
        Some(Verb::Logs(args)) => logs::main(args, &globals),
        Some(Verb::Trigger(args)) => trigger::main(args, &globals),
        Some(Verb::Rerun(args)) => rerun::main(&args, &globals),
        Some(Verb::Backfill(args)) => backfill::main(args, &globals),
        Some(Verb::Watermark(args)) => watermark::main(args, &globals),
        Some(Verb::Cancel(args)) => cancel::main(args, &globals),
        Some(Verb::Pause(args)) => pause::main(args, &globals),
        Some(Verb::Resume(args)) => resume::main(args, &globals),
        Some(Verb::Reload(_)) => reload::main(&globals),
        Some(Verb::Restart(_)) => restart::main(&globals),
        Some(Verb::Stop(args)) => stop::main(&args, &globals),
        Some(Verb::Dashboard(_)) => dashboard::main(&globals),
        Some(Verb::Completions(args)) => completions::main(&args, Cli::command()),
        Some(Verb::Man(args)) => man::main(&args, Cli::command()),
        None if globals.workers.is_some() => workers::main(&globals),
        None => Err(Failure::Explained(Cli::command().render_help().to_string())),
    };
    result.unwrap_or_else(Failure::report)
}
