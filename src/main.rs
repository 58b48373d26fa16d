//! The `taskpool` program. `docs/architecture.md` explains how these modules fit together.

mod cli;
mod cluster;
mod control;
mod daemon;
mod event;
mod history;
mod job;
mod jobfile;
mod keeper;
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
    match arguments.first().map(|name| name.as_encoded_bytes()) {
        Some(name) if name == keeper::fork_server::NAME.to_bytes() => keeper::fork_server::main(),
        _ => cli::main(arguments),
    }
}
