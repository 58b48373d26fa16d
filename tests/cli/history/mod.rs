//! One suite for history, output and retention, which runs against both databases.

mod reading;
mod retention;

use crate::fixture::*;
use crate::host::*;

impl Host {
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
