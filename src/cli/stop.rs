//! `taskpool stop`.

use std::process::ExitCode;

use serde_json::json;
use taskpool::RunState;

use super::screen::confirm;
use super::target::{Access, Target, unexpected};
use super::{Failure, Globals};
use crate::control::protocol::{Request, Response};
use crate::event::run_state_name;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taskpool stop --wait && taskpool run
  taskpool stop --now")]
pub struct Args {
    /// Stop the running jobs, too. Given again, it kills them
    #[arg(long)]
    now: bool,

    /// Return only when the daemon has ended, however long its jobs take
    #[arg(short, long)]
    wait: bool,
}

pub fn main(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let target = Target::find(globals, Access::Act)?;
    let Response::Stopping = target.connect()?.ask(&Request::Stop { now: args.now })? else {
        return Err(unexpected());
    };
    let (state, sentence) = if args.wait {
        target.await_end();
        (RunState::Terminated, "stopped")
    } else if args.now {
        (RunState::Stop, "stopping, and the running jobs too")
    } else {
        (RunState::Shutdown, "stopping once the running jobs have finished")
    };
    confirm(globals, &json!({ "state": run_state_name(state) }), sentence)
}
