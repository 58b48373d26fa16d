//! Real schedulers on manual clocks, as the nodes of a cluster whose rows are in memory.
//!
//! A node finds its work only as the database would show it: by each row's wake times.

mod agreement;
mod ledger;
mod losses;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;

use super::file::ClusterFile;
use super::pass::{Lookups, PassResult, SchedulingPass};
use super::placement::Placement;
use super::rows::{JobRow, Owner, PoolRow, Wake};
use crate::event::Event;
use crate::job::{Job, JobSet, RunId};
use crate::policy::{Action, Command, JobState, NodeId, Reply, StopCause};
use crate::schedule::Time;
use crate::scheduler::tests::{FakeJobs, TRIGGER, TestDaemon, daemon_with, jobs, start};
use crate::scheduler::{ClusterInput, ClusterOutput, Input, Options, Reload};
use crate::simulate::{FakeStore, Simulator};

struct TestCluster {
    nodes: Vec<TestNode>,
    /// Each job as the last node to load it had it.
    registered: BTreeMap<String, Job>,
    options: Options,
    /// Sorted by name.
    rows: Vec<JobRow>,
    pools: Vec<PoolRow>,
    /// Those of its transactions, and of nodes that are gone.
    past: FakeJobs,
    now: Time,
    last_id: Cell<u64>,
    random: fastrand::Rng,
}

struct TestNode {
    id: NodeId,
    file: ClusterFile,
    daemon: TestDaemon,
    connected_since: Time,
}

#[derive(Clone, Debug)]
enum Step {
    Pass(Duration),
    Restart(Duration),
    Reload(String),
    /// Only this node, counted round, gets the file.
    Deploy(usize, String),
    Act(String, Action),
}

/// One host or a cluster.
enum Setup {
    Host(Box<TestDaemon>),
    Cluster(Box<TestCluster>),
}

impl Setup {
    /// No nodes means a host by itself. The file is loaded a moment after an instant, since a new
    /// job has missed nothing.
    fn new(nodes: usize, options: Options, file: &str) -> Self {
        let empty = "idle = { manual = true, command = '1s' }";
        let mut setup = match nodes {
            0 => Self::Host(Box::new(daemon_with(options, empty))),
            _ => Self::Cluster(Box::new(TestCluster::new(nodes, options, empty))),
        };
        setup.play(&Step::Pass(Duration::from_millis(1)));
        setup.play(&Step::Reload(file.to_owned()));
        setup
    }

    fn play(&mut self, step: &Step) {
        match (self, step) {
            (Self::Host(host), Step::Pass(span)) => host.pass(*span),
            (Self::Host(host), Step::Restart(span)) => {
                host.halt();
                host.restart_after(*span);
            }
            (Self::Host(host), Step::Reload(lines) | Step::Deploy(_, lines)) => {
                _ = host.reload(lines)
            }
            (Self::Host(host), Step::Act(job, action)) => _ = host.request(job, action.clone()),
            (Self::Cluster(it), Step::Pass(span)) => it.pass(*span),
            (Self::Cluster(it), Step::Restart(span)) => it.down_for(*span),
            (Self::Cluster(it), Step::Reload(lines)) => it.reload(lines),
            (Self::Cluster(it), Step::Deploy(node, lines)) => {
                it.load(&[node % it.nodes.len()], lines)
            }
            (Self::Cluster(it), Step::Act(job, action)) => _ = it.request(job, action.clone()),
        }
    }

    fn records(&self) -> Vec<&FakeJobs> {
        match self {
            Self::Host(host) => vec![&host.surroundings],
            Self::Cluster(it) => {
                it.nodes.iter().map(|it| &it.daemon.surroundings).chain([&it.past]).collect()
            }
        }
    }
}

/// The rows that a transaction has not locked, and the last run id.
impl Lookups for (&[JobRow], &Cell<u64>) {
    fn new_run_id(&self) -> RunId {
        self.1.update(|id| id + 2);
        RunId(self.1.get())
    }

    fn states(&self, jobs: Vec<String>) -> Vec<(String, JobState)> {
        let rows = self.0.iter().filter(|row| jobs.contains(&row.name));
        rows.map(|row| (row.name.clone(), row.state.clone())).collect()
    }
}

