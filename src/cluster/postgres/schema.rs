//! Creating the tables, and bringing them up to date.

use super::connection::{Connection, Statement};
use super::database::Database;
use super::error::ClusterError;

/// A released script never changes; a new one is added.
const MIGRATIONS: &[&str] = &[include_str!("v1.sql"), include_str!("v2.sql")];

/// Nodes that start together wait for each other. The lock ends with the transaction.
const LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('taskpool'), 0)";
const EXISTS: &str = "
    SELECT FROM pg_tables
    WHERE tablename = 'taskpool_version' AND schemaname = ANY (current_schemas(false))";

impl Database {
    /// With the tables up to date it changes nothing, and needs no right to create any.
    pub fn migrate(&mut self) -> Result<(), ClusterError> {
        migrate(&mut self.connection).inspect_err(|_| self.connection.close())
    }
}

fn migrate(connection: &mut Connection) -> Result<(), ClusterError> {
    if connection.begin(vec![Statement::new(LOCK), Statement::new(EXISTS)])?[1].is_empty() {
        connection.run_script("CREATE TABLE taskpool_version (version bigint PRIMARY KEY)")?;
    }
    let found = connection.run(vec![Statement::new("SELECT FROM taskpool_version")])?[0].len();
    let missing = (MIGRATIONS.get(found..))
        .ok_or(ClusterError::NewerSchema { found, known: MIGRATIONS.len() })?;
    for (script, version) in missing.iter().zip(found as i64 + 1..) {
        connection.run_script(script)?;
        connection
            .run(vec![Statement::new("INSERT INTO taskpool_version VALUES ($1)").bind(version)])?;
    }
    connection.run_script("COMMIT")
}
