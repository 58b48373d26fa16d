//! The `taskpool` program. `docs/architecture.md` explains how these modules fit together.

mod cli;
mod cluster;
mod control;
mod daemon;
mod event;
mod history;
mod job;
mod jobfile;
mod policy;
mod process;
mod schedule;
mod scheduler;
mod simulate;
mod sinks;
mod store;
mod sys;
mod web;

use std::ffi::OsString;
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    match arguments.split_first() {
        Some((name, rest)) if name == process::prepare::NAME => process::prepare::main(rest),
        _ => cli::main(arguments),
    }
}
