//! The state folder and the commands that steer a daemon.

mod control;
mod crash;
mod faults;
mod finding;
mod folder;
mod history;
mod keepers;
mod restart;
mod restart_command;
mod socket;
mod unsaved;
mod version_1;

use std::path::PathBuf;

use crate::fixture::*;

/// A job that goes on until the file `open` exists.
const GATED: &str = "echo in; until [ -e open ]; do sleep 0.02; done; echo out";

/// A job that is caught up, and adds each due instant that it serves to the file `ticks`.
const LOGGED_TICK: &str =
    "[jobs.tick]\nevery = '100ms'\ncatch_up = 'all'\ncommand = 'echo $TASKPOOL_DUE >> ticks'\n";

fn manual(name: &str, command: &str, more: &str) -> String {
    format!("[jobs.{name}]\nmanual = true\ncommand = '''{command}'''\n{more}\n")
}

/// The default state folder of the one job file that has run.
pub fn state_folder(folder: &Folder) -> PathBuf {
    let mut folders = std::fs::read_dir(folder.path(".local/state/taskpool")).unwrap();
    folders.next().unwrap().unwrap().path()
}

pub fn database(folder: &Folder) -> rusqlite::Connection {
    rusqlite::Connection::open(state_folder(folder).join("state.db")).unwrap()
}

/// What `history --json` lists with these arguments, oldest first.
#[track_caller]
fn entries(folder: &Folder, arguments: &[&str]) -> Vec<Value> {
    let listed = Ran::of(folder.command(&["history", "--json"]).args(arguments)).json();
    listed.as_array().unwrap().iter().rev().cloned().collect()
}

#[track_caller]
fn job_status(folder: &Folder, name: &str) -> Value {
    let status = folder.taskpool(&["status", "--json"]).json();
    status["jobs"].as_array().unwrap().iter().find(|job| job["name"] == name).unwrap().clone()
}

/// Runs a command, split at spaces, that must end with `status`.
#[track_caller]
fn ends(folder: &Folder, command: &str, status: i32) -> Ran {
    folder.taskpool(&command.split(' ').collect::<Vec<_>>()).with_status(status)
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
fn assert_each_line_is_new(text: &str) {
    let mut seen = std::collections::HashSet::new();
    text.lines().for_each(|line| assert!(seen.insert(line), "{line} comes twice in:\n{text}"));
}

fn kill(mut daemon: Daemon) {
    daemon.signal(Signal::KILL);
    assert_eq!(daemon.wait(), None);
}
