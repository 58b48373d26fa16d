//! Which channels failed at their latest delivery, for `status` and the dashboard to show.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::delivery::{Channel, Delivery, Route};
use crate::event::EventKind;

/// Where each channel last failed, and why. Only a success on that route shows that it works again.
#[derive(Default)]
pub struct ChannelHealth(Mutex<BTreeMap<Channel, (Route, String)>>);

impl ChannelHealth {
    pub fn messages(&self) -> Vec<String> {
        self.lock().iter().map(|(channel, (_, reason))| format!("{channel}: {reason}")).collect()
    }

    /// Returns the event that a delivery's result calls for.
    pub(super) fn record(
        &self,
        delivery: &Delivery,
        result: Result<(), String>,
    ) -> Option<EventKind> {
        let Delivery { channel, notification, route } = delivery;
        let mut failing = self.lock();
        match result {
            Err(cause) => {
                let reason = format!("not delivered for `{}`: {cause}", notification.short_name());
                failing.insert(*channel, (*route, reason.clone()));
                Some(EventKind::Degraded { part: channel.into(), reason })
            }
            Ok(()) if failing.get(channel)?.0 == *route => {
                failing.remove(channel).map(|_| EventKind::Recovered { part: channel.into() })
            }
            Ok(()) => None,
        }
    }

    /// A reload may have mended or removed the receiver, whose old route is then never used again.
    pub(super) fn clear(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Channel, (Route, String)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
