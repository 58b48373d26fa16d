//! What finished runs say of their job: streaks of failures, and when to alert.

use serde::{Deserialize, Serialize};

use crate::event::AlertKind;
use crate::job::{Outcome, Settings};
use crate::schedule::Time;

/// How many outcomes are kept, for the strip in `status`.
const RECENT: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// The outcomes of the latest runs, oldest first.
    pub recent: Vec<Outcome>,
    /// The due instant of the latest run.
    pub latest_due: Option<Time>,
    pub last_success_at: Option<Time>,
    /// Failed runs since the last success.
    pub failures: u32,
    /// The overdue alert went out.
    pub overdue: bool,
    /// An alert went out, so the next success is a recovery.
    alerted: bool,
    /// Since when a success is expected, if there has been none.
    watched_since: Option<Time>,
}

/// An alert that is called for, with its count of failures.
type Alert = Option<(AlertKind, u32)>;

impl Health {
    pub(super) fn add(&mut self, settings: &Settings, outcome: Outcome, now: Time) -> Alert {
        self.recent.drain(..self.recent.len().saturating_sub(RECENT - 1));
        self.recent.push(outcome);
        if outcome == Outcome::Success {
            (self.last_success_at, self.watched_since, self.overdue) = (Some(now), None, false);
            let failures = std::mem::take(&mut self.failures);
            let is_wanted = std::mem::take(&mut self.alerted) && settings.alerts.is_some();
            return is_wanted.then_some((AlertKind::Recovery, failures));
        }
        if !settings.is_failure(outcome) {
            return None;
        }
        self.failures = self.failures.saturating_add(1);
        let is_wanted = settings.alerts.as_ref()?.alert_after.is_none_or(|streak| {
            // Past the streak only if a reload lowered it, or added it, in mid-streak.
            self.failures == streak.get() || (self.failures > streak.get() && !self.alerted)
        });
        self.alerted |= is_wanted;
        is_wanted.then_some((AlertKind::Failure, self.failures))
    }

    pub(super) fn check_overdue(&mut self, settings: &Settings, now: Time) -> Alert {
        settings.alerts.as_ref()?.expect_success_every?;
        if self.expected_since(now).is_none() {
            self.watched_since = Some(now);
        }
        self.overdue_at(settings, now).filter(|&time| time <= now)?;
        (self.overdue, self.alerted) = (true, true);
        Some((AlertKind::Overdue, self.failures))
    }

    /// When the overdue alert is to go out, unless a success comes first.
    pub(super) fn overdue_at(&self, settings: &Settings, now: Time) -> Option<Time> {
        let period = settings.alerts.as_ref()?.expect_success_every?;
        Some(self.expected_since(now).filter(|_| !self.overdue)? + period)
    }

    /// A time in the future was taken under a wrong clock, and must not put the alert off.
    fn expected_since(&self, now: Time) -> Option<Time> {
        [self.last_success_at, self.watched_since].into_iter().flatten().find(|&time| time <= now)
    }
}
