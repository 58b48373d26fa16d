//! A node's share of the cluster's undelivered alerts, between its transactions and the sink.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::event::{AlertChange, EventKind, Notification, Occasion};
use crate::job::{Attempt, Job};
use crate::schedule::Time;
use crate::sinks::alerts::{AlertSink, AlertStore};

pub struct ClusterAlerts {
    sink: AlertSink,
    /// Leads the sink's changes back to [`Self::push`].
    store: Arc<dyn AlertStore>,
    /// Kept until a commit is known to have taken place. Writing one twice does no harm.
    unsaved: Vec<AlertChange>,
    /// The keys of those that the sink has been given.
    claimed: FxHashSet<String>,
    /// What this node has added since its last claim. The job may have left the file since.
    added: FxHashMap<String, (Job, Option<Attempt>)>,
}

impl ClusterAlerts {
    pub fn new(sink: AlertSink, store: Arc<dyn AlertStore>) -> Self {
        let (unsaved, claimed, added) = Default::default();
        Self { sink, store, unsaved, claimed, added }
    }

    pub fn push(&mut self, change: AlertChange) {
        self.unsaved.push(change);
    }

    pub fn unsaved(&self) -> &[AlertChange] {
        &self.unsaved
    }

    pub fn is_urgent(&self) -> bool {
        !self.unsaved.is_empty() || !self.added.is_empty()
    }

    /// What the transaction that decided `events` has to write.
    pub fn writes(&mut self, events: &mut [EventKind], now: Time) -> Vec<AlertChange> {
        let mut writes = self.unsaved.clone();
        for event in events {
            let EventKind::Alert { is_saved, .. } = event else { continue };
            *is_saved = true;
            let Some(occasion) = Occasion::of(event) else { continue };
            for it in occasion.notifications(now).into_iter().filter(|it| it.channel.is_stored()) {
                self.added.insert(it.key(), (occasion.job.clone(), occasion.attempt.cloned()));
                writes.push(AlertChange::Add(it));
            }
        }
        writes
    }

    /// The keys to leave out of a claim, if this transaction is to make one.
    pub fn claim(&self, renews_lease: bool) -> Option<&FxHashSet<String>> {
        (renews_lease || !self.added.is_empty()).then_some(&self.claimed)
    }

    /// Hands the sink what a transaction has claimed.
    pub fn committed(&mut self, mut claimed: Vec<Notification>) {
        for change in self.unsaved.drain(..) {
            if let AlertChange::Remove(key) = change {
                self.claimed.remove(&key);
            }
        }
        self.claimed.extend(claimed.iter().map(Notification::key));
        claimed.sort_by_key(Notification::order);
        let mut added = std::mem::take(&mut self.added);
        let (new, inherited): (Vec<_>, Vec<_>) =
            claimed.into_iter().partition(|it| added.contains_key(&it.key()));
        if !inherited.is_empty() {
            self.sink.resume(inherited, &self.store);
        }
        for notification in new {
            if let Some((job, attempt)) = added.remove(&notification.key()) {
                self.sink.send(notification, job, attempt, Some(&self.store));
            }
        }
    }

    /// Gives deliveries their last tries, before the node leaves and others take them over.
    pub fn flush(&self) {
        if !self.claimed.is_empty() {
            self.sink.flush();
        }
    }
}
