//! Flags that several subcommands share.

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use clap::builder::{FalseyValueParser, PathBufValueParser, TypedValueParser};
use clap::{Args, ValueHint};

use super::Failure;
use super::tips::holds_database_url;
use crate::job::{JobSet, Workers};
use crate::jobfile::{self, FileFormat, Source};
use crate::schedule::Time;
use crate::scheduler::Sizing;

pub const DEFAULT_FILE: &str = "jobs.toml";

/// These work before or after the subcommand.
#[derive(Args)]
#[command(about = None, long_about = None, next_help_heading = "Global options")]
pub struct Globals {
    /// The job file [default: jobs.toml]
    #[arg(short, long, global = true, env = "TASKPOOL_FILE", value_hint = ValueHint::FilePath)]
    pub file: Option<PathBuf>,

    /// A hard limit on runs at once: auto, cpu (N+1), io (2N+1) or a number. Unset, the pool grows
    /// when runs would wait
    #[arg(long, global = true, env = "TASKPOOL_WORKERS", value_name = "SIZE")]
    pub workers: Option<Workers>,

    /// How far the pool may grow
    #[arg(long, global = true, env = "TASKPOOL_MAX_WORKERS", value_name = "N", value_parser = worker_count)]
    pub max_workers: Option<NonZeroU32>,

    /// Where history, logs and the control socket are kept [default: a folder for each job file
    /// under $XDG_STATE_HOME/taskpool]
    #[arg(long, global = true, env = "TASKPOOL_STATE_DIR", value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub state_dir: Option<PathBuf>,

    /// Print JSON
    #[arg(long, global = true, env = "TASKPOOL_JSON", value_parser = FalseyValueParser::new())]
    pub json: bool,
}

fn worker_count(text: &str) -> Result<NonZeroU32, String> {
    match text.parse() {
        Ok(Workers::Exactly(count)) => Ok(count),
        _ => Err(format!("write a number from 1 to {}", Workers::LIMIT)),
    }
}

impl Globals {
    pub fn sizing(&self) -> Result<Sizing, Failure> {
        if let (Some(Workers::Exactly(workers)), Some(max)) = (self.workers, self.max_workers)
            && workers > max
        {
            return Err(Failure::Usage(anyhow!(
                "--workers {workers} is above --max-workers {max}"
            )));
        }
        // This counts affinity and the cgroup's quota.
        let cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32);
        Ok(Sizing { cpus, workers: self.workers, max_workers: self.max_workers })
    }

    /// The file that `-f` names, or else `./jobs.toml` if there is one.
    pub fn file_if_any(&self) -> Option<&Path> {
        self.file.as_deref().or(Some(Path::new(DEFAULT_FILE)).filter(|path| path.exists()))
    }
}

// Which job file to read, and how. A doc comment would replace the subcommand's description.
#[derive(Args, Default)]
pub struct JobFile {
    /// The job file, or a folder of them; a file not named *.toml is read as a crontab [default: jobs.toml]
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(value_parser = PathBufValueParser::new().try_map(refuse_url))]
    pub path: Option<PathBuf>,

    /// The file's dialect [default: by its name]
    #[arg(long, env = "TASKPOOL_FORMAT", ignore_case = true)]
    pub format: Option<FileFormat>,

    /// Take the crontabs that cron would run: /etc/crontab, /etc/cron.d and the users' own. A job
    /// file is read as well only if one is named
    #[arg(long, env = "TASKPOOL_SYSTEM", value_parser = FalseyValueParser::new())]
    pub system: bool,

    /// As root, read files even if others own them or may write to them
    #[arg(long, env = "TASKPOOL_TRUST_FILE", value_parser = FalseyValueParser::new())]
    pub trust_file: bool,
}

/// In `check --cluster URL` the URL is taken as the file, whose error would show the password.
fn refuse_url(path: PathBuf) -> Result<PathBuf, &'static str> {
    if holds_database_url(&path.to_string_lossy()) { Err("it is not a file") } else { Ok(path) }
}

impl JobFile {
    pub fn source(&self, globals: &Globals) -> Source {
        let path = self.path.as_ref().or(globals.file.as_ref());
        let default = if self.system { Source::SYSTEM_CRONTAB } else { DEFAULT_FILE };
        let path = path.cloned().unwrap_or_else(|| default.into());
        let Self { format, trust_file, system, .. } = *self;
        Source { path, format, trust_file, system, ..Source::default() }
    }
}

/// The jobs that `run` would start with. It says which files `run` would leave out.
pub fn load_jobs(source: &Source, now: Time) -> Result<Arc<JobSet>, Failure> {
    let loaded = jobfile::load(source, now)?;
    for file in &loaded.bad_files {
        writeln!(io::stderr(), "note: a file is left out: {}", file.errors.brief())?;
    }
    Ok(loaded.jobs)
}
