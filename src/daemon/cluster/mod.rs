//! A daemon's life as a node: one thread between the policy and the cluster's database.

mod identity;
mod leaders;
mod mail;
mod node;
mod pace;
mod roll;
mod service;

use std::borrow::Cow;
use std::io;
use std::sync::{Arc, Mutex, mpsc};

use self::mail::Mail;
use self::node::Node;
use self::service::ClusterRequests;
use super::Inbox;
use crate::cluster::{ClusterConfig, ClusterError, ClusterReader, Database};
use crate::control::Service;
use crate::event::{Event, EventKind, Record};
use crate::history::{OutputQueue, Recorder};
use crate::job::{Attempt, JobSet, Scope};
use crate::policy::Report;
use crate::policy::shared::Plan;

/// The name that `degraded` and `recovered` give the database.
const PART: &str = "cluster";

/// Why the database cannot be used, while that is so.
type Trouble = Arc<Mutex<Option<String>>>;

/// A node that has its place in the cluster, and has yet to take any work.
pub struct Joined {
    config: ClusterConfig,
    database: Database,
    plan: Plan,
}

impl Joined {
    pub fn new(config: ClusterConfig, jobs: &Arc<JobSet>) -> Result<Self, ClusterError> {
        let plan = Plan::new(Arc::clone(jobs));
        let database =
            Database::join(config.clone(), plan.digest, identity::own(), identity::is_dead)?;
        Ok(Self { config, database, plan })
    }

    /// The thread begins once the policy answers its first question.
    pub fn start(self, inbox: &Inbox) -> io::Result<Cluster> {
        let (sender, mail) = mpsc::channel();
        // The thread finds output when it next polls. It takes no new runs while it is behind.
        let output = OutputQueue::new(usize::MAX, || ());
        let (trouble, config) = (Trouble::default(), self.config.clone());
        let cluster = Cluster { mail: sender, output: Arc::clone(&output), trouble, config };
        let node = Node::new(self, inbox.clone(), mail, output, Arc::clone(&cluster.trouble));
        std::thread::Builder::new().name("cluster".into()).spawn(move || node.run())?;
        Ok(cluster)
    }
}

/// The way to the cluster's thread. Posting never blocks, and the queue is still bounded: an
/// attempt posts a few messages, and the thread grants no more until it has dealt with them.
#[derive(Clone)]
pub struct Cluster {
    mail: mpsc::Sender<Mail>,
    output: Arc<OutputQueue>,
    trouble: Trouble,
    config: ClusterConfig,
}

impl Cluster {
    pub fn tell(&self, report: Report) {
        self.post(Mail::Report(report));
    }

    pub fn see(&self, event: &Event) {
        if matches!(event.kind, EventKind::State { .. } | EventKind::Reloaded { .. }) {
            self.post(Mail::Nudge);
        }
    }

    /// A place for the attempt's output, if it is the cluster's.
    pub fn recorder(&self, attempt: &Attempt) -> Option<Recorder> {
        is_shared(attempt).then(|| self.output.recorder(attempt))?
    }

    /// Answers for the whole cluster, and leaves to `local` what concerns this host alone.
    pub fn service(&self, local: Arc<dyn Service>, inbox: &Inbox) -> Arc<dyn Service> {
        let reader = ClusterReader::new(&self.config);
        Arc::new(ClusterRequests { local, inbox: inbox.clone(), cluster: self.clone(), reader })
    }

    fn post(&self, mail: Mail) {
        // This fails only once the node has left.
        let _ = self.mail.send(mail);
    }
}

/// To this host's own store, an attempt of the cluster's is a whole run: any node may make the next.
pub fn for_the_store(records: &[Record]) -> Cow<'_, [Record]> {
    let mut kept = Cow::Borrowed(records);
    for (at, record) in records.iter().enumerate() {
        if let Record::Event(event) = record
            && let EventKind::Finished { attempt, retry_in: Some(_), .. } = &event.kind
            && is_shared(attempt)
            && let Record::Event(event) = &mut kept.to_mut()[at]
            && let EventKind::Finished { retry_in, .. } = &mut event.kind
        {
            *retry_in = None;
        }
    }
    kept
}

fn is_shared(attempt: &Attempt) -> bool {
    attempt.job.settings().scope == Scope::Cluster && attempt.run.is_from_the_cluster()
}
