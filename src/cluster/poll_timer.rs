//! When a node next goes to the database.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};

use super::postgres::CommitResult;
use crate::schedule::Time;
use crate::scheduler::FreeWorkers;

/// A pooler carries no notifications, so a node polls this often for what others have left.
const IDLE_POLL: Duration = Duration::from_secs(1);
/// With runs going, it looks for `cancel` and saves their output this often.
const BUSY_POLL: Duration = Duration::from_millis(250);
/// A node with no worker for an instant leaves it to the others for this long.
pub const OVERDUE: Duration = Duration::from_millis(250);
/// For each other node, how long a node may wait after an instant is due. The wait is drawn anew each
/// time, so that runs spread, and a hundred nodes do not all ask at once.
const STAGGER: Duration = Duration::from_micros(400);
/// For each other node, how long a node waits after it came for work and found none. That bounds
/// the transactions that a whole cluster runs in vain.
const EMPTY_BACK_OFF: Duration = Duration::from_millis(1);
/// While work is due but locked by others, the wait doubles from the first to the second.
const CONTENTION: (Duration, Duration) = (Duration::from_millis(4), Duration::from_millis(100));
/// A node that has filled its workers with a batch waits this long for all of it to end. A burst of
/// short jobs then takes a few full transactions instead of one for each run.
const BATCH_WAIT: Duration = Duration::from_millis(4);

pub struct PollTimer {
    renewal_period: Duration,
    last_transaction: Instant,
    /// When a transaction last read the rows of the runs that are going.
    last_watch: Instant,
    /// What the last transaction saw ahead, by this host's steady clock.
    due: Option<Instant>,
    ready: Option<Instant>,
    closed_lanes: Vec<String>,
    /// A pool has a worker for a job that the last transaction did not have.
    has_pool_work: bool,
    not_before: Instant,
    contention: Duration,
    has_filled_up: bool,
    /// The last transaction left work that was due, or left the node with no free worker.
    is_behind: bool,
}

/// How a transaction went.
pub struct TransactionSummary<'a> {
    pub committed: &'a CommitResult,
    /// The database's time during the transaction, and how far this host's clock is ahead of it.
    pub clock: (Time, TimeDelta),
    pub closed_lanes: Vec<String>,
    pub has_pool_work: bool,
    pub has_watched: bool,
    pub has_filled_up: bool,
    pub other_nodes: u32,
}

impl PollTimer {
    pub fn new(renewal_period: Duration) -> Self {
        let now = Instant::now();
        Self {
            renewal_period,
            last_transaction: now,
            last_watch: now,
            due: Some(now),
            ready: None,
            closed_lanes: Vec::new(),
            has_pool_work: false,
            not_before: now,
            contention: Duration::ZERO,
            has_filled_up: false,
            is_behind: false,
        }
    }

    /// Makes the next transaction due now.
    pub fn hurry(&mut self) {
        (self.has_pool_work, self.not_before) = (true, Instant::now());
    }

    /// Until when to put off the next transaction while runs are going.
    pub fn batch_wait(&self) -> Option<Instant> {
        Some(self.last_transaction + BATCH_WAIT)
            .filter(|&end| self.has_filled_up && end > Instant::now())
    }

    pub fn is_time_to_watch(&self) -> bool {
        self.last_watch.elapsed() >= BUSY_POLL / 2
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub fn sees_nothing_ahead(&self) -> bool {
        self.due.or(self.ready).is_none()
    }

    /// Whether the next transaction may find instants that no node has had a worker for.
    pub fn expects_overdue(&self) -> bool {
        self.due.is_some_and(|due| due + OVERDUE <= Instant::now())
    }

    pub fn next_transaction(&self, free: &FreeWorkers, is_busy: bool) -> Instant {
        let poll = if is_busy { BUSY_POLL } else { IDLE_POLL };
        let poll = self.last_transaction + poll.min(self.renewal_period);
        if !free.is_open() {
            return poll;
        }
        let closed = free.closed_lanes();
        let has_opened = self.closed_lanes.iter().any(|lane| !closed.contains(lane));
        let work = match free.total() {
            _ if has_opened => return self.last_transaction,
            0 => self.due.map(|due| due + OVERDUE),
            _ if self.has_pool_work => Some(self.last_transaction),
            _ => self.due.into_iter().chain(self.ready).min(),
        };
        work.map_or(poll, |work| work.max(self.not_before).min(poll))
    }

    pub fn record(&mut self, summary: TransactionSummary) {
        let TransactionSummary { committed, clock: (database_time, offset), other_nodes, .. } =
            summary;
        let (now, wall) = (Instant::now(), Utc::now() - offset);
        let came_for_work = self.due.into_iter().chain(self.ready).any(|time| time <= now);
        let draw = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
        let stagger = (STAGGER * other_nodes).min(OVERDUE / 2).mul_f64(draw);
        // Further off than this, it makes no difference.
        let steady = |time: Time| match (time - wall).to_std() {
            Ok(ahead) => now + ahead.min(2 * IDLE_POLL) + stagger,
            Err(_) => now - (wall - time).to_std().unwrap_or_default().min(OVERDUE),
        };
        (self.due, self.ready) = (committed.due_at.map(steady), committed.ready_at.map(steady));
        (self.last_transaction, self.closed_lanes, self.has_pool_work) =
            (now, summary.closed_lanes, summary.has_pool_work);
        self.has_filled_up = summary.has_filled_up;
        if summary.has_watched {
            self.last_watch = now;
        }

        let is_overdue =
            committed.due_at.into_iter().chain(committed.ready_at).any(|it| it <= database_time);
        self.is_behind = is_overdue || (self.is_behind && !self.closed_lanes.is_empty());
        self.contention = match is_overdue && !committed.made_progress {
            true => (self.contention * 2).clamp(CONTENTION.0, CONTENTION.1),
            false => Duration::ZERO,
        };
        let back_off =
            EMPTY_BACK_OFF * other_nodes * u32::from(came_for_work && !committed.made_progress);
        self.not_before = now + self.contention.max(back_off);
    }
}
