//! `taskpool dashboard`.

use std::process::ExitCode;

use serde_json::json;

use super::screen::confirm;
use super::target::{ask, unexpected};
use super::{Failure, Globals};
use crate::control::protocol::{Request, Response};

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  xdg-open \"$(taskpool dashboard)\"")]
pub struct Args {}

pub fn main(globals: &Globals) -> Result<ExitCode, Failure> {
    let Response::Dashboard { link } = ask(globals, &Request::Dashboard)? else {
        return Err(unexpected());
    };
    confirm(globals, &json!({ "link": link }), link)
}
