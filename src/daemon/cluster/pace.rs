//! When a node takes its next turn.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};

use crate::cluster::CommitResult;
use crate::policy::Vacancies;
use crate::schedule::Time;

/// A pooler carries no notifications, so a node looks this often for what others have left.
const IDLE_LOOK: Duration = Duration::from_secs(1);

/// With runs going, it looks for `cancel` and saves their output this often.
const BUSY_LOOK: Duration = Duration::from_millis(250);

/// A node with no worker for an instant leaves it to the others for this long.
pub const NEGLECT: Duration = Duration::from_millis(250);

/// For each other node, how long a node may hang back from an instant. Who goes first is drawn
/// anew each time, so runs spread, and a hundred nodes do not all ask at once.
const STAGGER: Duration = Duration::from_micros(400);

/// For each other node, how long a node stays away after it came for work and found none. That
/// bounds the turns that a whole cluster takes in vain.
const ABSENCE: Duration = Duration::from_millis(1);

/// While work is due but locked by others, the wait doubles from the first to the second.
const CONTENTION: (Duration, Duration) = (Duration::from_millis(4), Duration::from_millis(100));

/// A turn that has filled the node's workers with a batch waits this long for all of it to end. A
/// burst of short jobs then takes a few full turns instead of one for each run.
const LINGER: Duration = Duration::from_millis(4);

pub struct Pace {
    renewal_period: Duration,
    last_turn: Instant,
    /// When a turn last read the rows of the runs that are going.
    last_watch: Instant,
    /// What the last turn saw ahead, by this host's steady clock.
    due: Option<Instant>,
    ready: Option<Instant>,
    closed_lanes: Vec<String>,
    /// A pool has called for a job that the last turn did not have.
    is_called: bool,
    not_before: Instant,
    contention: Duration,
    has_filled_up: bool,
}

/// How a turn went.
pub struct Lap<'a> {
    pub outlook: &'a CommitResult,
    /// The database's time during the turn, and how far this host's clock is ahead of it.
    pub clock: (Time, TimeDelta),
    pub closed_lanes: Vec<String>,
    pub is_called: bool,
    pub has_watched: bool,
    pub has_filled_up: bool,
    pub other_nodes: u32,
}

impl Pace {
    pub fn new(renewal_period: Duration) -> Self {
        let now = Instant::now();
        Self {
            renewal_period,
            last_turn: now,
            last_watch: now,
            due: Some(now),
            ready: None,
            closed_lanes: Vec::new(),
            is_called: false,
            not_before: now,
            contention: Duration::ZERO,
            has_filled_up: false,
        }
    }

    /// Makes the next turn due now.
    pub fn hurry(&mut self) {
        (self.is_called, self.not_before) = (true, Instant::now());
    }

    /// Until when to put off the next turn while runs are going.
    pub fn linger(&self) -> Option<Instant> {
        Some(self.last_turn + LINGER).filter(|&end| self.has_filled_up && end > Instant::now())
    }

    pub fn is_time_to_watch(&self) -> bool {
        self.last_watch.elapsed() >= BUSY_LOOK / 2
    }

    pub fn sees_nothing_ahead(&self) -> bool {
        self.due.or(self.ready).is_none()
    }

    /// Whether the next turn may find instants that no node has had a worker for.
    pub fn expects_neglect(&self) -> bool {
        self.due.is_some_and(|due| due + NEGLECT <= Instant::now())
    }

    pub fn next_turn(&self, vacancies: &Vacancies, is_busy: bool) -> Instant {
        let look = if is_busy { BUSY_LOOK } else { IDLE_LOOK };
        let look = self.last_turn + look.min(self.renewal_period);
        if !vacancies.is_open() {
            return look;
        }
        let closed = vacancies.closed_lanes();
        let has_opened = self.closed_lanes.iter().any(|lane| !closed.contains(lane));
        let work = match vacancies.total() {
            _ if has_opened => return self.last_turn,
            0 => self.due.map(|due| due + NEGLECT),
            _ if self.is_called => Some(self.last_turn),
            _ => self.due.into_iter().chain(self.ready).min(),
        };
        work.map_or(look, |work| work.max(self.not_before).min(look))
    }

    pub fn record(&mut self, lap: Lap) {
        let Lap { outlook, clock: (database_time, offset), other_nodes, .. } = lap;
        let (now, wall) = (Instant::now(), Utc::now() - offset);
        let came_for_work = self.due.into_iter().chain(self.ready).any(|time| time <= now);
        let draw = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
        let stagger = (STAGGER * other_nodes).min(NEGLECT / 2).mul_f64(draw);
        // Further off than this, it makes no difference.
        let steady = |time: Time| match (time - wall).to_std() {
            Ok(ahead) => now + ahead.min(2 * IDLE_LOOK) + stagger,
            Err(_) => now - (wall - time).to_std().unwrap_or_default().min(NEGLECT),
        };
        (self.due, self.ready) = (outlook.due_at.map(steady), outlook.ready_at.map(steady));
        (self.last_turn, self.closed_lanes, self.is_called) =
            (now, lap.closed_lanes, lap.is_called);
        self.has_filled_up = lap.has_filled_up;
        if lap.has_watched {
            self.last_watch = now;
        }

        let is_overdue =
            outlook.due_at.into_iter().chain(outlook.ready_at).any(|it| it <= database_time);
        self.contention = match is_overdue && !outlook.made_progress {
            true => (self.contention * 2).clamp(CONTENTION.0, CONTENTION.1),
            false => Duration::ZERO,
        };
        let absence = ABSENCE * other_nodes * u32::from(came_for_work && !outlook.made_progress);
        self.not_before = now + self.contention.max(absence);
    }
}
