//! Nodes and their files: joining, leases, leaving, and who gives each job its schedule.

use chrono::TimeDelta;
use tokio_postgres::Row;
use tokio_postgres::types::Json;

use super::config::ClusterConfig;
use super::connection::{Connection, Statement};
use super::database::{Database, Heartbeat};
use super::error::ClusterError;
use super::pruning::PruningThread;
use crate::cluster::file::rules_digest;
use crate::cluster::identity;
use crate::control::{NodeState, NodeStatus};
use crate::job::{Attempt, Job};
use crate::policy::{JobState, NodeId};
use crate::schedule::{Time, stable_hash};

/// So many jobs are registered in one transaction.
const REGISTERED_AT_ONCE: usize = 2000;

/// Orders all changes to the cluster's members and files. It ends with the transaction.
const LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('taskpool'), hashtext($1) | 1)";

const RENEW: &str = "
    INSERT INTO taskpool_nodes AS node
        (cluster, id, name, process, file, is_draining, clock_offset_ms, commits, tags,
         started, seen, expires)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $10,
            clock_timestamp(), clock_timestamp(), clock_timestamp() + $9 * interval '1 second')
    ON CONFLICT (id) DO UPDATE
    SET file = $5, is_draining = $6, clock_offset_ms = $7, commits = greatest(node.commits, $8),
        seen = excluded.seen, expires = excluded.expires, is_gone = false";

pub(super) const ALL_STATES: &str = "SELECT name, state FROM taskpool_jobs WHERE cluster = $1";

pub(super) const PEERS: &str = "
    SELECT *, clock_timestamp() AS now FROM taskpool_nodes WHERE cluster = $1
    ORDER BY name, started";

/// A file that is being loaded (`$3`) replaces another schedule; otherwise only one that no living
/// node has. A job that is new, changed or back is due at once, so that a transaction looks at it.
const REGISTER_JOBS: &str = "
    WITH living AS (
        SELECT array_agg(file) AS files FROM taskpool_nodes WHERE cluster = $1 AND NOT is_gone)
    INSERT INTO taskpool_jobs AS job (cluster, name, schedule, rules, files, due_at)
    SELECT $1, name, schedule, rules, ARRAY[$2], 'epoch'
    FROM unnest($4, $5, $6) AS new (name, schedule, rules)
    ON CONFLICT (cluster, name) DO UPDATE
    SET schedule = excluded.schedule, rules = excluded.rules,
        due_at = CASE WHEN job.rules = excluded.rules AND job.files <> '{}' THEN job.due_at
                      ELSE excluded.due_at END,
        files = $2 || ARRAY(SELECT file FROM unnest(job.files) AS file, living
                            WHERE job.schedule = excluded.schedule AND file = ANY (living.files))
    WHERE $2 <> ALL (job.files)
      AND ($3 OR job.schedule = excluded.schedule OR NOT job.files && (TABLE living))";

/// Of the pairs `$3` and `$4`, those whose follower has its schedule from the file `$2`.
const ADD_FOLLOWERS: &str = "
    INSERT INTO taskpool_followers AS link (cluster, leader, follower, schedule)
    SELECT DISTINCT $1, leader, follower, job.schedule
    FROM unnest($3, $4) AS new (leader, follower), LATERAL (
        SELECT schedule FROM taskpool_jobs
        WHERE cluster = $1 AND name = follower AND $2 = ANY (files) LIMIT 1) AS job
    ON CONFLICT (cluster, leader, follower) DO UPDATE SET schedule = excluded.schedule
    WHERE link.schedule <> excluded.schedule";

const FORGET_FOLLOWERS: &str = "
    DELETE FROM taskpool_followers AS link
    WHERE cluster = $1 AND schedule IS DISTINCT FROM (
        SELECT schedule FROM taskpool_jobs WHERE cluster = $1 AND name = link.follower)";

const RETIRE: &str = "
    UPDATE taskpool_jobs SET files = '{}', due_at = 'epoch', ready_at = NULL
    WHERE cluster = $1 AND name = ANY (ARRAY(
        SELECT name FROM taskpool_jobs
        WHERE cluster = $1 AND files <> '{}'
          AND NOT files && ARRAY(SELECT file FROM taskpool_nodes WHERE cluster = $1 AND NOT is_gone)
        ORDER BY name FOR UPDATE))";

