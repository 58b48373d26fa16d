//! Several real daemons on one real PostgreSQL.

mod alerts;
mod audit;
mod booting;
mod connecting;
mod faults;
mod keepers;
mod pipelines;
pub mod postgres;
mod proxy;
mod rules;
mod steering;
mod tls;
mod upgrading;

use std::process::Command;

use self::postgres::Postgres;
use crate::fixture::{Daemon, Folder, Ran, Value, eventually};

const NODES: [&str; 3] = ["a", "b", "c"];

/// Nothing here outlives the machine, so nothing needs to reach its disk.
pub const QUICK: &[&str] = &["fsync=off", "shared_buffers=16MB"];

/// A job file, a database, and the means to start nodes on them.
struct Site {
    folder: Folder,
    postgres: Postgres,
    url: String,
    lease: &'static str,
}

impl Site {
    fn new(jobs: &str) -> Self {
        let mut postgres = Postgres::new();
        postgres.start(QUICK);
        Self { folder: Folder::with_jobs(jobs), url: postgres.url(), postgres, lease: "60s" }
    }

    /// Jobs see the node's name as `$NODE`.
    fn command(&self, node: &str) -> Command {
        let mut command = self.folder.command(&["run", "--json", "--node", node]);
        command.args(["--state-dir", &format!("state-{node}"), "--lease", self.lease]);
        command.env("TASKPOOL_CLUSTER", &self.url).env("NODE", node);
        command
    }

    fn node(&self, node: &str) -> Daemon {
        Daemon::start(&mut self.command(node))
    }

    /// Three nodes that start at the same time.
    fn nodes(&self, arguments: &[&str]) -> [Daemon; 3] {
        std::thread::scope(|scope| {
            NODES
                .map(|node| scope.spawn(|| Daemon::start(self.command(node).args(arguments))))
                .map(|starting| starting.join().unwrap())
        })
    }

    /// Runs a client command against one node.
    fn ask(&self, node: &str, arguments: &[&str]) -> Ran {
        Ran::of(self.folder.command(&["--state-dir", &format!("state-{node}")]).args(arguments))
    }

    /// Oldest first.
    fn history(&self, node: &str, job: &str) -> Vec<Value> {
        let history =
            self.ask(node, &["history", job, "--json", "--all", "--limit", "100000"]).json();
        history.as_array().unwrap().iter().rev().cloned().collect()
    }

    /// Waits until `count` of the job's entries have this value in this field, and returns those.
    #[track_caller]
    fn until(&self, node: &str, job: &str, count: usize, field: &str, value: &str) -> Vec<Value> {
        eventually(&format!("{count} of `{job}` with {field} {value}"), || {
            std::thread::sleep(std::time::Duration::from_millis(40));
            let mut entries = self.history(node, job);
            entries.retain(|entry| entry[field] == value);
            (entries.len() >= count).then_some(entries)
        })
    }

    fn job_status(&self, node: &str, job: &str) -> Value {
        let status = self.ask(node, &["status", "--json"]).json();
        status["jobs"].as_array().unwrap().iter().find(|it| it["name"] == job).unwrap().clone()
    }

    /// Waits until jobs have written `count` lines to the file, and returns all there are.
    #[track_caller]
    fn lines(&self, file: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} lines in `{file}`"), || {
            let lines: Vec<String> = self.folder.read(file).lines().map(str::to_owned).collect();
            (lines.len() >= count).then_some(lines)
        })
    }
}

/// The place in [`NODES`] of this name.
fn place_of(node: &str) -> usize {
    NODES.iter().position(|name| *name == node).unwrap()
}

/// Shuts the nodes down, and returns such events from all of them.
fn all_events(nodes: &mut [Daemon], name: &str, job: &str) -> Vec<Value> {
    nodes.iter_mut().for_each(|node| assert_eq!(node.shut_down(), Some(0)));
    nodes.iter().flat_map(|node| node.seen(name, job)).collect()
}
