//! What reaches the cluster's thread, and waits there for a turn to take it to the database.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};

use rustc_hash::FxHashMap;

use crate::control::Refusal;
use crate::event::NodeId;
use crate::history::{NewOutput, OutputQueue};
use crate::job::{Attempt, RunId};
use crate::policy::Report;
use crate::policy::shared::{Answer, Order, Request};
use crate::schedule::Time;

/// A turn takes no further output once it has this much, so that claims do not wait long behind it.
const OUTPUT_PER_TURN: usize = 1 << 20;

pub type Reply = mpsc::SyncSender<Result<Answer, Refusal>>;

pub enum Mail {
    Report(Report),
    Order {
        job: String,
        order: Order,
        reply: Reply,
    },
    /// The policy's state or file has changed.
    Nudge,
}

/// An attempt that this node has been granted, and whose end it has yet to hear of.
pub struct Held {
    pub attempt: Attempt,
    /// When it started, and on which worker.
    pub start: Option<(Time, u32)>,
}

/// What one turn takes along. It is kept until a commit is known to have taken place.
#[derive(Default)]
pub struct Load {
    pub requests: Vec<Request>,
    pub output: Vec<NewOutput>,
    /// For the one order among the requests.
    pub reply: Option<Reply>,
    /// Nodes whose runs the requests record as lost.
    pub gone: Vec<NodeId>,
}

pub struct Outbox {
    pub held: FxHashMap<RunId, Held>,
    pub load: Load,
    requests: Vec<Request>,
    orders: VecDeque<(Request, Reply)>,
    output: Arc<OutputQueue>,
}

impl Outbox {
    pub fn new(output: Arc<OutputQueue>) -> Self {
        let (held, load, requests, orders) = Default::default();
        Self { held, load, requests, orders, output }
    }

    /// Returns whether the thread should look up now, rather than at its next turn.
    pub fn accept(&mut self, mail: Mail) -> bool {
        match mail {
            Mail::Report(report) => return self.accept_report(report),
            Mail::Order { job, order, reply } => {
                self.orders.push_back((Request::Order { job, order }, reply));
            }
            Mail::Nudge => {}
        }
        true
    }

    fn accept_report(&mut self, report: Report) -> bool {
        let start = match &report {
            Report::Vacancy => return true,
            Report::Going { attempt, since, worker } => {
                let held = Held { attempt: attempt.clone(), start: Some((*since, *worker)) };
                self.held.insert(attempt.run, held);
                None
            }
            Report::Ended { attempt, .. } | Report::Declined(attempt) => {
                self.held.remove(&attempt.run).and_then(|held| held.start)
            }
            Report::Upstream { follower, leader, .. } => {
                // Host jobs go on while the database is away, and only the latest success counts.
                self.requests.retain(|request| {
                    !matches!(request, Request::Report(Report::Upstream { follower: f, leader: l, .. }, _)
                        if f.name() == follower.name() && l == leader)
                });
                None
            }
        };
        let request = Request::Report(report, start.map(|(since, worker)| (since, Some(worker))));
        is_urgent(self.requests.push_mut(request))
    }

    pub fn push(&mut self, request: Request) {
        self.requests.push(request);
    }

    /// Whether the database is yet to hear the last of this run from this node.
    pub fn knows(&self, run: RunId) -> bool {
        let mut requests = self.requests.iter().chain(&self.load.requests);
        self.held.contains_key(&run) || requests.any(|request| ended_run(request) == Some(run))
    }

    pub fn is_urgent(&self) -> bool {
        !self.orders.is_empty()
            || !self.load.gone.is_empty()
            || self.requests.iter().chain(&self.load.requests).any(is_urgent)
    }

    pub fn is_empty(&self) -> bool {
        !self.is_urgent() && self.output.deadline().is_none() && self.load.output.is_empty()
    }

    /// Fills the load. Returns `false` if the end of a run had to stay behind with its output.
    pub fn pack(&mut self) -> bool {
        let load = &mut self.load;
        let budget = OUTPUT_PER_TURN.saturating_sub(load.output.iter().map(NewOutput::size).sum());
        load.output.extend(self.output.take(budget, |run| !self.held.contains_key(&run)));
        let can_go = |request: &mut Request| {
            ended_run(request).is_none_or(|run| !self.output.has_output_of(run))
        };
        load.requests.extend(self.requests.extract_if(.., can_go));
        if load.reply.is_none()
            && let Some((order, reply)) = self.orders.pop_front()
        {
            load.requests.push(order);
            load.reply = Some(reply);
        }
        self.requests.is_empty()
    }

    /// Nobody should wait for a database that is away, or be surprised when it comes back.
    pub fn refuse_orders(&mut self, reason: &str) {
        self.load.requests.retain(|request| !matches!(request, Request::Order { .. }));
        let in_flight = self.load.reply.take().map(|reply| (reply, "may or may not have been"));
        let waiting = self.orders.drain(..).map(|(_, reply)| (reply, "was not"));
        for (reply, fate) in in_flight.into_iter().chain(waiting) {
            let text = format!("the request {fate} carried out: {reason}");
            let _ = reply.send(Err(Refusal::Failed(text)));
        }
    }
}

/// A start can wait for company: most runs that are short report it together with their end.
fn is_urgent(request: &Request) -> bool {
    !matches!(request, Request::Report(Report::Going { .. }, _))
}

fn ended_run(request: &Request) -> Option<RunId> {
    match request {
        Request::Report(Report::Ended { attempt, .. } | Report::Declined(attempt), _) => {
            Some(attempt.run)
        }
        _ => None,
    }
}
