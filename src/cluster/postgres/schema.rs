//! Creating the tables, and bringing them up to date.

use super::link::{Link, Statement};
use super::{ClusterError, Database};

/// A released script never changes; a new one is added.
const MIGRATIONS: &[&str] = &[include_str!("v1.sql")];

/// Nodes that start together take turns. The lock ends with the transaction.
const LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('taskpool'), 0)";
const EXISTS: &str = "
    SELECT FROM pg_tables
    WHERE tablename = 'taskpool_version' AND schemaname = ANY (current_schemas(false))";

impl Database {
    /// With the tables up to date it changes nothing, and needs no right to create any.
    pub fn migrate(&mut self) -> Result<(), ClusterError> {
        migrate(&mut self.link).inspect_err(|_| self.link.close())
    }
}

fn migrate(link: &mut Link) -> Result<(), ClusterError> {
    if link.begin(vec![Statement::new(LOCK), Statement::new(EXISTS)])?[1].is_empty() {
        link.run_script("CREATE TABLE taskpool_version (version bigint PRIMARY KEY)")?;
    }
    let found = link.run(vec![Statement::new("SELECT FROM taskpool_version")])?[0].len();
    let missing = (MIGRATIONS.get(found..))
        .ok_or(ClusterError::NewerSchema { found, known: MIGRATIONS.len() })?;
    for (script, version) in missing.iter().zip(found as i64 + 1..) {
        link.run_script(script)?;
        link.run(vec![Statement::new("INSERT INTO taskpool_version VALUES ($1)").bind(version)])?;
    }
    link.run_script("COMMIT")
}