/// Every job of the file `$2`, or only those that a clock which was ahead may have put off: their
/// cursor is in the future, or they have none to tell by.
const WAKE_JOBS: &str = "
    UPDATE taskpool_jobs SET due_at = 'epoch'
    WHERE cluster = $1 AND name = ANY (ARRAY(
        SELECT name FROM taskpool_jobs
        WHERE cluster = $1 AND $2 = ANY (files) AND due_at > now()
          AND ($3 OR coalesce((state ->> 'cursor')::timestamptz > now() + interval '1 second', true))
        ORDER BY name FOR UPDATE))";

const FORGET_NODES: &str = "
    DELETE FROM taskpool_nodes
    WHERE cluster = $1 AND is_gone AND expires < now() - interval '1 day'";

/// A node's row.
pub struct Peer {
    pub id: NodeId,
    pub file: u64,
    /// Its runs have been recorded as lost.
    pub is_gone: bool,
    pub status: NodeStatus,
}

impl Peer {
    pub(super) fn read(row: &Row) -> Result<Self, ClusterError> {
        let file = row.try_get::<_, i64>("file")?.cast_unsigned();
        let state = match row.try_get("is_draining")? {
            _ if lease_left(row)? <= TimeDelta::zero() => NodeState::Lost,
            true => NodeState::Draining,
            false => NodeState::Up,
        };
        let status = NodeStatus {
            name: row.try_get("name")?,
            tags: row.try_get("tags")?,
            state,
            started: row.try_get("started")?,
            seen: row.try_get("seen")?,
            file: format!("{file:016x}"),
            clock_offset_ms: row.try_get("clock_offset_ms")?,
        };
        Ok(Self { id: NodeId(row.try_get("id")?), file, is_gone: row.try_get("is_gone")?, status })
    }
}

fn lease_left(node: &Row) -> Result<TimeDelta, ClusterError> {
    Ok(node.try_get::<_, Time>("expires")? - node.try_get::<_, Time>("now")?)
}

impl Database {
    /// Connects only when it is first used, which must be by [`Self::join`].
    pub fn new(config: ClusterConfig, file: u64, process: String) -> Result<Self, ClusterError> {
        let now = chrono::Utc::now().to_rfc3339();
        let id = stable_hash(&[&config.name, &config.node, &process, &now].map(|it| it.as_bytes()));
        Ok(Self {
            connection: Connection::new(&config),
            node: NodeId(id.cast_signed()),
            heartbeat: Heartbeat { file, ..Heartbeat::default() },
            commits: 0,
            unconfirmed: None,
            pruning: PruningThread::start(&config)?,
            has_joined: false,
            namesake_seen: None,
            process,
            config,
        })
    }

    /// Brings the tables up to date, and takes the node's name if it does not have it yet.
    pub fn join(&mut self) -> Result<(), ClusterError> {
        self.migrate()?;
        if !self.has_joined {
            self.take_name().inspect_err(|_| self.connection.close())?;
            self.has_joined = true;
        }
        Ok(())
    }

    /// A node that has the name and a good lease may have died with its host. Whether it lives
    /// shows in its process, if that is on this host, or else in whether it renews the lease.
    fn take_name(&mut self) -> Result<(), ClusterError> {
        let (cluster, node) = (self.config.name.clone(), self.config.node.clone());
        let nodes = self
            .connection
            .begin(vec![self.connection.statement(LOCK), self.connection.statement(PEERS)])?;
        for row in &nodes[1] {
            let (process, seen): (&str, Time) = (row.try_get("process")?, row.try_get("seen")?);
            // This process has the name already if the answer to an earlier try was lost.
            let is_namesake =
                row.try_get::<_, &str>("name")? == node && NodeId(row.try_get("id")?) != self.node;
            let is_alive = if is_namesake && lease_left(row)? > TimeDelta::zero() {
                identity::is_alive(process)
            } else {
                Some(false)
            };
            match is_alive {
                Some(false) => {}
                None if *self.namesake_seen.get_or_insert(seen) == seen => {
                    return Err(ClusterError::LeaseNotOver {
                        node,
                        expires: row.try_get("expires")?,
                    });
                }
                _ => return Err(ClusterError::DuplicateNode { cluster, node }),
            }
        }
        let expire = "UPDATE taskpool_nodes SET expires = least(expires, now())
                      WHERE cluster = $1 AND name = $2";
        let expire = self.connection.statement(expire).bind(node);
        self.connection.run(vec![expire, self.renewal(), Statement::new("COMMIT")]).map(drop)
    }

