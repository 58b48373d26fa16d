//! Telling people and other systems how runs went: hooks, webhooks, pings and mail.
//!
//! An event becomes a notification for each channel. Those for webhooks and mail are saved with
//! the outcome that caused them, and stay in an [`AlertStore`] until they are delivered.

mod delivery;
mod dispatcher;
mod health;
mod http;
mod lane;
mod mail;
mod ping;
mod sender;
#[cfg(test)]
mod tests;
mod webhook;
mod wording;

use std::sync::Arc;

pub use delivery::AlertStore;
pub use sender::{HookProgram, HookRunner, Invocation, PastRuns};

use self::delivery::Delivery;
use self::dispatcher::Dispatcher;
use self::sender::Sender;
use super::Reporter;
use crate::event::{AlertChange, Event, EventKind, Notification, Occasion};
use crate::job::{Attempt, Job, JobSet};

/// Delivers notifications. It has no thread while none is waiting, and only `flush` blocks.
#[derive(Clone)]
pub struct AlertSink {
    dispatcher: Arc<Dispatcher>,
    host_store: Option<Arc<dyn AlertStore>>,
}

impl AlertSink {
    /// `report` hears of deliveries that fail or are dropped.
    pub fn new(
        jobs: Arc<JobSet>,
        host_store: Option<Arc<dyn AlertStore>>,
        hooks: Arc<dyn HookRunner>,
        past: Arc<dyn PastRuns>,
        report: Reporter,
    ) -> Self {
        Self { dispatcher: Dispatcher::new(Sender::new(hooks, past), report, jobs), host_store }
    }

    /// Sends what the events of one decision call for. Before that, `save` must hand the host's
    /// store that decision, together with the alerts that it is given.
    pub fn accept<'a>(
        &self,
        events: impl Iterator<Item = &'a Event>,
        save: impl FnOnce(Vec<AlertChange>),
    ) {
        let mut new = Vec::new();
        for Event { time, kind } in events {
            if let EventKind::Reloaded { jobs, .. } = kind {
                self.dispatcher.update(|queues| queues.reload(jobs));
            }
            let Some(occasion) = Occasion::of(kind) else { continue };
            let is_saved = matches!(kind, EventKind::Alert { is_saved: true, .. });
            let notifications = occasion.notifications(*time).into_iter();
            let own = notifications.filter(|it| !(is_saved && it.channel.is_stored()));
            new.extend(own.map(|it| (it, occasion.job, occasion.attempt)));
        }
        let stored = new.iter().map(|(it, ..)| it).filter(|it| it.channel.is_stored());
        save(stored.cloned().map(AlertChange::Add).collect());
        for (notification, job, attempt) in new {
            self.send(notification, job.clone(), attempt.cloned(), self.host_store.as_ref());
        }
    }

    /// Takes a new notification, which is in `store` if its channel is one that is stored.
    pub fn send(
        &self,
        notification: Notification,
        job: Job,
        attempt: Option<Attempt>,
        store: Option<&Arc<dyn AlertStore>>,
    ) {
        let store = store.filter(|_| notification.channel.is_stored()).cloned();
        self.dispatcher.update(|queues| {
            let outlives_job = queues.jobs.index_of(job.name()).is_none();
            queues.push(Delivery { notification, job, attempt, store, outlives_job }, false);
        });
    }

    /// Goes on with what an earlier daemon or another node left in `store`.
    pub fn resume(&self, mut notifications: Vec<Notification>, store: &Arc<dyn AlertStore>) {
        notifications.sort_by_key(Notification::order);
        self.dispatcher.update(|queues| {
            for notification in notifications {
                let Some(index) = queues.jobs.index_of(&notification.job) else {
                    store.change(AlertChange::Remove(notification.key()));
                    queues.dropped += notification.count();
                    continue;
                };
                let (job, store) = (queues.jobs.job(index), Some(Arc::clone(store)));
                let delivery =
                    Delivery { notification, job, attempt: None, store, outlives_job: false };
                queues.push(delivery, true);
            }
        });
    }

    /// One sentence for each channel that is failing.
    pub fn failures(&self) -> Vec<String> {
        self.dispatcher.lock().health.messages()
    }

    /// How many webhook and mail alerts this daemon is trying, with or without a cluster's.
    pub fn undelivered(&self, with_shared: bool) -> u64 {
        let is_counted = |it: &&Delivery| {
            let is_shared = it.store.as_ref().is_some_and(|store| store.is_shared());
            it.notification.channel.is_stored() && (with_shared || !is_shared)
        };
        self.dispatcher
            .lock()
            .deliveries()
            .filter(is_counted)
            .map(|it| it.notification.count())
            .sum()
    }

    /// Waits for the deliveries that are under way, for `timeout` at most.
    pub fn await_tries(&self, timeout: std::time::Duration) {
        self.dispatcher.await_tries(timeout);
    }

    /// Like [`Self::flush`], but at once, and it kills no hook.
    pub fn detach(&self) {
        self.dispatcher.detach();
    }

    /// Waits for deliveries while they make progress. The rest stay in their store, or are dropped.
    pub fn flush(&self) {
        self.dispatcher.flush();
    }
}
