//! A daemon that is on its own or a cluster of one, for promises that hold on both databases.

use std::process::Command;

use crate::cluster::postgres::Postgres;
use crate::fixture::*;

pub enum Database {
    Sqlite,
    Postgres,
}

/// A daemon on its own, or as the only node of a cluster.
pub struct Host {
    pub daemon: Daemon,
    pub folder: Folder,
    pub postgres: Option<Postgres>,
    command: Command,
}

/// A job that runs whatever [`Host::run`] has last written for it.
pub fn scripted(name: &str, keys: &str) -> String {
    format!(
        "[jobs.{name}]\nmanual = true\nlog = 'none'\ntimeout = '5m'\ncommand = '. ./{name}.sh'\n{keys}\n"
    )
}

impl Host {
    pub fn start(database: Database, jobs: &str) -> Self {
        Self::start_with(database, Folder::with_jobs(jobs), &[])
    }

    /// The daemon and the database server both get the `variables`.
    pub fn start_with(database: Database, folder: Folder, variables: &[(&str, &str)]) -> Self {
        let mut command = folder.command(&["run", "--json"]);
        command.envs(variables.iter().copied());
        let postgres = matches!(database, Database::Postgres).then(|| {
            let mut postgres = Postgres::new();
            postgres.variables.extend(variables.iter().map(|it| (it.0.into(), it.1.into())));
            postgres.start(crate::cluster::QUICK);
            command.env("TASKPOOL_CLUSTER", postgres.url());
            postgres
        });
        Self { daemon: Daemon::start(&mut command), folder, postgres, command }
    }

    /// Starts the next daemon, once the last has ended.
    pub fn start_again(&mut self) {
        self.daemon.wait();
        self.daemon = Daemon::start(&mut self.command);
    }

    /// Runs a client command, split at spaces.
    pub fn ask(&self, command: &str) -> Ran {
        self.folder.taskpool(&command.split(' ').collect::<Vec<_>>())
    }

    pub fn reload(&self, jobs: &str) {
        self.folder.write("jobs.toml", jobs);
        self.ask("reload").with_status(0);
    }

    /// Starts a run of the script, and returns its id.
    pub fn begin(&self, job: &str, script: &str) -> u64 {
        self.folder.write(&format!("{job}.sh"), script);
        self.ask(&format!("trigger {job} --json")).json()["run"].as_u64().unwrap()
    }

    /// Runs the script to its end, retries included, and returns the run's id.
    pub fn run(&self, job: &str, script: &str) -> u64 {
        let run = self.begin(job, script);
        self.ask(&format!("logs {job} --follow --run {run}")).with_status(0);
        run
    }

    /// What `history --json` lists with these arguments, oldest first.
    pub fn entries(&self, arguments: &str) -> Vec<Value> {
        let listed = self.ask(format!("history --json {arguments}").trim_end()).json();
        listed.as_array().unwrap().iter().rev().cloned().collect()
    }

    pub fn runs(&self, arguments: &str) -> Vec<u64> {
        self.entries(arguments).iter().map(|entry| entry["run"].as_u64().unwrap()).collect()
    }

    /// Waits until the job has `count` attempts that are over, and returns their outcomes.
    #[track_caller]
    pub fn outcomes(&self, job: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} outcomes of `{job}`"), || {
            let mut entries = self.entries(job);
            entries.retain(|entry| entry["event"] == "finished");
            (entries.len() >= count).then(|| texts(&entries, "outcome"))
        })
    }

    #[track_caller]
    pub fn output(&self, job: &str, run: u64) -> String {
        self.ask(&format!("logs {job} --run {run}")).with_status(0).stdout
    }
}

/// Makes two tests of each function: one on SQLite, and one on PostgreSQL.
macro_rules! on_both_databases {
    ($($(#[$needs:meta])? $promise:ident),* $(,)?) => {
        mod sqlite {$(
            #[test]
            $(#[$needs])?
            fn $promise() {
                super::$promise(crate::host::Database::Sqlite);
            }
        )*}
        mod postgres {$(
            #[test]
            #[ignore = "needs PostgreSQL"]
            fn $promise() {
                super::$promise(crate::host::Database::Postgres);
            }
        )*}
    };
}

pub(crate) use on_both_databases;
