//! Nodes that take turns on rows in memory, and find their work only as the database would show it.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use taskpool::RunState;

use super::{jobs, start};
use crate::event::{JobRow, NodeId, Owner, PoolRow, SharedJob, Wake};
use crate::history::EntryKind;
use crate::job::{Attempt, Ending, Outcome, RunId};
use crate::policy::shared::{Order, Plan, Request, Turn};
use crate::policy::{Report, Vacancies};
use crate::schedule::Time;

const JOBS: &str = "
    skip = { every = '2s', command = 'x', timeout = '5s', retries = 1, retry_delay = '1s' }
    queue = { every = '2s', command = 'x', timeout = '5s', overlap = 'queue', max_queued = 2 }
    replace = { every = '3s', command = 'x', timeout = '5s', overlap = 'replace', pool = 'two' }
    allow = { every = '2s', command = 'x', timeout = '5s', overlap = 'allow', max_instances = 2, pool = 'two' }
    replay = { every = '9s', command = 'x', timeout = '5s', catch_up = 'all', jitter = '2s', pool = 'two' }
    [pools.two]
    workers = 2";

const WORKERS: u32 = 2;

struct Cluster {
    plan: Plan,
    rows: Vec<JobRow>,
    pools: Vec<PoolRow>,
    now: Time,
    last_id: u64,
    /// Each process, with its node if that still knows of it, and when it ends.
    going: Vec<(Attempt, Option<NodeId>, Time)>,
    started: BTreeSet<(String, Time, u32)>,
    random: fastrand::Rng,
}

impl Cluster {
    fn new(seed: u64) -> Self {
        let plan = Plan::new(jobs(JOBS));
        let row = |job: crate::job::Job| JobRow {
            name: job.name().to_owned(),
            owner: Owner::ThisNode,
            state: SharedJob::default(),
            wake: Wake { due_at: Some(start()), ..Wake::default() },
            fresh_run: None,
            entries: Vec::new(),
            found: Vec::new(),
        };
        Self {
            rows: plan.cluster_jobs().map(row).collect(),
            pools: vec![PoolRow { name: "two".into(), workers: 0, places: Vec::new() }],
            now: start(),
            last_id: 0,
            going: Vec::new(),
            started: BTreeSet::new(),
            random: fastrand::Rng::with_seed(seed),
            plan,
        }
    }

    fn turn(&mut self, node: NodeId, requests: &[Request]) {
        let is_wanted = |row: &mut JobRow| {
            [row.wake.due_at, row.wake.ready_at].into_iter().flatten().any(|it| it <= self.now)
                || self.pools[0].next_in_line().any(|place| place.job == row.name)
                || requests.iter().any(|request| request.job() == Some(&row.name))
        };
        let mut rows: Vec<JobRow> = self.rows.extract_if(.., is_wanted).collect();
        for row in &mut rows {
            self.last_id += 2;
            row.fresh_run = Some(RunId(self.last_id));
        }
        let free = |in_pool: bool| {
            let own = self.going.iter().filter(|(_, holder, _)| *holder == Some(node));
            WORKERS - own.filter(|(it, ..)| it.job.pool().is_some() == in_pool).count() as u32
        };
        let mut vacancies = Vacancies {
            jobs: self.plan.jobs.clone(),
            state: RunState::Running,
            in_pool: vec![free(false), free(true)],
            cpu_bound: 0,
            may_grow: false,
            is_done: false,
        };
        let turn = Turn {
            plan: &self.plan,
            cluster: "default",
            node,
            node_name: "node",
            now: self.now,
            clock_offset: TimeDelta::zero(),
            connected_since: start(),
            busy_with: &Vec::new,
        };
        let decisions = turn.take(&mut rows, &mut self.pools, requests, &mut vacancies);
        self.rows.extend(rows);
        self.rows.sort_by(|a, b| a.name.cmp(&b.name));
        decisions.grants.into_iter().for_each(|grant| self.start(grant.attempt, node));
    }

    fn start(&mut self, attempt: Attempt, node: NodeId) {
        let name = attempt.job.name().to_owned();
        assert!(attempt.due <= self.now, "{attempt:?} is early");
        assert!(self.started.insert((name.clone(), attempt.due, attempt.number)), "{attempt:?}");
        let end = self.now + TimeDelta::milliseconds(self.random.i64(0..5000));
        self.going.push((attempt, Some(node), end));
        let count = |is_one: &dyn Fn(&Attempt) -> bool| {
            self.going.iter().filter(|(it, _, end)| *end > self.now && is_one(it)).count()
        };
        assert!(count(&|it| it.job.name() == name) <= if name == "allow" { 2 } else { 1 });
        assert!(count(&|it| it.job.pool().is_some()) <= 2);
    }

    fn step(&mut self, has_faults: bool) {
        let is_outage = has_faults && self.random.u32(..100) == 0;
        self.now += TimeDelta::milliseconds(if is_outage { 70_000 } else { 200 });
        let node = NodeId(self.random.i64(0..3));
        let mut requests = Vec::new();
        for (attempt, holder, at) in self.going.iter_mut().filter(|it| it.1 == Some(node)) {
            if *at <= self.now {
                let outcome = if self.random.bool() { Outcome::Success } else { Outcome::Failed };
                let retry = attempt.job.settings().retry.delay_after(attempt.number);
                let retry_in = retry.filter(|_| outcome == Outcome::Failed);
                let (attempt, at, ending) = (attempt.clone(), *at, Ending::default());
                let end = Report::Ended { attempt, at, outcome, ending, retry_in };
                requests.push(Request::Report(end, None));
                *holder = None;
            } else if has_faults && self.random.u32(..40) == 0 {
                let (job, run) = (attempt.job.name().to_owned(), attempt.run);
                requests.push(Request::Lose { job, run, node });
                *holder = None;
            }
        }
        self.going.retain(|(_, holder, end)| holder.is_some() || *end > self.now);
        if has_faults && self.random.u32(..50) == 0 {
            let job = self.rows[self.random.usize(..self.rows.len())].name.clone();
            let order = Order::Pause(Some(std::time::Duration::from_secs(5)));
            requests.push(Request::Order { job, order });
        }
        self.turn(node, &requests);
    }
}

#[test]
fn through_losses_outages_and_pauses_every_instant_is_accounted_for_once() {
    for seed in 0..12 {
        let mut cluster = Cluster::new(seed);
        cluster.turn(NodeId(0), &[]);
        (0..600).for_each(|_| cluster.step(true));
        let end = cluster.now;
        (0..3000).for_each(|_| cluster.step(false));

        for row in &cluster.rows {
            let job = cluster.plan.job(&row.name).unwrap();
            let calendar = job.schedule().calendar().unwrap();
            let mut accounted = Vec::new();
            for entry in &row.entries {
                match &entry.kind {
                    EntryKind::Finished { attempt, .. } if attempt.number > 1 => {}
                    EntryKind::Missed { first, count, .. } => {
                        let instants =
                            std::iter::once(*first).chain(calendar.instants_after(*first));
                        accounted.extend(instants.take(*count as usize));
                    }
                    _ => accounted.push(entry.due),
                }
            }
            accounted.retain(|due| *due <= end);
            accounted.sort();
            let all: Vec<Time> =
                calendar.instants_after(start()).take_while(|it| *it <= end).collect();
            assert_eq!(accounted, all, "{} with seed {seed}", row.name);
        }
    }
}
