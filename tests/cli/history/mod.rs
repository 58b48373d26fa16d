//! One suite for history, output and retention, which runs against both databases.

/// Makes two tests of each function: one on SQLite, and one on PostgreSQL.
macro_rules! on_both_databases {
    ($($promise:ident),* $(,)?) => {
        mod sqlite {$(
            #[test]
            fn $promise() {
                super::$promise(super::Database::Sqlite);
            }
        )*}
        mod postgres {$(
            #[test]
            #[ignore = "needs PostgreSQL"]
            fn $promise() {
                super::$promise(super::Database::Postgres);
            }
        )*}
    };
}

mod reading;
mod retention;

use crate::cluster::postgres::Postgres;
use crate::fixture::*;

enum Database {
    Sqlite,
    Postgres,
}

/// A daemon on its own, or as the only node of a cluster.
struct Host {
    daemon: Daemon,
    folder: Folder,
    postgres: Option<Postgres>,
}

/// A job that runs whatever [`Host::run`] has last written for it.
fn scripted(name: &str, keys: &str) -> String {
    format!(
        "[jobs.{name}]\nmanual = true\nlog = 'none'\ntimeout = '5m'\ncommand = '. ./{name}.sh'\n{keys}\n"
    )
}

impl Host {
    fn start(database: Database, jobs: &str) -> Self {
        let folder = Folder::with_jobs(jobs);
        let mut command = folder.command(&["run", "--json"]);
        let postgres = matches!(database, Database::Postgres).then(|| {
            let mut postgres = Postgres::new();
            postgres.start(crate::cluster::QUICK);
            command.env("TASKPOOL_CLUSTER", postgres.url());
            postgres
        });
        Self { daemon: Daemon::start(&mut command), folder, postgres }
    }

    /// Runs a client command, split at spaces.
    fn ask(&self, command: &str) -> Ran {
        self.folder.taskpool(&command.split(' ').collect::<Vec<_>>())
    }

    fn reload(&self, jobs: &str) {
        self.folder.write("jobs.toml", jobs);
        self.ask("reload").with_status(0);
    }

    /// Starts a run of the script, and returns its id.
    fn begin(&self, job: &str, script: &str) -> u64 {
        self.folder.write(&format!("{job}.sh"), script);
        self.ask(&format!("trigger {job} --json")).json()["run"].as_u64().unwrap()
    }

    /// Runs the script to its end, retries included, and returns the run's id.
    fn run(&self, job: &str, script: &str) -> u64 {
        let run = self.begin(job, script);
        self.ask(&format!("logs {job} --follow --run {run}")).with_status(0);
        run
    }

    /// What `history --json` lists with these arguments, oldest first.
    fn entries(&self, arguments: &str) -> Vec<Value> {
        let listed = self.ask(format!("history --json {arguments}").trim_end()).json();
        listed.as_array().unwrap().iter().rev().cloned().collect()
    }

    fn runs(&self, arguments: &str) -> Vec<u64> {
        self.entries(arguments).iter().map(|entry| entry["run"].as_u64().unwrap()).collect()
    }

    #[track_caller]
    fn output(&self, job: &str, run: u64) -> String {
        self.ask(&format!("logs {job} --run {run}")).with_status(0).stdout
    }

    /// How many runs have output in the database, whether or not an entry leads to it.
    fn runs_with_output(&self) -> u32 {
        let Some(postgres) = &self.postgres else {
            let database = crate::state::database(&self.folder);
            let count = "SELECT count(DISTINCT run) FROM output";
            return database.query_row(count, [], |row| row.get(0)).unwrap();
        };
        postgres.query("SELECT count(DISTINCT run) FROM taskpool_output").parse().unwrap()
    }
}

fn omitted(bytes: usize) -> String {
    format!("[… {bytes} bytes omitted …]\n")
}
