//! A notification on its way: where it goes, which queue it waits in, and where it is stored.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::mail;
use crate::event::{AlertChange, Channel, Notification, Replaced};
use crate::job::{Alerts, Attempt, Hook, Job, JobSet, Overlap, WebhookFormat};

/// The table of undelivered alerts, in either database.
pub trait AlertStore: Send + Sync {
    /// Never blocks. A change that is lost only makes an alert arrive twice.
    fn change(&self, change: AlertChange);

    /// Whether it is a cluster's.
    fn is_shared(&self) -> bool;
}

#[derive(Clone)]
pub struct Delivery {
    pub notification: Notification,
    /// The definition that names the receiver.
    pub job: Job,
    /// For a hook's variables.
    pub attempt: Option<Attempt>,
    /// `None` if only this process knows of it.
    pub store: Option<Arc<dyn AlertStore>>,
    /// The job had already left the file when this was made, so its last definition stays in force.
    pub outlives_job: bool,
}

/// A channel's setting.
pub enum Destination<'a> {
    Hook(&'a Hook),
    Webhook(&'a str, WebhookFormat),
    Ping(&'a str),
    Mail(&'a Alerts),
}

/// The queue that a delivery waits in. The parts are hashes, since URLs and commands are secrets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The unit that can hang as a whole: a server, a set of hooks, or `sendmail`.
    pub receiver: u64,
    /// Deliveries in one lane are made one at a time, in order.
    pub lane: u64,
}

impl Delivery {
    pub fn destination(&self) -> Option<Destination<'_>> {
        let alerts = self.job.settings().alerts.as_deref()?;
        match self.notification.channel {
            Channel::OnFailure => alerts.on_failure.as_ref().map(Destination::Hook),
            Channel::OnSuccess => alerts.on_success.as_ref().map(Destination::Hook),
            Channel::OnRecovery => alerts.on_recovery.as_ref().map(Destination::Hook),
            Channel::Webhook => {
                Some(Destination::Webhook(alerts.webhook.as_deref()?, alerts.webhook_format))
            }
            Channel::Ping => alerts.ping.as_deref().map(Destination::Ping),
            Channel::MailTo => (!alerts.mail_to.is_empty()).then_some(Destination::Mail(alerts)),
        }
    }

    /// Takes the receiver from the current file. `None` if it has none left.
    pub fn reroute(&mut self, jobs: &Arc<JobSet>) -> Option<Route> {
        // Hooks and pings belong to their run, as its command does.
        if self.notification.channel.is_stored() {
            match jobs.index_of(&self.notification.job) {
                Some(index) => self.job = jobs.job(index),
                None if self.outlives_job => {}
                None => return None,
            }
        }
        self.route()
    }

    fn route(&self) -> Option<Route> {
        let (settings, hasher) = (self.job.settings(), FxBuildHasher);
        let (alerts, channel) = (settings.alerts.as_deref()?, self.notification.channel);
        let server = |url: &str| hasher.hash_one(url.split(['/', '?']).nth(2));
        let (receiver, lane) = match self.destination()? {
            // One lane for a job's three hooks, so that a recovery never overtakes its failure.
            Destination::Hook(_) => {
                let hooks = [&alerts.on_failure, &alerts.on_success, &alerts.on_recovery];
                (hasher.hash_one(hooks), hasher.hash_one(self.job.name()))
            }
            // Chat services limit the rate for each URL, whichever jobs share it.
            Destination::Webhook(url, format) => (server(url), hasher.hash_one((url, format))),
            Destination::Ping(url) => (server(url), hasher.hash_one(url)),
            // A summary is sent as one user, so it must not hold another's output.
            Destination::Mail(Alerts { mail_to, mail_from, .. }) => {
                let launch = mail::launch(&settings.launch);
                (hasher.hash_one(channel), hasher.hash_one((mail_to, mail_from, launch)))
            }
        };
        Some(Route { receiver, lane })
    }

    /// Whether this one says all that still matters of `earlier`.
    pub fn can_replace(&self, earlier: &Self) -> bool {
        let (new, old) = (&self.notification, &earlier.notification);
        let kind = |it: &Notification| it.alert().map(|(kind, _)| kind);
        let is_same_topic =
            kind(new) == kind(old) && (kind(new).is_some() || new.topic == old.topic);
        new.job == old.job
            && is_same_topic
            && match new.channel {
                // Each of the runs that overlap needs its own end.
                Channel::Ping => !matches!(self.job.settings().overlap, Overlap::Allow { .. }),
                channel => channel.is_stored(),
            }
    }

    pub fn replace(&mut self, earlier: &Self) {
        let (new, old) = (&mut self.notification, &earlier.notification);
        let (count, since) = (new.count() - 1 + old.count(), new.since().min(old.since()));
        new.replaces = Some(Replaced { count, since });
        self.save();
        earlier.remove_from_store();
    }

    pub fn save(&self) {
        self.store.iter().for_each(|it| it.change(AlertChange::Update(self.notification.clone())));
    }

    pub fn remove_from_store(&self) {
        self.store.iter().for_each(|it| it.change(AlertChange::Remove(self.notification.key())));
    }
}
