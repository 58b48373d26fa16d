//! The table of undelivered alerts.

use rusqlite::{Connection, Result, params};
use rustc_hash::FxHashMap;

use crate::event::{AlertChange, Notification};

/// The latest unsaved change to each alert, by its key.
#[derive(Default)]
pub(super) struct AlertWrites(FxHashMap<String, AlertChange>);

impl AlertWrites {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// An alert that is delivered before it is saved never reaches the disk.
    pub fn push(&mut self, change: AlertChange) {
        let key = change.key();
        let change = match (self.0.remove(&key), change) {
            (Some(AlertChange::Add(_)), AlertChange::Remove(_)) => return,
            (Some(AlertChange::Add(_)), AlertChange::Update(it)) => AlertChange::Add(it),
            (_, change) => change,
        };
        self.0.insert(key, change);
    }

    pub fn append(&mut self, later: Self) {
        later.0.into_values().for_each(|change| self.push(change));
    }

    /// The caller holds the transaction.
    pub fn save(&self, db: &Connection) -> Result<()> {
        for (key, change) in &self.0 {
            let (sql, alert) = match change {
                AlertChange::Add(it) => ("REPLACE INTO alerts (key, alert) VALUES (?1, ?2)", it),
                AlertChange::Update(it) => ("UPDATE alerts SET alert = ?2 WHERE key = ?1", it),
                AlertChange::Remove(_) => {
                    db.prepare_cached("DELETE FROM alerts WHERE key = ?")?.execute([key])?;
                    continue;
                }
            };
            db.prepare_cached(sql)?.execute(params![key, alert.to_json()])?;
        }
        Ok(())
    }
}

pub(super) fn load(db: &Connection) -> Result<Vec<Notification>> {
    let mut select = db.prepare("SELECT alert FROM alerts")?;
    let rows =
        select.query_map([], |row| Ok(Notification::from_json(row.get_ref(0)?.as_bytes()?)))?;
    rows.filter_map(Result::transpose).collect()
}
