//! `taskpool import`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::ValueHint;

use super::screen::confirm;
use super::{Failure, Globals};
use crate::jobfile::{self, FileFormat, Source};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  crontab -l | taskpool import - > jobs.toml
  taskpool import --format supercronic my.crontab")]
pub struct Args {
    /// The crontab, or - for standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    path: PathBuf,

    /// The crontab's dialect [default: by its name]
    #[arg(long, ignore_case = true)]
    format: Option<FileFormat>,
}

pub fn main(args: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    // No job is run, so the file's permissions need no check.
    let source = Source {
        path: args.path,
        format: args.format,
        trust_file: true,
        cluster: false,
        must_be_complete: false,
    };
    let text = jobfile::import(&source, chrono::Utc::now())?;
    let table = globals.json.then(|| text.parse::<toml::Table>()).transpose();
    confirm(globals, &table.context("cannot turn the job file into JSON")?, text.trim_end())
}
