//! Who holds the workers of each pool, and who waits for one.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;
use taskpool::Workload;

use super::status::PoolStatus;
use crate::event::PoolSize;
use crate::job::{Job, JobIndex, PoolIndex, PoolSpec, RunId};
use crate::schedule::Time;

/// A `delayed` event names no more jobs than this.
pub const NAMED_HOLDERS: usize = 16;

/// A pool's place in [`Pools`], which a reload does not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolId(usize);

impl PoolId {
    pub const MAIN: Self = Self(0);
}

/// A place in a pool's queue. The fields are in the order in which they decide.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuedRun {
    /// Under fair queuing, each [`Burst`] gets one start in a round. Otherwise these two are constant.
    round: u64,
    next_due: Option<Time>,
    due: Time,
    pub job: JobIndex,
    pub run: RunId,
}

/// Runs that came due together, of jobs that next come due together.
type Burst = (Time, Option<Time>);

/// A worker that a run holds.
pub struct Slot {
    pub worker: u32,
    pub pool: PoolId,
    is_cpu_bound: bool,
    fair_time_at_start: f64,
}

#[derive(Default)]
pub struct Pool {
    name: Option<String>,
    /// The size of a named pool; 0 once it has left the file. The main pool's is worked out.
    pub workers: u32,
    /// When each run got its worker, oldest first.
    holders: VecDeque<(Duration, RunId)>,
    pub cpu_bound_holders: u32,
    /// Numbers of workers that were used and are free again.
    free: BinaryHeap<Reverse<u32>>,
    /// Runs of jobs declared `cpu` have the second queue, since they may be passed over.
    queues: [BTreeSet<QueuedRun>; 2],
    /// The round of the latest start, and the last that each waiting burst has a place in.
    round: u64,
    last_rounds: FxHashMap<Burst, u64>,
    /// When a worker last came free or, if later, when the queue formed.
    pub last_progress: Duration,
}

impl Pool {
    pub fn busy(&self) -> u32 {
        self.holders.len() as u32
    }

    pub fn waiting(&self) -> u32 {
        (self.queues[0].len() + self.queues[1].len()) as u32
    }

    pub fn holders(&self) -> impl Iterator<Item = RunId> {
        self.holders.iter().map(|&(_, run)| run)
    }

    /// How many runs have held their worker since `time` or before.
    pub fn held_since(&self, time: Duration) -> u32 {
        self.holders.partition_point(|&(since, _)| since <= time) as u32
    }

    /// The waiting runs in their order, when at most `cpu_limit` declared-`cpu` runs may hold workers.
    pub fn in_line(&self, cpu_limit: u32) -> impl Iterator<Item = QueuedRun> {
        let room = cpu_limit.saturating_sub(self.cpu_bound_holders) as usize;
        let (mut others, mut cpu_bound) =
            (self.queues[0].iter().peekable(), self.queues[1].iter().take(room).peekable());
        std::iter::from_fn(move || {
            let first = cpu_bound.next_if(|it| others.peek().is_none_or(|other| it < other));
            first.or_else(|| others.next()).copied()
        })
    }
}

pub struct Pools {
    all: Vec<Pool>,
    /// By the job file's pool index.
    in_file: Vec<PoolId>,
    queued: FxHashMap<RunId, (PoolId, bool, QueuedRun)>,
    /// Bursts take turns in the main pool, so that a burst cannot hold up a punctual job.
    is_fair: bool,
    fair_time: FairTime,
}

impl Pools {
    pub fn new(cpus: u32) -> Self {
        let fair_time = FairTime { cpus, running: 0, seconds: 0.0, as_of: Duration::ZERO };
        let (in_file, queued) = Default::default();
        Self { all: vec![Pool::default()], in_file, queued, is_fair: false, fair_time }
    }