    pub(super) fn renewal(&self) -> Statement {
        (self.connection.statement(RENEW).bind(self.node.0))
            .bind(self.config.node.clone())
            .bind(self.process.clone())
            .bind(self.heartbeat.file.cast_signed())
            .bind(self.heartbeat.is_draining)
            .bind(self.heartbeat.clock_offset.num_milliseconds())
            .bind(self.commits)
            .bind(self.config.lease.as_secs_f64())
            .bind(self.config.tags.clone())
    }

    /// Makes the jobs, which are sorted by name, those of this node's file, and retires the jobs
    /// of files that no node has any more.
    pub fn register_jobs(&mut self, jobs: &[Job], is_loading: bool) -> Result<(), ClusterError> {
        for jobs in jobs.chunks(REGISTERED_AT_ONCE) {
            let register =
                (self.connection.statement(REGISTER_JOBS).bind(self.heartbeat.file.cast_signed()))
                    .bind(is_loading)
                    .column(jobs, |job| job.name().to_owned())
                    .column(jobs, |job| job.schedule().cluster_fingerprint().cast_signed())
                    .column(jobs, |job| rules_digest(job).cast_signed());
            let links = jobs
                .iter()
                .flat_map(|job| job.schedule().leaders().iter().map(move |it| (it, job)));
            let links = Vec::from_iter(links);
            let link =
                (self.connection.statement(ADD_FOLLOWERS).bind(self.heartbeat.file.cast_signed()))
                    .column(&links, |&(leader, _)| leader.clone())
                    .column(&links, |(_, follower)| follower.name().to_owned());
            self.connection.transact([
                self.connection.statement(LOCK),
                self.renewal(),
                register,
                link,
            ])?;
        }
        let [lock, retire, followers, nodes] =
            [LOCK, RETIRE, FORGET_FOLLOWERS, FORGET_NODES].map(|it| self.connection.statement(it));
        self.connection.transact([lock, self.renewal(), retire, followers, nodes]).map(drop)
    }

    /// The jobs of which any of `nodes` has a run.
    pub fn jobs_held_by(
        &mut self,
        nodes: &[NodeId],
    ) -> Result<Vec<(String, JobState)>, ClusterError> {
        let sql = "SELECT name, state FROM taskpool_jobs WHERE cluster = $1 AND holders && $2";
        let [rows] =
            self.connection.transact([self.connection.statement(sql).column(nodes, |it| it.0)])?;
        rows.iter().map(named_state).collect()
    }

    /// Whether the history has the true end of this attempt.
    pub fn has_end_of(&mut self, attempt: &Attempt) -> Result<bool, ClusterError> {
        let sql = "SELECT 1 FROM taskpool_history
                   WHERE (cluster, job, run, attempt) = ($1, $2, $3, $4) AND outcome <> 'lost'";
        let select = self.connection.statement(sql).bind(attempt.job.name().to_owned());
        let select = select.bind(attempt.run.0.cast_signed()).bind(i64::from(attempt.number));
        Ok(self.connection.transact([select])?.iter().any(|rows| !rows.is_empty()))
    }

    /// Has jobs work out their next instants again: all of this node's, or those ahead of the clock.
    pub fn wake_jobs(&mut self, all: bool) -> Result<(), ClusterError> {
        let wake = self.connection.statement(WAKE_JOBS).bind(self.heartbeat.file.cast_signed());
        self.connection.transact([wake.bind(all)]).map(drop)
    }

    /// Returns the jobs' states.
    pub fn leave(&mut self) -> Result<Vec<(String, JobState)>, ClusterError> {
        let sql = "DELETE FROM taskpool_nodes WHERE cluster = $1 AND id = $2";
        let leave = self.connection.statement(sql).bind(self.node.0);
        let [_, jobs] = self.connection.transact([leave, self.connection.statement(ALL_STATES)])?;
        jobs.iter().map(named_state).collect()
    }
}

pub(super) fn named_state(row: &Row) -> Result<(String, JobState), ClusterError> {
    Ok((row.try_get("name")?, row.try_get::<_, Json<_>>("state")?.0))
}
