//! The due instant of a job's last success, which is where its next window starts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::schedule::Time;

/// How many marks are kept, the present one included.
const MAX_MARKS: usize = 5;
/// A mark this little ahead of the clock is not in the future: clocks are set back by small steps.
const TOLERANCE: Duration = Duration::from_secs(1);

/// The latest successes in the order that they were recorded, thinned so that those before the
/// longest leaps stay. When the clock proves to have been ahead, the window goes on from one of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watermark(Vec<Time>);

impl Watermark {
    /// The latest mark that is not in the future.
    pub fn at(&self, now: Time) -> Option<Time> {
        self.0.iter().copied().filter(|&mark| is_past(mark, now)).max()
    }

    pub(super) fn set(&mut self, time: Time) {
        self.0 = vec![time];
    }

    /// Overlapping runs can end out of order, and an ETL window must not move back.
    pub(super) fn raise(&mut self, due: Time, now: Time) {
        if self.at(now) >= Some(due) {
            return;
        }
        let marks = &mut self.0;
        if marks.len() == MAX_MARKS
            && let Some(at) = (0..MAX_MARKS - 1).min_by_key(|&at| (marks[at + 1] - marks[at]).abs())
        {
            marks.remove(at);
        }
        marks.reserve_exact(1);
        marks.push(due);
    }

    /// A mark in the future that was recorded after one in the past came from a clock that was ahead.
    /// If every earlier mark is in the future too, it is the present clock that is in doubt.
    pub(super) fn forget_future(&mut self, now: Time) {
        let mut follows_a_past_mark = false;
        self.0.retain(|&mark| {
            let is_past = is_past(mark, now);
            follows_a_past_mark |= is_past;
            is_past || !follows_a_past_mark
        });
    }
}

/// The first test spares nearly every call the date arithmetic.
fn is_past(mark: Time, now: Time) -> bool {
    mark <= now || mark <= now + TOLERANCE
}
