//! Who hears which news.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::notice::{News, Notice};
use crate::event::{AlertKind, Event};
use crate::job::{Alerts, Hook, Outcome};

/// A way to be told, named as in the job file.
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

/// One notice on its way through one channel.
pub struct Delivery {
    pub channel: Channel,
    pub notice: Arc<Notice>,
    pub route: Route,
}

/// A channel's setting.
pub enum Target<'a> {
    Hook(&'a Hook),
    Webhook(&'a str),
    Ping(&'a str),
    Mail(&'a [String]),
}

/// Where a delivery waits. The parts are hashes, since URLs and commands are secrets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// What hangs as a whole: a server, a set of hooks, or `sendmail`.
    pub receiver: u64,
    /// Deliveries in one lane are made one at a time, in order.
    pub lane: u64,
}

impl Delivery {
    pub fn all_for(event: &Event) -> impl Iterator<Item = Self> {
        Notice::of(event).map(Arc::new).into_iter().flat_map(|notice| {
            Channel::all_for(&notice).iter().filter_map(move |&channel| {
                let route = channel.route(&notice)?;
                Some(Self { channel, notice: Arc::clone(&notice), route })
            })
        })
    }

    pub fn target(&self) -> Option<Target<'_>> {
        self.channel.target(self.notice.settings()?)
    }
}

impl Channel {
    fn all_for(notice: &Notice) -> &'static [Self] {
        use Channel::{MailTo, OnFailure, OnRecovery, OnSuccess, Ping, Webhook};
        // Like cron, mail what a run printed. That of a failure goes with its alert.
        let has_printed = !notice.output().is_empty();
        match (notice.news, notice.outcome()) {
            (News::Alert { kind: AlertKind::Recovery, .. }, _) => &[OnRecovery, Webhook, MailTo],
            (News::Alert { .. }, _) => &[OnFailure, Webhook, MailTo],
            (_, Some(Outcome::Success)) if has_printed => &[Ping, OnSuccess, MailTo],
            (_, Some(Outcome::Success)) => &[Ping, OnSuccess],
            (_, Some(outcome)) if has_printed && !outcome.is_failure() => &[Ping, MailTo],
            _ => &[Ping],
        }
    }

    fn target(self, alerts: &Alerts) -> Option<Target<'_>> {
        match self {
            Self::OnFailure => alerts.on_failure.as_ref().map(Target::Hook),
            Self::OnSuccess => alerts.on_success.as_ref().map(Target::Hook),
            Self::OnRecovery => alerts.on_recovery.as_ref().map(Target::Hook),
            Self::Webhook => alerts.webhook.as_deref().map(Target::Webhook),
            Self::Ping => alerts.ping.as_deref().map(Target::Ping),
            Self::MailTo => (!alerts.mail_to.is_empty()).then_some(Target::Mail(&alerts.mail_to)),
        }
    }

    fn route(self, notice: &Notice) -> Option<Route> {
        let (alerts, hasher) = (notice.settings()?, FxBuildHasher);
        let job = hasher.hash_one(notice.job.name());
        let (receiver, lane) = match self.target(alerts)? {
            // One lane for a job's three hooks, so that a recovery never overtakes its failure.
            Target::Hook(_) => {
                let hooks = [&alerts.on_failure, &alerts.on_success, &alerts.on_recovery];
                (hasher.hash_one(hooks), job)
            }
            // Chat services limit the rate for each URL, whichever jobs share it.
            Target::Webhook(url) | Target::Ping(url) => {
                let server = url.split(['/', '?']).nth(2);
                (hasher.hash_one(server), hasher.hash_one(url))
            }
            Target::Mail(_) => (hasher.hash_one(self), job),
        };
        Some(Route { receiver, lane })
    }
}
