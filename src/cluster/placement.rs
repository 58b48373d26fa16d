//! Which nodes may run a job that has `nodes`.

use rustc_hash::FxHashSet;

use crate::control::NodeStatus;
use crate::job::Job;
use crate::scheduler;

/// The names and tags of this node, and of all that take work.
pub struct Placement {
    own: Vec<String>,
    living: FxHashSet<String>,
}

impl Placement {
    pub fn new(name: &str, tags: &[String]) -> Self {
        let own = [&[name.to_owned()], tags].concat();
        Self { living: own.iter().cloned().collect(), own }
    }

    pub fn set_nodes<'a>(&mut self, nodes: impl Iterator<Item = &'a NodeStatus>) {
        self.living = nodes.flat_map(NodeStatus::takes_work_as).cloned().collect();
    }

    pub fn is_for_this_node(&self, job: &Job) -> bool {
        allows(job, |label| self.own.contains(label))
    }

    pub fn has_a_node(&self, job: &Job) -> bool {
        allows(job, |label| self.living.contains(label))
    }

    /// Adds to the lanes that have no free worker those of `restricted` jobs that cannot start here.
    pub fn close_lanes(&self, mut closed: Vec<String>, restricted: &[Job]) -> Vec<String> {
        let is_closed =
            |job: &&Job| !self.is_for_this_node(job) || closed.contains(&scheduler::lane(job));
        closed.extend(Vec::from_iter(restricted.iter().filter(is_closed).map(lane)));
        closed
    }
}

/// Names the kind of worker that a job needs, and where that must be.
pub fn lane(job: &Job) -> String {
    match &job.settings().nodes[..] {
        [] => scheduler::lane(job),
        nodes => format!("{} on {nodes:?}", scheduler::lane(job)),
    }
}

fn allows(job: &Job, has_label: impl FnMut(&String) -> bool) -> bool {
    let nodes = &job.settings().nodes;
    nodes.is_empty() || nodes.iter().any(has_label)
}
