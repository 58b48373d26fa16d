//! The table of undelivered alerts. Each belongs to the node that is trying to deliver it.

use rustc_hash::FxHashSet;
use tokio_postgres::Row;

use super::connection::{Bytes, Statement};
use super::database::Database;
use super::error::ClusterError;
use crate::event::{AlertChange, Notification};

/// It goes to the node that has the job's earlier ones, or a recovery could overtake its failure.
const ADD: &str = "
    INSERT INTO taskpool_alerts (cluster, key, job, count, alert, node)
    SELECT $1, $2, $3, $4, $5, coalesce(min(node), $6)
    FROM taskpool_alerts WHERE cluster = $1 AND job = $3
    ON CONFLICT DO NOTHING";

const UPDATE: &str =
    "UPDATE taskpool_alerts SET count = $3, alert = $4 WHERE cluster = $1 AND key = $2";

const REMOVE: &str = "DELETE FROM taskpool_alerts WHERE cluster = $1 AND key = ANY ($2)";

/// Those of a node that is gone are left to a node whose file has the job, if there is one.
const CLAIM: &str = "
    UPDATE taskpool_alerts SET node = $2
    WHERE cluster = $1 AND key = ANY (ARRAY(
        SELECT key FROM taskpool_alerts AS alert
        WHERE cluster = $1 AND key <> ALL ($3) AND (node = $2 OR (
            NOT $4
            AND NOT EXISTS (SELECT FROM taskpool_nodes WHERE id = alert.node AND NOT is_gone)
            AND NOT EXISTS (SELECT FROM taskpool_jobs WHERE cluster = $1 AND name = alert.job
                                                        AND files <> '{}' AND $5 <> ALL (files))))
        FOR UPDATE SKIP LOCKED))
    RETURNING alert";

pub(super) const COUNT: &str =
    "SELECT coalesce(sum(count), 0)::bigint FROM taskpool_alerts WHERE cluster = $1";

impl Database {
    pub(super) fn alert_writes(&self, changes: &[AlertChange]) -> Vec<Statement> {
        let (mut statements, mut removed) = (Vec::new(), Vec::new());
        let statement = |sql, it: &Notification| self.connection.statement(sql).bind(it.key());
        let content = |statement: Statement, it: &Notification| {
            statement.bind(it.count().cast_signed()).bind(Bytes::from(it.to_json().into_bytes()))
        };
        for change in changes {
            match change {
                AlertChange::Add(it) => {
                    let add = content(statement(ADD, it).bind(it.job.clone()), it);
                    statements.push(add.bind(self.node().0));
                }
                AlertChange::Update(it) => statements.push(content(statement(UPDATE, it), it)),
                AlertChange::Remove(key) => removed.push(key.clone()),
            }
        }
        if !removed.is_empty() {
            statements.insert(0, self.connection.statement(REMOVE).bind(removed));
        }
        statements
    }

    /// Takes the alerts that are this node's or nobody's, apart from those that it has already.
    pub(super) fn alert_claim(&self, known: &FxHashSet<String>) -> Statement {
        (self.connection.statement(CLAIM).bind(self.node().0))
            .bind(Vec::from_iter(known.iter().cloned()))
            .bind(self.heartbeat.is_draining)
            .bind(self.heartbeat.file.cast_signed())
    }

    /// For a node that will make no further scheduling transaction.
    pub fn save_alerts(&mut self, changes: &[AlertChange]) -> Result<(), ClusterError> {
        if !changes.is_empty() {
            self.connection.begin(self.alert_writes(changes))?;
            self.connection.run(vec![Statement::new("COMMIT")])?;
        }
        Ok(())
    }
}

pub(super) fn read(rows: &[Row]) -> Result<Vec<Notification>, ClusterError> {
    let read = |row: &Row| Ok(Notification::from_json(row.try_get("alert")?));
    rows.iter().map(read).filter_map(Result::transpose).collect()
}
