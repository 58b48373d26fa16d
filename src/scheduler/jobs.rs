//! The state of every job on this host, and each job's one timer.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use taskpool::TaskKey;

use super::protocol::{Decision, Options, Record};
use super::reload::Reload;
use super::status::JobStatus;
use crate::job::{Job, JobIndex, JobSet, RunId, Scope};
use crate::policy::{
    self, Command, Context, Followers, JobState, Output, Presence, Progress, StartUp, TICK,
    Upcoming,
};
use crate::schedule::{Schedule, Time};

pub struct JobTable {
    file: Arc<JobSet>,
    /// Jobs that have left the file and are not yet forgotten. Their indices follow the file's.
    absent: Arc<JobSet>,
    /// Jobs that were absent at start-up while a file had an error.
    held_out: FxHashSet<String>,
    /// The start-up that each of those gets when it returns.
    deferred_start: Option<StartUp>,
    followers: Followers,
    has_manual_job: bool,
    /// By index. For an [idle](JobState::is_idle) job this is all that is kept.
    timers: Vec<Option<JobTimer>>,
    entries: FxHashMap<JobIndex, Entry>,
    /// Entries that have changed during the input in hand.
    changed: Vec<JobIndex>,
    /// How many jobs have a next instant or a run.
    active: usize,
    next_run: u64,
    /// When the scheduler started or, if earlier, the time that the clock was set back to.
    pub started: Time,
    is_open: bool,
    options: Options,
}

#[derive(Clone, Copy)]
struct JobTimer {
    /// For an idle job its next due instant, and for any other the timer's time.
    time: Time,
    key: TaskKey,
}

struct Entry {
    /// Shared with the store and with readers of the status, so a change may copy it.
    state: Arc<JobState>,
    is_changed: bool,
}

impl JobTable {
    pub fn new(
        file: Arc<JobSet>,
        absent: Arc<JobSet>,
        next_run: u64,
        options: Options,
        now: Time,
    ) -> Self {
        let held_out = absent.iter().filter(|_| file.file().is_partial);
        Self {
            held_out: held_out.map(|job| job.name().to_owned()).collect(),
            deferred_start: None,
            followers: Followers::new(&file),
            has_manual_job: has_manual_job(&file),
            timers: vec![None; file.len() + absent.len()],
            entries: FxHashMap::default(),
            changed: Vec::new(),
            active: 0,
            next_run: next_run.max(1),
            started: now,
            is_open: true,
            file,
            absent,
            options,
        }
    }

    pub fn file(&self) -> &Arc<JobSet> {
        &self.file
    }

    pub fn followers(&self, leader: JobIndex) -> &[JobIndex] {
        self.followers.of(leader)
    }

    /// Those of absent jobs included.
    pub fn indices(&self) -> impl Iterator<Item = JobIndex> + use<> {
        (0..self.timers.len() as u32).map(JobIndex)
    }

    pub fn job(&self, index: JobIndex) -> Job {
        match index.0.checked_sub(self.file.len() as u32) {
            None => self.file.job(index),
            Some(absent) => self.absent.job(JobIndex(absent)),
        }
    }

    pub fn find(&self, name: &str) -> Option<JobIndex> {
        let absent = || Some(JobIndex(self.absent.index_of(name)?.0 + self.file.len() as u32));
        self.file.index_of(name).or_else(absent)
    }

    /// The present index of a job that may be from an earlier file.
    pub fn index_of(&self, job: &Job) -> Option<JobIndex> {
        if std::ptr::eq(job.set(), &*self.file) { Some(job.index()) } else { self.find(job.name()) }
    }

    /// Whether the file has the job, and has it switched on.
    pub fn is_enabled(&self, index: JobIndex) -> bool {
        index.as_usize() < self.file.len() && self.file.settings(index).enabled
    }

    /// Whether the job is the cluster's to schedule.
    pub fn is_shared(&self, index: JobIndex) -> bool {
        self.options.cluster
            && index.as_usize() < self.file.len()
            && self.file.settings(index).scope == Scope::Cluster
    }

    /// `None` for an idle job.
    pub fn state(&self, index: JobIndex) -> Option<&Arc<JobState>> {
        self.entries.get(&index).map(|entry| &entry.state)
    }

    /// The jobs that have runs, in the file's order.
    pub fn busy(&self) -> Vec<(JobIndex, Arc<JobState>)> {
        let busy = self.entries.iter().filter(|(_, entry)| !entry.state.runs.is_empty());
        let mut busy = Vec::from_iter(busy.map(|(&job, entry)| (job, Arc::clone(&entry.state))));
        busy.sort_unstable_by_key(|(job, _)| *job);
        busy
    }

    /// Whether any job has a run, or could get one.
    pub fn has_future(&self) -> bool {
        self.active > 0 || self.has_manual_job
    }

    /// While it is not open, no instant comes due and no queued run moves up.
    pub fn set_open(&mut self, is_open: bool) {
        self.is_open = is_open;
    }