    /// Takes on a file's named pools. One of the same name as before keeps its holders.
    pub fn configure(&mut self, specs: &[PoolSpec], is_fair: bool) {
        self.all.iter_mut().for_each(|pool| pool.workers = 0);
        (self.in_file, self.is_fair) = (vec![PoolId::MAIN], is_fair);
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

    /// By the job file's pool index.
    pub fn in_file(&self) -> &[PoolId] {
        &self.in_file
    }

    /// The pool of a job of the present file, or of an absent one.
    pub fn of(&self, job: &Job) -> PoolId {
        self.in_file[usize::from(job.settings().pool.0)]
    }

    pub fn is_fair(&self, id: PoolId) -> bool {
        self.is_fair && id == PoolId::MAIN
    }

    pub fn is_queued(&self, run: RunId) -> bool {
        self.queued.contains_key(&run)
    }

    pub fn has_waiting(&self) -> bool {
        !self.queued.is_empty()
    }

    pub fn enqueue(&mut self, job: &Job, run: RunId, (due, next_due): Burst, now: Duration) {
        let (id, is_cpu_bound) = (self.of(job), is_cpu_bound(job));
        let (is_fair, pool) = (self.is_fair(id), &mut self.all[id.0]);
        if pool.waiting() == 0 {
            pool.last_progress = now;
        }
        let mut place = QueuedRun { round: 0, next_due: None, due, job: job.index(), run };
        if is_fair {
            let last = pool.last_rounds.entry((due, next_due)).or_default();
            *last = pool.round.max(*last) + 1;
            (place.round, place.next_due) = (*last, next_due);
        }
        pool.queues[usize::from(is_cpu_bound)].insert(place);
        self.queued.insert(run, (id, is_cpu_bound, place));
    }

    /// Takes the run out of its queue, and returns whether it was in one.
    pub fn withdraw(&mut self, run: RunId) -> bool {
        let Some((id, is_cpu_bound, place)) = self.queued.remove(&run) else { return false };
        let pool = &mut self.all[id.0];
        pool.queues[usize::from(is_cpu_bound)].remove(&place);
        let burst = (place.due, place.next_due);
        if pool.last_rounds.get(&burst) == Some(&place.round) {
            pool.last_rounds.remove(&burst);
        }
        true
    }

    pub fn occupy(&mut self, job: &Job, run: RunId, now: Duration) -> Slot {
        let (id, is_cpu_bound) = (self.of(job), is_cpu_bound(job));
        let round = self.queued.get(&run).map_or(0, |(.., place)| place.round);
        self.withdraw(run);
        let pool = &mut self.all[id.0];
        pool.round = pool.round.max(round);
        let worker = pool.free.pop().map_or(pool.busy(), |Reverse(worker)| worker);
        pool.holders.push_back((now, run));
        pool.cpu_bound_holders += u32::from(is_cpu_bound);
        let fair_time_at_start = self.fair_time.read(now);
        self.fair_time.running += 1;
        Slot { worker, pool: id, is_cpu_bound, fair_time_at_start }
    }

    /// Frees a worker. Returns the CPU seconds that an even split would have given its run.
    pub fn vacate(&mut self, run: RunId, slot: &Slot, now: Duration) -> f64 {
        let pool = &mut self.all[slot.pool.0];
        let at = pool.holders.iter().rposition(|&(_, holder)| holder == run);
        at.and_then(|at| pool.holders.remove(at));
        pool.cpu_bound_holders -= u32::from(slot.is_cpu_bound);
        pool.free.push(Reverse(slot.worker));
        pool.last_progress = now;
        let fair_time = self.fair_time.read(now) - slot.fair_time_at_start;
        self.fair_time.running -= 1;
        fair_time
    }

    /// The main pool first.
    pub fn statuses(&self, main: PoolSize) -> Vec<PoolStatus> {
        let status = |pool: &Pool| {
            let (workers, max_workers) = match pool.name {
                None => (main.workers, main.max_workers),
                Some(_) => (pool.workers, pool.workers),
            };
            let (name, busy, waiting) = (pool.name.clone(), pool.busy(), pool.waiting());
            PoolStatus { name, workers, max_workers, busy, waiting }
        };
        self.all.iter().map(status).filter(|pool| pool.workers > 0 || pool.busy > 0).collect()
    }
}

/// Whether the job counts against the main pool's limit for declared `cpu` work.
pub fn is_cpu_bound(job: &Job) -> bool {
    job.settings().pool == PoolIndex::MAIN && job.settings().workload == Some(Workload::CpuBound)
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
