//! Which channels get which notifications.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::notification::{Notification, Topic};
use crate::event::{AlertKind, Event};
use crate::job::{Alerts, Hook, Outcome};

/// A way to send a notification, named by its key in the job file.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum Channel {
    OnFailure,
    OnSuccess,
    OnRecovery,
    Webhook,
    Ping,
    MailTo,
}

/// One notification on its way through one channel.
pub struct Delivery {
    pub channel: Channel,
    pub notification: Arc<Notification>,
    pub route: Route,
}

/// A channel's setting.
pub enum Destination<'a> {
    Hook(&'a Hook),
    Webhook(&'a str),
    Ping(&'a str),
    Mail(&'a [String]),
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
    pub fn all_for(event: &Event) -> impl Iterator<Item = Self> {
        Notification::of(event).map(Arc::new).into_iter().flat_map(|notification| {
            Channel::all_for(&notification).iter().filter_map(move |&channel| {
                let route = channel.route(&notification)?;
                Some(Self { channel, notification: Arc::clone(&notification), route })
            })
        })
    }

    pub fn destination(&self) -> Option<Destination<'_>> {
        self.channel.destination(self.notification.settings()?)
    }
}

impl Channel {
    fn all_for(notification: &Notification) -> &'static [Self] {
        use Channel::{MailTo, OnFailure, OnRecovery, OnSuccess, Ping, Webhook};
        // Like cron, mail what a run printed. That of a failure goes with its alert.
        let has_printed = !notification.output().is_empty();
        match (notification.topic, notification.outcome()) {
            (Topic::Alert { kind: AlertKind::Recovery, .. }, _) => &[OnRecovery, Webhook, MailTo],
            (Topic::Alert { .. }, _) => &[OnFailure, Webhook, MailTo],
            (_, Some(Outcome::Success)) if has_printed => &[Ping, OnSuccess, MailTo],
            (_, Some(Outcome::Success)) => &[Ping, OnSuccess],
            (_, Some(outcome))
                if has_printed && !notification.job.settings().is_failure(outcome) =>
            {
                &[Ping, MailTo]
            }
            _ => &[Ping],
        }
    }

    fn destination(self, alerts: &Alerts) -> Option<Destination<'_>> {
        match self {
            Self::OnFailure => alerts.on_failure.as_ref().map(Destination::Hook),
            Self::OnSuccess => alerts.on_success.as_ref().map(Destination::Hook),
            Self::OnRecovery => alerts.on_recovery.as_ref().map(Destination::Hook),
            Self::Webhook => alerts.webhook.as_deref().map(Destination::Webhook),
            Self::Ping => alerts.ping.as_deref().map(Destination::Ping),
            Self::MailTo => {
                (!alerts.mail_to.is_empty()).then_some(Destination::Mail(&alerts.mail_to))
            }
        }
    }

    fn route(self, notification: &Notification) -> Option<Route> {
        let (alerts, hasher) = (notification.settings()?, FxBuildHasher);
        let job = hasher.hash_one(notification.job.name());
        let (receiver, lane) = match self.destination(alerts)? {
            // One lane for a job's three hooks, so that a recovery never overtakes its failure.
            Destination::Hook(_) => {
                let hooks = [&alerts.on_failure, &alerts.on_success, &alerts.on_recovery];
                (hasher.hash_one(hooks), job)
            }
            // Chat services limit the rate for each URL, whichever jobs share it.
            Destination::Webhook(url) | Destination::Ping(url) => {
                let server = url.split(['/', '?']).nth(2);
                (hasher.hash_one(server), hasher.hash_one(url))
            }
            Destination::Mail(_) => (hasher.hash_one(self), job),
        };
        Some(Route { receiver, lane })
    }
}