    pub fn status(&self, index: JobIndex) -> JobStatus {
        let state = self.state(index).cloned();
        let next_due = match &state {
            Some(state) => state.next.map(|next| next.due),
            None => self.timers[index.as_usize()].map(|timer| timer.time),
        };
        JobStatus { index, next_due: next_due.filter(|_| self.is_open), state }
    }

    /// Takes on a state that the store had.
    pub fn restore(&mut self, index: JobIndex, state: JobState) {
        self.active += usize::from(is_active(&state));
        self.entries.insert(index, Entry { state: Arc::new(state), is_changed: false });
    }

    /// Changes one job. `cursor` is the stored one of an idle job that has no timer yet.
    pub fn apply(
        &mut self,
        index: JobIndex,
        cursor: Option<Time>,
        command: Command,
        outputs: &mut Vec<Output>,
        decision: &mut Decision,
    ) {
        let (job, now, presence) = (self.job(index), decision.now.wall, self.presence(index));
        let command = match command {
            Command::StartUp(start_up) if presence == Presence::HeldOut => {
                self.deferred_start = Some(start_up);
                command
            }
            Command::Load if presence != Presence::HeldOut && self.held_out.remove(job.name()) => {
                self.deferred_start.map_or(command, Command::StartUp)
            }
            _ => command,
        };
        // These go to every job, and leave most of them as they were.
        let is_review =
            matches!(command, Command::Load | Command::StartUp(_) | Command::ClockStepped(_));
        let mut idle = match self.entries.get(&index) {
            Some(entry) if !is_review || entry.is_changed || !entry.state.is_idle() => None,
            Some(_) => self.entries.remove(&index).map(|entry| Arc::unwrap_or_clone(entry.state)),
            None => Some(self.idle_state(index, &job, cursor, now)),
        };
        let before = self.state(index).filter(|_| is_review).cloned();
        // It leaves the table for the moment, so that the states of its leaders can be read.
        let mut entry = self.entries.remove(&index);
        let Some(state) = idle.as_mut().or(entry.as_mut().map(|it| Arc::make_mut(&mut it.state)))
        else {
            return;
        };
        let (was_active, outputs_before) = (is_active(state), outputs.len());
        let (mut next_run, is_cluster) = (self.next_run, self.options.cluster);
        let mut context = Context {
            job: &job,
            presence,
            now,
            watching_since: self.started,
            is_open: self.is_open,
            is_cluster: false,
            jitter_seed: &self.options.jitter_seed,
            new_run_id: &mut || {
                let is_taken = is_cluster && RunId(next_run).is_from_the_cluster();
                next_run += 1 + u64::from(is_taken);
                RunId(next_run - 1)
            },
            leaders: &mut |names| names.iter().map(|name| self.progress(name, now)).collect(),
            outputs,
        };
        policy::apply(state, command, &mut context);
        self.active = self.active + usize::from(is_active(state)) - usize::from(was_active);

        let is_unchanged = before.is_some_and(|before| *before == *state);
        self.next_run = next_run;
        self.entries.extend(entry.map(|entry| (index, entry)));

        if is_unchanged {
            return self.arm(index, &job, decision);
        }
        if let Some(state) = idle {
            // Whether `idle_state` would give it back.
            let is_usual =
                |it: Upcoming| it == Upcoming::new(&job, &self.options.jitter_seed, it.due);
            let is_derivable = state.next.is_some_and(is_usual) && state.cursor <= Some(now);
            if state.is_idle() && (is_derivable || state.schedule.is_none()) {
                self.set_timer(index, state.next, decision);
                // The store works out for itself that a schedule is new.
                if outputs.len() > outputs_before && self.options.has_store {
                    decision.record(Record::State(job, Arc::new(state)));
                }
                return;
            }
            decision.timers.clear(self.timers[index.as_usize()].take().map(|timer| timer.key));
            self.entries.insert(index, Entry { state: Arc::new(state), is_changed: false });
        }
        if let Some(entry) = self.entries.get_mut(&index).filter(|entry| !entry.is_changed) {
            entry.is_changed = true;
            self.changed.push(index);
        }
    }

    /// The job's timer has come off the queue. Returns whether its state may have something to do.
    pub fn note_fired(&mut self, index: JobIndex, decision: &Decision) -> bool {
        let has_entry = self.entries.contains_key(&index);
        decision
            .timers
            .clear(self.timers[index.as_usize()].take_if(|_| has_entry).map(|it| it.key));
        has_entry || self.is_open
    }

    /// Sets the timers of the jobs that have changed, and has their states saved.
    pub fn flush(&mut self, decision: &mut Decision) {
        while let Some(index) = self.changed.pop() {
            let Some(entry) = self.entries.get_mut(&index) else { continue };
            entry.is_changed = false;
            let state = self.options.has_store.then(|| Arc::clone(&entry.state));
            let job = self.job(index);
            self.arm(index, &job, decision);
            state.into_iter().for_each(|state| decision.record(Record::State(job.clone(), state)));
        }
    }

