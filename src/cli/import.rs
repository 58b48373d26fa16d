//! `taskpool import`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::ValueHint;

use super::screen::confirm;
use super::{Failure, Globals};
use crate::jobfile::{self, FileFormat, Imported, Source};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  crontab -l | taskpool import - > jobs.toml
  sudo taskpool import --system > jobs.toml
  taskpool import --format supercronic my.crontab")]
pub struct Args {
    /// The crontab, a folder of them, a job file that includes some, or - for standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath, required_unless_present = "system")]
    path: Option<PathBuf>,

    /// Take the crontabs that cron would run: /etc/crontab, /etc/cron.d and the users' own
    #[arg(long)]
    system: bool,

    /// The crontab's dialect [default: by its name]
    #[arg(long, ignore_case = true)]
    format: Option<FileFormat>,
}

pub fn main(args: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    // No job is run, so the file's permissions need no check.
    let Args { path, system, format } = args;
    let path = path.unwrap_or_else(|| Source::SYSTEM_CRONTAB.into());
    let source = Source { path, format, system, trust_file: true, ..Source::default() };
    let Imported { text, notes } = jobfile::import(&source, chrono::Utc::now())?;
    if !notes.items.is_empty() {
        writeln!(anstream::stderr(), "{}\n", notes.styled())?;
    }
    let table = globals.json.then(|| text.parse::<toml::Table>()).transpose();
    confirm(globals, &table.context("cannot turn the job file into JSON")?, text.trim_end())
}
