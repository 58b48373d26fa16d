//! Real schedulers on manual clocks, as the nodes of a cluster whose rows are in memory.
//!
//! A node finds its work only as the database would show it: by each row's wake times.

mod agreement;
mod losses;

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;

use super::file::ClusterFile;
use super::pass::{PassResult, SchedulingPass};
use super::rows::{JobRow, Owner, PoolRow, Wake};
use crate::event::Event;
use crate::job::RunId;
use crate::policy::{Action, Command, JobState, NodeId, Reply, StopCause};
use crate::schedule::Time;
use crate::scheduler::tests::{FakeJobs, TestDaemon, jobs, start};
use crate::scheduler::{ClusterInput, ClusterOutput, Input, Options, Reload};
use crate::simulate::{FakeStore, Simulator};

struct TestCluster {
    nodes: Vec<TestNode>,
    file: ClusterFile,
    options: Options,
    /// Sorted by name.
    rows: Vec<JobRow>,
    pools: Vec<PoolRow>,
    /// Those of its transactions, and of nodes that are gone.
    past: FakeJobs,
    now: Time,
    last_id: u64,
    random: fastrand::Rng,
}

struct TestNode {
    id: NodeId,
    daemon: TestDaemon,
    connected_since: Time,
}

impl TestCluster {
    fn new(size: usize, options: Options, lines: &str) -> Self {
        let mut cluster = Self {
            nodes: Vec::new(),
            file: ClusterFile::new(jobs(lines), None, start()),
            options: Options { cluster: true, ..options },
            rows: Vec::new(),
            pools: Vec::new(),
            past: FakeJobs::default(),
            now: start(),
            last_id: 0,
            random: fastrand::Rng::with_seed(1),
        };
        cluster.nodes = (0..size).map(|_| cluster.new_node()).collect();
        cluster.register_jobs();
        cluster
    }

    fn new_node(&mut self) -> TestNode {
        let (jobs, options) = (Arc::clone(&self.file.jobs), self.options.clone());
        let daemon =
            Simulator::new(jobs, FakeStore::default(), options, self.now, FakeJobs::default());
        TestNode { id: NodeId(self.random.i64(..)), daemon, connected_since: self.now }
    }

    /// Puts a new node in the place of one that has ended, or has just been killed.
    fn replace_node(&mut self, node: usize) -> NodeId {
        let new = self.new_node();
        let TestNode { id, daemon, .. } = std::mem::replace(&mut self.nodes[node], new);
        self.past.events.extend(daemon.surroundings.events);
        self.past.attempts.extend(daemon.surroundings.attempts);
        id
    }

    fn register_jobs(&mut self) {
        for job in self.file.cluster_jobs() {
            if let Err(at) = self.rows.binary_search_by(|row| (*row.name).cmp(job.name())) {
                self.rows.insert(at, new_row(job.name()));
            }
        }
        for row in &mut self.rows {
            row.owner =
                if self.file.job(&row.name).is_some() { Owner::ThisNode } else { Owner::Nobody };
            row.wake.due_at = Some(self.now);
        }
        self.work();
    }

    fn reload(&mut self, lines: &str) {
        self.file = ClusterFile::new(jobs(lines), Some(&self.file), self.now);
        for TestNode { daemon, .. } in &mut self.nodes {
            let reload =
                Reload::new(daemon.scheduler.jobs(), Arc::clone(&self.file.jobs), self.now);
            daemon.scheduler.reload(reload, daemon.now());
            daemon.carry_out();
        }
        self.register_jobs();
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
            let last_id = self.nodes[node].daemon.surroundings.attempts.len();
            self.transact(node, Vec::new(), true);
            let has_taken_work = self.nodes[node].daemon.surroundings.attempts.len() > last_id;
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
        let is_wanted = |row: &mut JobRow| {
            let is_due =
                [row.wake.due_at, row.wake.ready_at].into_iter().flatten().any(|it| it <= self.now)
                    || self
                        .pools
                        .iter()
                        .flat_map(PoolRow::next_in_line)
                        .any(|place| place.job == row.name);
            let is_named = |job: &str| {
                job == row.name || self.file.followers(job).any(|it| it.name() == row.name)
            };
            (seeks_work && is_due) || commands.iter().any(|(job, _)| is_named(job))
        };
        let mut rows: Vec<JobRow> = self.rows.extract_if(.., is_wanted).collect();
        for name in self.file.pools_for(&rows) {
            if self.pools.iter().all(|pool| pool.name != name) {
                self.pools.push(PoolRow { name, workers: 0, places: Vec::new() });
            }
        }
        let TestNode { id, daemon, connected_since } = &mut self.nodes[node];
        let asked = daemon.now();
        let pass = SchedulingPass {
            file: &self.file,
            cluster: &self.options.jitter_seed,
            node: (*id, "node"),
            now: self.now,
            clock_offset: TimeDelta::zero(),
            connected_since: *connected_since,
            free: &mut daemon.scheduler.free_workers(false, asked),
            new_run_id: &mut || {
                self.last_id += 2;
                RunId(self.last_id)
            },
            busy_with: &Vec::new,
            result: PassResult::default(),
        };
        let PassResult { events, grants, replies } =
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
        replies
    }
}

fn new_row(name: &str) -> JobRow {
    let (state, entries, found): (JobState, _, _) = Default::default();
    JobRow {
        name: name.to_owned(),
        owner: Owner::Nobody,
        state,
        wake: Wake::default(),
        entries,
        found,
    }
}
