//! `taskpool init`.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::ValueHint;

use super::globals::DEFAULT_FILE;
use super::screen::confirm;
use super::{Failure, Globals};
use crate::sys::program;

pub const STARTER: &str = include_str!("starter.toml");

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  taskpool init && taskpool run")]
pub struct Args {
    /// Where to write it [default: jobs.toml]
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    path: Option<PathBuf>,
}

pub fn main(args: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let path = args.path.or_else(|| globals.file.clone()).unwrap_or_else(|| DEFAULT_FILE.into());
    let name = path.display().to_string();
    if !path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")) {
        return Err(Failure::Usage(anyhow!(
            "{name} would be read as a crontab: choose a name that ends in .toml"
        )));
    }
    // A system with no bash has BusyBox, whose `sh` takes the same options.
    let has_bash = program::find("bash".as_ref(), program::DEFAULT_PATH.as_ref(), None).is_some();
    let text =
        if has_bash { STARTER.to_owned() } else { STARTER.replace("\"bash\"", "\"/bin/sh\"") };
    let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => anyhow!("{name} exists already, and is left as it is"),
        _ => anyhow!("cannot write {name}: {error}"),
    })?;
    let sentence = format_args!("Wrote {name}. Start it with `taskpool run {name}`.");
    confirm(globals, &serde_json::json!({ "file": name }), sentence)
}
