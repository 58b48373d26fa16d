//! Tips for common mistakes on the command line, such as the syntax of other programs.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, Error, ErrorKind};

const MISPLACED_URL: &str = "only `run --cluster` takes a database's URL\n";

pub fn holds_database_url(text: &str) -> bool {
    text.contains("postgres://") || text.contains("postgresql://")
}

/// Adds a tip to clap's error, where its own would be missing or misleading.
pub fn add_to(mut error: Error, command: &clap::Command, arguments: &[OsString]) -> Error {
    // Clap's error would repeat the password.
    if holds_database_url(&error.to_string()) {
        return Error::raw(error.kind(), MISPLACED_URL);
    }
    let words: Vec<&str> = arguments.iter().skip(1).filter_map(|word| word.to_str()).collect();
    let subcommand = words.iter().copied().find(|word| command.find_subcommand(word).is_some());
    let text_of = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let tip = match (error.kind(), subcommand) {
        (ErrorKind::InvalidSubcommand, _) => for_command(&text_of(ContextKind::InvalidSubcommand)),
        (ErrorKind::UnknownArgument, Some(subcommand)) => {
            for_extra_word(subcommand, &text_of(ContextKind::InvalidArg))
        }
        (ErrorKind::InvalidValue | ErrorKind::MissingRequiredArgument, Some("logs"))
            if words.contains(&"-f") =>
        {
            Some("-f names the job file; to follow the output, write -F".to_owned())
        }
        _ => None,
    };
    if let Some(tip) = tip {
        error.remove(ContextKind::SuggestedSubcommand);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn for_command(word: &str) -> Option<String> {
    let (purpose, command) = match word {
        "start" | "serve" | "daemon" | "up" => ("schedule a job file", "run"),
        "list" | "ls" | "ps" | "jobs" => ("list the running daemon's jobs", "status"),
        "validate" | "lint" | "test" => ("look for mistakes in a job file", "check"),
        "kill" => ("stop a job's runs", "cancel JOB"),
        "exec" => ("run one command", "once -- COMMAND"),
        file if Path::new(file).is_file() => ("schedule that file", &*format!("run {file}")),
        _ => return None,
    };
    Some(format!("to {purpose}, write `taskpool {command}`"))
}

fn for_extra_word(subcommand: &str, word: &str) -> Option<String> {
    match subcommand {
        _ if word.starts_with('-') => None,
        "next" => Some("put the expression in quotes: taskpool next '30 2 * * *'".to_owned()),
        "stop" | "reload" | "dashboard" if Path::new(word).is_file() => {
            Some(format!("to name the daemon by its job file, write `-f {word}`"))
        }
        "stop" => {
            Some(format!("this ends the daemon; for one job, write `taskpool cancel {word}`"))
        }
        _ => None,
    }
}
