//! Who holds the workers of each pool, and who waits for one.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::time::Duration;

use taskpool::{TaskKey, Workload};

use crate::job::{Attempt, PoolSpec, RunId};
use crate::schedule::Time;

/// A pool's place in [`Pools`], which a reload does not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolId(usize);

impl PoolId {
    pub const MAIN: Self = Self(0);
}

/// A place in a pool's line.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub pool: PoolId,
    is_cpu_bound: bool,
    place: Place,
}

/// Ordered by due time, then by position in the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    due: Time,
    sequence_number: u32,
    run: RunId,
}

/// A worker that a run holds.
pub struct Seat {
    pub worker: u32,
    pool: PoolId,
    is_cpu_bound: bool,
    fair_time_at_start: f64,
}

#[derive(Default)]
pub struct Pool {
    pub name: Option<String>,
    /// The size of a named pool; 0 once it has left the file. The main pool's is worked out.
    pub workers: u32,
    /// When each run got its worker, oldest first.
    holders: VecDeque<(Duration, RunId)>,
    cpu_bound_holders: u32,
    /// Numbers of workers that were used and are free again.
    free: BinaryHeap<Reverse<u32>>,
    /// Runs of jobs declared `cpu` have their own line, since they may be passed over.
    cpu_bound_line: BTreeSet<Place>,
    line: BTreeSet<Place>,
    /// When a worker last came free or, if later, when the line formed.
    pub last_progress: Duration,
}

impl Pool {
    pub fn busy(&self) -> u32 {
        self.holders.len() as u32
    }

    pub fn cpu_bound_holders(&self) -> u32 {
        self.cpu_bound_holders
    }

    pub fn waiting(&self) -> u32 {
        (self.line.len() + self.cpu_bound_line.len()) as u32
    }

    pub fn holders(&self) -> impl Iterator<Item = RunId> {
        self.holders.iter().map(|&(_, run)| run)
    }

    /// How many runs have held their worker since `time` or before.
    pub fn held_since(&self, time: Duration) -> u32 {
        self.holders.partition_point(|&(since, _)| since <= time) as u32
    }

    /// The run whose turn it is, when at most `cpu_limit` declared-`cpu` runs may hold workers.
    pub fn next_in_line(&self, cpu_limit: u32) -> Option<RunId> {
        let cpu_bound = self.cpu_bound_line.first().filter(|_| self.cpu_bound_holders < cpu_limit);
        cpu_bound.into_iter().chain(self.line.first()).min().map(|place| place.run)
    }

    fn line_for(&mut self, ticket: &Ticket) -> &mut BTreeSet<Place> {
        if ticket.is_cpu_bound { &mut self.cpu_bound_line } else { &mut self.line }
    }
}

pub struct Pools {
    all: Vec<Pool>,
    /// By the job file's pool index.
    in_file: Vec<PoolId>,
    fair_time: FairTime,
    pub growth_alarm: Option<TaskKey>,
    pub shrink_alarm: Option<TaskKey>,
}

impl Pools {
    pub fn new(cpus: u32) -> Self {
        let fair_time = FairTime { cpus, running: 0, seconds: 0.0, as_of: Duration::ZERO };
        Self {
            all: vec![Pool::default()],
            in_file: Vec::new(),
            fair_time,
            growth_alarm: None,
            shrink_alarm: None,
        }
    }

    /// Takes on a file's named pools. One of the same name as before keeps its holders.
    pub fn configure(&mut self, specs: &[PoolSpec]) {
        self.all.iter_mut().for_each(|pool| pool.workers = 0);
        self.in_file = vec![PoolId::MAIN];
        for spec in specs {
            let known = self.all.iter().position(|pool| pool.name.as_ref() == Some(&spec.name));
            let id = known.unwrap_or_else(|| {
                self.all.push(Pool { name: Some(spec.name.clone()), ..Pool::default() });
                self.all.len() - 1
            });
            self.all[id].workers = spec.workers.get();
            self.in_file.push(PoolId(id));
        }
    }

    pub fn get(&self, id: PoolId) -> &Pool {
        &self.all[id.0]
    }

    pub fn ids(&self) -> impl Iterator<Item = PoolId> + use<> {
        (0..self.all.len()).map(PoolId)
    }

    /// By the job file's pool index.
    pub fn in_file(&self) -> impl Iterator<Item = PoolId> {
        self.in_file.iter().copied()
    }

    /// The ticket for an attempt at a job of the present file.
    pub fn ticket(&self, attempt: &Attempt) -> Ticket {
        let settings = attempt.job.settings();
        Ticket {
            pool: self.in_file[usize::from(settings.pool.0)],
            is_cpu_bound: settings.workload == Some(Workload::CpuBound),
            place: Place {
                due: attempt.due,
                sequence_number: attempt.job.index().0,
                run: attempt.run,
            },
        }
    }

    pub fn line_up(&mut self, ticket: &Ticket, now: Duration) {
        let pool = &mut self.all[ticket.pool.0];
        if pool.waiting() == 0 {
            pool.last_progress = now;
        }
        pool.line_for(ticket).insert(ticket.place);
    }

    pub fn withdraw(&mut self, ticket: &Ticket) {
        self.all[ticket.pool.0].line_for(ticket).remove(&ticket.place);
    }

    pub fn seat(&mut self, ticket: &Ticket, now: Duration) -> Seat {
        self.withdraw(ticket);
        let pool = &mut self.all[ticket.pool.0];
        let worker = pool.free.pop().map_or(pool.busy(), |Reverse(worker)| worker);
        pool.holders.push_back((now, ticket.place.run));
        pool.cpu_bound_holders += u32::from(ticket.is_cpu_bound);
        let fair_time_at_start = self.fair_time.read(now);
        self.fair_time.running += 1;
        Seat { worker, pool: ticket.pool, is_cpu_bound: ticket.is_cpu_bound, fair_time_at_start }
    }

    /// Frees a worker. Returns the CPU seconds that an even split would have given its run.
    pub fn vacate(&mut self, run: RunId, seat: &Seat, now: Duration) -> f64 {
        let pool = &mut self.all[seat.pool.0];
        let at = pool.holders.iter().rposition(|&(_, holder)| holder == run);
        at.and_then(|at| pool.holders.remove(at));
        pool.cpu_bound_holders -= u32::from(seat.is_cpu_bound);
        pool.free.push(Reverse(seat.worker));
        pool.last_progress = now;
        let fair_time = self.fair_time.read(now) - seat.fair_time_at_start;
        self.fair_time.running -= 1;
        fair_time
    }
}

/// A clock that runs at the pace of one run's even share of the CPUs.
struct FairTime {
    cpus: u32,
    running: u32,
    seconds: f64,
    as_of: Duration,
}

impl FairTime {
    fn read(&mut self, now: Duration) -> f64 {
        let share = f64::from(self.cpus) / f64::from(self.running.max(self.cpus));
        self.seconds += now.saturating_sub(self.as_of).as_secs_f64() * share;
        self.as_of = now;
        self.seconds
    }
}
