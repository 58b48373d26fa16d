//! The deliveries for one URL, one list of addresses or one job's hooks: their order, when to try
//! again, and when to merge them. It reads no clock and sends nothing.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use chrono::TimeDelta;

use super::delivery::Delivery;
use crate::event::Channel;
use crate::schedule::Time;

/// The wait after a failed try doubles from the first to the second.
const RETRY_DELAYS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
const SHUTDOWN_RETRY_DELAY: Duration = Duration::from_millis(500);
const TRIES_BEFORE_SHUTDOWN: u32 = 4;

/// Fewer failed tries than this are a hiccup, which is not reported.
const TRIES_BEFORE_REPORT: u32 = 3;

const ALERT_LIFETIME: TimeDelta = TimeDelta::hours(24);
/// A later ping would vouch for a job that may since have stopped running.
const PING_LIFETIME: TimeDelta = TimeDelta::minutes(10);

/// Past this length a lane merges what it can, and drops its oldest hook or ping.
const CROWDED: usize = 256;

/// A longer backlog is sent as a summary.
const MOST_SENT_SINGLY: usize = 5;
const LARGEST_SUMMARY: usize = 1000;

/// Why a try failed. The cause never quotes a URL or a command.
pub struct SendError {
    pub cause: String,
    /// The least wait that the receiver asks for. `None` if it refused this very message.
    pub retry_after: Option<Duration>,
}

pub struct Lane {
    /// Oldest first. The first `sending` of them are being sent.
    deliveries: VecDeque<Delivery>,
    sending: usize,
    failed_tries: u32,
    /// When the last try ended, or the lane was made.
    idle_since: Instant,
    /// What the last try asked for, as in [`SendError`].
    retry_after: Option<Duration>,
    /// The receiver has missed some of what is waiting.
    is_behind: bool,
    is_reported: bool,
}

/// What follows from a failed try.
pub struct Setback {
    /// The failure is worth a `degraded` event.
    pub is_news: bool,
    pub expired: Vec<Delivery>,
}

impl Lane {
    pub fn new(now: Instant) -> Self {
        Self {
            deliveries: VecDeque::new(),
            sending: 0,
            failed_tries: 0,
            idle_since: now,
            retry_after: Some(Duration::ZERO),
            is_behind: false,
            is_reported: false,
        }
    }

    pub fn deliveries(&self) -> &VecDeque<Delivery> {
        &self.deliveries
    }

    pub fn into_deliveries(self) -> VecDeque<Delivery> {
        self.deliveries
    }

    pub fn is_sending(&self) -> bool {
        self.sending > 0
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub fn mark_behind(&mut self) {
        self.is_behind = true;
    }

    /// Returns a delivery that was dropped to make room.
    pub fn push(&mut self, mut delivery: Delivery) -> Option<Delivery> {
        let is_crowded = self.deliveries.len() >= CROWDED;
        if self.is_behind || is_crowded {
            let mut waiting = self.sending..self.deliveries.len();
            let earlier = waiting.find(|&at| delivery.can_replace(&self.deliveries[at]));
            earlier.and_then(|at| self.deliveries.remove(at)).inspect(|it| delivery.replace(it));
        }
        // Merging bounds those that are stored, to a few for each job.
        let is_full =
            self.deliveries.len() >= CROWDED && !delivery.notification.channel.is_stored();
        self.deliveries.push_back(delivery);
        is_full.then(|| self.deliveries.remove(self.sending)).flatten()
    }

    /// `None` while a try is under way.
    pub fn next_try(&self, is_closing: bool) -> Option<Instant> {
        let delay = match self.failed_tries {
            0 => Duration::ZERO,
            _ if is_closing => SHUTDOWN_RETRY_DELAY,
            tries => RETRY_DELAYS.1.min(RETRY_DELAYS.0 * (1 << (tries - 1).min(8))),
        };
        let delay = delay.max(self.retry_after.unwrap_or_default());
        (!self.is_sending()).then_some(self.idle_since + delay)
    }

    /// What to send as one message.
    pub fn begin_try(&mut self) -> Vec<Delivery> {
        // After a refusal it may be the summary, or one alert in it, that the receiver cannot take.
        let summarises = self.is_behind
            && self.retry_after.is_some()
            && self.deliveries.len() > MOST_SENT_SINGLY
            && self.deliveries[0].notification.channel.is_stored();
        self.sending = self.deliveries.len().min(if summarises { LARGEST_SUMMARY } else { 1 });
        self.deliveries.range(..self.sending).cloned().collect()
    }

    pub fn succeed(&mut self, now: Instant) {
        self.deliveries.drain(..self.sending).for_each(|it| it.remove_from_store());
        let (deliveries, is_behind) = (std::mem::take(&mut self.deliveries), self.is_behind);
        *self = Self { deliveries, is_behind, ..Self::new(now) };
    }

    /// `tried` is what [`Self::begin_try`] gave, with any output that has been loaded since.
    pub fn fail(
        &mut self,
        tried: Vec<Delivery>,
        error: &SendError,
        now: Instant,
        time: Time,
    ) -> Setback {
        let later = self.deliveries.split_off(std::mem::take(&mut self.sending));
        self.deliveries.clear();
        let is_refused = error.retry_after.is_none();
        let (mut kept, expired): (Vec<_>, Vec<_>) = tried.into_iter().partition(|it| {
            let age = time - it.notification.time;
            match it.notification.channel {
                Channel::Ping => !is_refused && age < PING_LIFETIME,
                channel => channel.is_stored() && age < ALERT_LIFETIME,
            }
        });
        if kept.is_empty() {
            *self = Self { deliveries: later, is_behind: self.is_behind, ..Self::new(now) };
            return Setback { is_news: true, expired };
        }
        (self.failed_tries, self.idle_since) = (self.failed_tries.saturating_add(1), now);
        (self.retry_after, self.is_behind) = (error.retry_after, true);
        kept.extend(later);
        if is_refused {
            // One alert that is never accepted must not hold up those of other jobs.
            let refused = kept[0].notification.job.clone();
            kept.sort_by_key(|it| it.notification.job == refused);
        }
        kept.into_iter().for_each(|delivery| _ = self.push(delivery));
        let is_lasting = is_refused || self.failed_tries >= TRIES_BEFORE_REPORT;
        let is_news = is_lasting && !std::mem::replace(&mut self.is_reported, true);
        Setback { is_news, expired }
    }

    /// Whether the end of the daemon should stop waiting for it, now that a try has failed.
    pub fn is_hopeless(&self) -> bool {
        self.retry_after.is_none() || self.failed_tries >= TRIES_BEFORE_SHUTDOWN
    }
}