impl TestCluster {
    fn new(size: usize, options: Options, lines: &str) -> Self {
        let mut cluster = Self {
            nodes: Vec::new(),
            registered: BTreeMap::new(),
            options: Options { cluster: true, ..options },
            rows: Vec::new(),
            pools: Vec::new(),
            past: FakeJobs::default(),
            now: start(),
            last_id: Cell::new(0),
            random: fastrand::Rng::with_seed(1),
        };
        cluster.nodes = (0..size).map(|_| cluster.new_node(jobs(lines))).collect();
        cluster.register_jobs(0);
        cluster
    }

    fn new_node(&mut self, jobs: Arc<JobSet>) -> TestNode {
        let (file, options) =
            (ClusterFile::new(Arc::clone(&jobs), None, self.now), self.options.clone());
        let daemon =
            Simulator::new(jobs, FakeStore::default(), options, self.now, FakeJobs::default());
        TestNode { id: NodeId(self.random.i64(..)), file, daemon, connected_since: self.now }
    }

    /// Puts a new node in the place of one that has ended, or has just been killed.
    fn replace_node(&mut self, node: usize) -> NodeId {
        let new = self.new_node(Arc::clone(&self.nodes[node].file.jobs));
        let TestNode { id, daemon, .. } = std::mem::replace(&mut self.nodes[node], new);
        self.past.events.extend(daemon.surroundings.events);
        self.past.attempts.extend(daemon.surroundings.attempts);
        id
    }

    fn register_jobs(&mut self, node: usize) {
        for job in self.nodes[node].file.cluster_jobs() {
            if let Err(at) = self.rows.binary_search_by(|row| (*row.name).cmp(job.name())) {
                self.rows.insert(at, new_row(job.name()));
            }
            self.registered.insert(job.name().to_owned(), job);
        }
        self.rows.iter_mut().for_each(|row| row.wake.due_at = Some(self.now));
        self.work();
    }

    fn reload(&mut self, lines: &str) {
        self.load(&Vec::from_iter(0..self.nodes.len()), lines);
    }

    fn load(&mut self, nodes: &[usize], lines: &str) {
        let jobs = jobs(lines);
        for &node in nodes {
            let TestNode { daemon, file, .. } = &mut self.nodes[node];
            *file = ClusterFile::new(Arc::clone(&jobs), Some(file), self.now);
            let reload = Reload::new(daemon.scheduler.jobs(), Arc::clone(&jobs), self.now);
            daemon.scheduler.reload(reload, daemon.now());
            daemon.carry_out();
        }
        self.register_jobs(nodes[0]);
    }

    fn owner(&self, job: &str, node: usize) -> Owner {
        let schedule = self.registered.get(job).map(Job::fingerprint);
        let has_it = |node: &TestNode| {
            node.file.job(job).is_some_and(|it| Some(it.fingerprint()) == schedule)
        };
        match self.nodes.iter().any(has_it) {
            true if has_it(&self.nodes[node]) => Owner::ThisNode,
            true => Owner::OtherNodes,
            false => Owner::Nobody,
        }
    }

    fn request(&mut self, job: &str, action: Action) -> Option<Reply> {
        if let Err(at) = self.rows.binary_search_by(|row| (*row.name).cmp(job)) {
            self.rows.insert(at, new_row(job));
        }
        let node = self.random.usize(..self.nodes.len());
        let reply = self.transact(node, vec![(job.to_owned(), Command::Act(action))], false).pop();
        self.work();
        reply
    }

    /// Stops every node, and starts them again after `span`.
    fn down_for(&mut self, span: Duration) {
        self.nodes.iter_mut().for_each(|node| node.daemon.halt());
        self.work();
        self.now += span;
        (0..self.nodes.len()).for_each(|node| _ = self.replace_node(node));
        self.work();
    }

    fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        loop {
            let local = self
                .nodes
                .iter()
                .filter_map(|node| node.daemon.next_delay())
                .map(|it| self.now + it);
            let shared =
                self.rows.iter().filter_map(|row| row.wake.due_at).filter(|&it| it > self.now);
            let next = local.chain(shared).fold(end, Time::min);
            let delay = (next - self.now).to_std().unwrap();
            self.nodes.iter().for_each(|node| node.daemon.clock.advance(delay));
            self.now = next;
            if next == end {
                return;
            }
            for TestNode { daemon, .. } in &mut self.nodes {
                while daemon.next_delay() == Some(Duration::ZERO) {
                    daemon.step();
                }
            }
            self.work();
        }
    }

    /// Runs transactions until no node has anything to say or to do.
    fn work(&mut self) {
        let has_commands = |node: &TestNode| !node.daemon.surroundings.for_cluster.is_empty();
        let mut idle_nodes = 0;
        let mut node = self.random.usize(..self.nodes.len());
        while idle_nodes < self.nodes.len() {
            while let Some(node) = self.nodes.iter().position(has_commands) {
                let outputs = std::mem::take(&mut self.nodes[node].daemon.surroundings.for_cluster);
                let commands = outputs.into_iter().filter_map(|output| match output {
                    ClusterOutput::Command(job, command) => Some((job.name().to_owned(), command)),
                    ClusterOutput::WorkerFreed => None,
                });
                self.transact(node, commands.collect(), false);
            }
            let wakes = |rows: &[JobRow]| Vec::from_iter(rows.iter().map(|row| row.wake.clone()));
            let before = (self.nodes[node].daemon.surroundings.attempts.len(), wakes(&self.rows));
            self.transact(node, Vec::new(), true);
            let has_taken_work =
                (self.nodes[node].daemon.surroundings.attempts.len(), wakes(&self.rows)) != before;
            idle_nodes = if has_taken_work || self.nodes.iter().any(has_commands) {
                0
            } else {
                idle_nodes + 1
            };
            node = (node + 1) % self.nodes.len();
        }
    }

    fn transact(
        &mut self,
        node: usize,
        commands: Vec<(String, Command)>,
        seeks_work: bool,
    ) -> Vec<Reply> {
        for at in 0..self.rows.len() {
            let leaders = self
                .registered
                .get(&self.rows[at].name)
                .map_or(&[][..], |it| it.schedule().leaders());
            let is_named = |leader: &&String| commands.iter().any(|(job, _)| job == *leader);
            self.rows[at].follows = leaders.iter().filter(is_named).cloned().collect();
            self.rows[at].owner = self.owner(&self.rows[at].name, node);
        }
        let is_wanted = |row: &mut JobRow| {
            let is_due =
                [row.wake.due_at, row.wake.ready_at].into_iter().flatten().any(|it| it <= self.now)
                    || self
                        .pools
                        .iter()
                        .flat_map(PoolRow::next_in_line)
                        .any(|place| place.job == row.name);
            let is_named =
                !row.follows.is_empty() || commands.iter().any(|(job, _)| *job == row.name);
            is_named || (seeks_work && is_due && row.owner != Owner::OtherNodes)
        };
        let mut rows: Vec<JobRow> = self.rows.extract_if(.., is_wanted).collect();
        for name in self.nodes[node].file.pools_for(&rows) {
            if self.pools.iter().all(|pool| pool.name != name) {
                self.pools.push(PoolRow { name, workers: 0, places: Vec::new() });
            }
        }
        let TestNode { id, file, daemon, connected_since } = &mut self.nodes[node];
        let asked = daemon.now();
        let pass = SchedulingPass {
            file,
            cluster: &self.options.jitter_seed,
            node: (*id, "node"),
            now: self.now,
            clock_offset: TimeDelta::zero(),
            connected_since: *connected_since,
            free: &mut daemon.scheduler.free_workers(false, asked),
            placement: &Placement::new("node", &[]),
            lookups: &(&self.rows[..], &self.last_id),
            busy_with: &Vec::new,
            result: PassResult::default(),
        };
        let PassResult { events, grants, replies, to_announce } =
            pass.run(&mut rows, &mut self.pools, &commands);
        self.past.events.extend(events.into_iter().map(|kind| Event { time: self.now, kind }));
        daemon.input(Input::Cluster(ClusterInput::Granted { grants, asked }));

        for row in &mut rows {
            row.state = serde_json::from_str(&serde_json::to_string(&row.state).unwrap()).unwrap();
            for run in &row.state.runs {
                let is_cancelled =
                    run.holder().is_some_and(|it| it.stop == Some(StopCause::Cancelled));
                if let Some(node) =
                    self.nodes.iter_mut().find(|node| is_cancelled && run.is_held_by(node.id))
                {
                    node.daemon.input(Input::Cluster(ClusterInput::Cancel(run.id)));
                }
            }
        }
        self.rows.extend(rows);
        self.rows.sort_by(|a, b| a.name.cmp(&b.name));
        if !to_announce.is_empty() {
            self.transact(node, to_announce, false);
        }
        replies
    }
}

fn new_row(name: &str) -> JobRow {
    let (state, entries, found): (JobState, _, _) = Default::default();
    JobRow {
        name: name.to_owned(),
        owner: Owner::Nobody,
        state,
        follows: Vec::new(),
        wake: Wake::default(),
        entries,
        found,
    }
}
