//! Creating the tables, and bringing them up to date.

use tokio_postgres::types::Json;

use super::connection::{Connection, Statement};
use super::database::Database;
use super::error::ClusterError;
use crate::cluster::identity;
use crate::policy::{JobState, StateV1};

/// A released script never changes; a new one is added.
const MIGRATIONS: &[&str] = &[include_str!("v1.sql"), include_str!("v2.sql")];

/// Nodes that start together wait for each other. The lock ends with the transaction.
const LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('taskpool'), 0)";
const EXISTS: &str = "
    SELECT FROM pg_tables
    WHERE tablename = 'taskpool_version' AND schemaname = ANY (current_schemas(false))";

/// Of every cluster in the database, since they share the tables.
const LIVING_NODES: &str = "
    SELECT name, process FROM taskpool_nodes WHERE expires > clock_timestamp() ORDER BY name";
const LOCK_NODES: &str = "LOCK TABLE taskpool_nodes IN EXCLUSIVE MODE";

const SET_STATES: &str = "
    INSERT INTO taskpool_jobs (cluster, name, state, schedule, rules, files)
    SELECT *, 0, 0, '{}' FROM unnest($1, $2, $3)
    ON CONFLICT (cluster, name) DO UPDATE SET state = excluded.state, due_at = 'epoch'";

impl Database {
    /// With the tables up to date it changes nothing, and needs no right to create any.
    pub(super) fn migrate(&mut self) -> Result<(), ClusterError> {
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
    if found > 0 && !missing.is_empty() {
        check_for_older_nodes(connection)?;
    }
    for (script, version) in missing.iter().zip(found as i64 + 1..) {
        connection.run_script(script)?;
        if version == 2 {
            convert_states(connection)?;
        }
        connection
            .run(vec![Statement::new("INSERT INTO taskpool_version VALUES ($1)").bind(version)])?;
    }
    connection.run_script("COMMIT")
}

/// Whoever lives on tables that are behind is of an older version, and could not use the new ones.
fn check_for_older_nodes(connection: &mut Connection) -> Result<(), ClusterError> {
    let mut nodes = Vec::new();
    for row in &connection.run(vec![Statement::new(LOCK_NODES), Statement::new(LIVING_NODES)])?[1] {
        if identity::is_alive(row.try_get("process")?) != Some(false) {
            nodes.push(row.try_get("name")?);
        }
    }
    if nodes.is_empty() { Ok(()) } else { Err(ClusterError::OlderNodes(nodes)) }
}

fn convert_states(connection: &mut Connection) -> Result<(), ClusterError> {
    let select = Statement::new("SELECT cluster, name, state FROM taskpool_jobs");
    for rows in connection.run(vec![select])?[0].chunks(2000) {
        let convert = |row: &tokio_postgres::Row| {
            let state = JobState::from(row.try_get::<_, Json<StateV1>>("state")?.0);
            Ok((row.try_get("cluster")?, row.try_get("name")?, state))
        };
        let jobs =
            rows.iter().map(convert).collect::<Result<Vec<(String, String, _)>, ClusterError>>()?;
        let update = Statement::new(SET_STATES)
            .column(&jobs, |it| it.0.clone())
            .column(&jobs, |it| it.1.clone());
        connection.run(vec![update.column(&jobs, |it| Json(it.2.clone()))])?;
    }
    Ok(())
}
