//! `taskpool run`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::builder::FalseyValueParser;

use super::{Failure, Globals, JobFile};
use crate::cluster::ClusterConfig;
use crate::daemon::{self, Config, DaemonEnd, StateChoice};
use crate::jobfile::Source;
use crate::schedule::parse_duration;
use crate::scheduler::Verdict;
use crate::sinks::console::Style;
use crate::web::ListenAddress;

/// `EX_TEMPFAIL`, which a service manager takes as a reason to start the daemon again.
const DETACHED: u8 = 75;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taskpool run jobs.toml
  sudo taskpool run --system
  taskpool run --watch --grace 30s --json /etc/taskpool/jobs.toml")]
pub struct Args {
    #[command(flatten)]
    file: JobFile,

    /// How long running jobs get to finish at shutdown before they are stopped [default: no limit]
    #[arg(long, env = "TASKPOOL_GRACE", value_name = "DURATION", value_parser = parse_duration)]
    grace: Option<Duration>,

    /// Reload when a file changes, appears or goes
    #[arg(long, env = "TASKPOOL_WATCH", value_parser = FalseyValueParser::new())]
    watch: bool,

    /// On INT, end at once with status 75, and leave running jobs to the next daemon
    #[arg(long, env = "TASKPOOL_DETACH_ON_INT", value_parser = FalseyValueParser::new())]
    detach_on_int: bool,

    /// Print only job output and trouble
    #[arg(short, long, env = "TASKPOOL_QUIET", value_parser = FalseyValueParser::new())]
    quiet: bool,

    /// Print each job's lines bare, with no prefix and no JSON around them
    #[arg(long, env = "TASKPOOL_PASSTHROUGH_LOGS", value_parser = FalseyValueParser::new())]
    passthrough_logs: bool,

    /// Keep no history or logs, catch nothing up, and open no control socket
    #[arg(long, env = "TASKPOOL_NO_STATE", value_parser = FalseyValueParser::new())]
    no_state: bool,

    /// Serve the dashboard, its API, /metrics and /healthz; a bare port means loopback
    #[arg(long, env = "TASKPOOL_LISTEN", value_name = "ADDR")]
    listen: Option<ListenAddress>,

    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Several hosts")]
struct ClusterArgs {
    /// Share the jobs with other hosts, through the PostgreSQL database at this URL
    // Taken as text, since clap would repeat a value that it refuses.
    #[arg(long, env = "TASKPOOL_CLUSTER", hide_env_values = true, value_name = "URL")]
    cluster: Option<String>,

    /// Which hosts belong together
    #[arg(long, env = "TASKPOOL_CLUSTER_NAME", value_name = "NAME", value_parser = parse_name)]
    #[arg(default_value = "default", requires = "cluster")]
    cluster_name: String,

    /// This host's name in the cluster [default: the host name]
    #[arg(long, env = "TASKPOOL_NODE", value_name = "NAME", value_parser = parse_name)]
    #[arg(requires = "cluster")]
    node: Option<String>,

    /// A further name by which a job's `nodes` can choose this host; repeat it, or use commas
    #[arg(long = "tag", env = "TASKPOOL_TAG", value_name = "TAG", value_parser = parse_name)]
    #[arg(value_delimiter = ',', requires = "cluster")]
    tags: Vec<String>,

    /// How long a node may be silent before its runs count as lost
    #[arg(long, env = "TASKPOOL_LEASE", value_name = "DURATION", value_parser = parse_lease)]
    #[arg(default_value = "60s", requires = "cluster")]
    lease: Duration,
}

impl ClusterArgs {
    fn config(self) -> Result<Option<ClusterConfig>, Failure> {
        let Some(url) = self.cluster else { return Ok(None) };
        let url = url.parse().context("the cluster's URL is not valid").map_err(Failure::Usage)?;
        let node = self.node.unwrap_or_else(crate::sys::host_name);
        Ok(Some(ClusterConfig {
            url,
            name: self.cluster_name,
            node,
            tags: self.tags,
            lease: self.lease,
        }))
    }
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_valid = (1..=200).contains(&name.len()) && !name.contains(char::is_control);
    is_valid.then(|| name.to_owned()).ok_or("write printable text of 1 to 200 bytes")
}

fn parse_lease(text: &str) -> anyhow::Result<Duration> {
    let lease = parse_duration(text)?;
    anyhow::ensure!((1..=86_400).contains(&lease.as_secs()), "a lease lasts from 1s to 24h");
    Ok(lease)
}

pub fn main(args: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let cluster = args.cluster.config()?;
    let end = daemon::run(Config {
        source: Source {
            cluster: cluster.is_some(),
            must_be_complete: true,
            ..args.file.source(globals)
        },
        sizing: globals.sizing()?,
        grace: args.grace,
        watch: args.watch,
        detach_on_int: args.detach_on_int,
        state: match &globals.state_dir {
            _ if args.no_state => StateChoice::Off,
            Some(folder) => StateChoice::Named(folder.clone()),
            None => StateChoice::Default,
        },
        listen: args.listen,
        cluster,
        style: Style { json: globals.json, quiet: args.quiet, passthrough: args.passthrough_logs },
    })?;
    Ok(match end {
        DaemonEnd::Detached => ExitCode::from(DETACHED),
        DaemonEnd::Verdict(Verdict::Clean) => ExitCode::SUCCESS,
        DaemonEnd::Verdict(Verdict::RunFailed | Verdict::Interrupted | Verdict::Unsaved) => {
            ExitCode::FAILURE
        }
    })
}