    /// Changes to a new file. Returns the jobs that are to be given [`Command::Load`].
    pub fn replace_file(&mut self, reload: Reload, decision: &mut Decision) -> Vec<JobIndex> {
        let Reload { jobs: file, successors, mut added, followers, recalled, .. } = reload;
        let (mut moves, mut gone) = (Vec::with_capacity(self.timers.len()), Vec::new());
        let mut to_load = std::mem::take(&mut added);
        for old in self.indices() {
            let job = self.job(old);
            let successor = match successors.get(old.as_usize()) {
                Some(successor) => *successor,
                None => file.index_of(job.name()).map(|job| (job, false)),
            };
            if !successor.is_some_and(|(_, is_same)| is_same) && !self.entries.contains_key(&old) {
                // Only the old definition can turn its timer back into a state.
                let state = self.idle_state(old, &job, None, decision.now.wall);
                decision.timers.clear(self.timers[old.as_usize()].take().map(|timer| timer.key));
                self.entries.insert(old, Entry { state: Arc::new(state), is_changed: false });
            }
            let new = successor.map(|(new, _)| new).or_else(|| {
                self.state(old).filter(|state| state.is_worth_keeping_absent())?;
                gone.push(job);
                Some(JobIndex((file.len() + gone.len() - 1) as u32))
            });
            to_load.extend(new.filter(|_| !successor.is_some_and(|(_, is_same)| is_same)));
            moves.push(new);
        }

        let old_timers = std::mem::replace(&mut self.timers, vec![None; file.len() + gone.len()]);
        for ((old, timer), &new) in (0..).map(JobIndex).zip(old_timers).zip(&moves) {
            match (timer, new) {
                (Some(timer), Some(new)) => {
                    let key = if new == old {
                        Some(timer.key)
                    } else {
                        decision.timers.renumber(timer.key, new)
                    };
                    self.timers[new.as_usize()] = key.map(|key| JobTimer { key, ..timer });
                }
                (timer, _) => decision.timers.clear(timer.map(|timer| timer.key)),
            }
        }
        let entries = std::mem::take(&mut self.entries).into_iter();
        self.entries = entries.filter_map(|(old, it)| Some((moves[old.as_usize()]?, it))).collect();
        for (index, state) in recalled {
            if !self.entries.contains_key(&index) {
                self.restore(index, state);
            }
        }
        self.held_out.retain(|name| file.file().is_partial || file.index_of(name).is_some());
        self.absent = JobSet::of_absent(gone.iter().map(|job| (job.name(), Some(job))));
        (self.has_manual_job, self.followers, self.file) = (has_manual_job(&file), followers, file);
        to_load.sort_unstable();
        to_load.dedup();
        to_load
    }

    /// `None` for a job whose state the cluster has.
    fn progress(&self, name: &str, now: Time) -> Option<Progress> {
        let index = self.find(name).filter(|&index| !self.is_shared(index))?;
        Some(self.state(index).map(|state| state.progress(now)).unwrap_or_default())
    }

    fn presence(&self, index: JobIndex) -> Presence {
        match index.as_usize() < self.file.len() {
            false if self.held_out.contains(self.job(index).name()) => Presence::HeldOut,
            false => Presence::Removed,
            true if self.is_enabled(index) && !self.is_shared(index) => Presence::Enabled,
            true => Presence::Disabled,
        }
    }

    fn idle_state(&self, index: JobIndex, job: &Job, cursor: Option<Time>, now: Time) -> JobState {
        match (self.timers[index.as_usize()], cursor) {
            (Some(JobTimer { time: due, .. }), _) => JobState {
                next: Some(Upcoming::new(job, &self.options.jitter_seed, due)),
                ..JobState::idle(job.fingerprint(), now.min(due - TICK))
            },
            (None, Some(cursor)) => JobState::idle(job.fingerprint(), cursor),
            (None, None) => JobState::default(),
        }
    }

    /// Sets the timer of a job that has an entry.
    fn arm(&mut self, index: JobIndex, job: &Job, decision: &Decision) {
        let Some(state) = self.state(index) else { return };
        let time = match self.is_open {
            true => policy::wake_time(state, job, self.presence(index), decision.now.wall),
            false => state.runs.iter().filter_map(|run| run.delay_report_time()).min(),
        };
        if time != self.timers[index.as_usize()].map(|timer| timer.time) {
            self.set_timer(index, time.map(|time| Upcoming { due: time, release: time }), decision);
        }
    }

    fn set_timer(&mut self, index: JobIndex, next: Option<Upcoming>, decision: &Decision) {
        let timer = &mut self.timers[index.as_usize()];
        decision.timers.clear(timer.map(|timer| timer.key));
        *timer = next
            .map(|it| JobTimer { time: it.due, key: decision.timers.set_job(index, it.release) });
    }
}

fn is_active(state: &JobState) -> bool {
    state.next.is_some() || !state.runs.is_empty()
}

fn has_manual_job(jobs: &JobSet) -> bool {
    jobs.indices()
        .any(|job| matches!(jobs.schedule(job), Schedule::Manual) && jobs.settings(job).enabled)
}
