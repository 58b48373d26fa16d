//! Which channels are failing, for `status` and the dashboard to show.

use std::collections::BTreeMap;

use super::delivery::Route;
use super::wording::short_name;
use crate::event::{Channel, EventKind, Notification};

/// The routes on which each channel fails, and why, latest last.
#[derive(Default)]
pub struct ChannelHealth(BTreeMap<Channel, Vec<(Route, String)>>);

impl ChannelHealth {
    pub fn messages(&self) -> Vec<String> {
        let latest = self.0.iter().filter_map(|(channel, routes)| Some((channel, routes.last()?)));
        latest.map(|(channel, (_, reason))| format!("{channel}: {reason}")).collect()
    }

    pub fn fail(&mut self, notification: &Notification, route: Route, cause: &str) -> EventKind {
        let reason = format!("not delivered for `{}`: {cause}", short_name(&notification.job));
        let routes = self.0.entry(notification.channel).or_default();
        routes.retain(|(known, _)| *known != route);
        routes.push((route, reason.clone()));
        EventKind::Degraded { part: notification.channel.into(), reason }
    }

    /// Gives `recovered` when the last of the channel's failing routes works again.
    pub fn succeed(&mut self, channel: Channel, route: Route) -> Option<EventKind> {
        let routes = self.0.get_mut(&channel)?;
        routes.retain(|(known, _)| *known != route);
        routes.is_empty().then(|| {
            self.0.remove(&channel);
            EventKind::Recovered { part: channel.into() }
        })
    }

    /// A reload may have mended or removed the receiver, whose old route is then never used again.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
