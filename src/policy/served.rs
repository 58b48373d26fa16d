//! Which due instants have had their run or their skip, so that no clock step brings them back.

use serde::{Deserialize, Serialize};

use crate::schedule::{Calendar, Time};

/// Beyond this many, the two closest stretches are joined. That errs towards not running.
const MAX_STRETCHES: usize = 8;

/// Stretches of time, in order. Instants that were only missed lie between them: under a wrong clock
/// they have yet to come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServedInstants {
    stretches: Vec<[Time; 2]>,
    /// No instant has been passed over since the last one that was served.
    is_unbroken: bool,
}

impl ServedInstants {
    pub fn add(&mut self, due: Time) {
        let at = self.stretches.partition_point(|&[first, _]| first <= due);
        match self.stretches[..at].last_mut() {
            Some([_, last]) if self.is_unbroken || due <= *last => *last = due.max(*last),
            _ => self.insert(at, due),
        }
        self.is_unbroken = true;
    }

    pub fn note_gap(&mut self) {
        self.is_unbroken = false;
    }

    /// The end of the latest stretch that has begun by `now`.
    pub fn reach(&self, now: Time) -> Option<Time> {
        self.stretches.iter().rfind(|[first, _]| *first <= now).map(|&[_, last]| last)
    }

    /// The calendar's first instant after `after` that has not been served.
    pub fn next_after(&self, calendar: &Calendar, mut after: Time) -> Option<Time> {
        loop {
            let due = calendar.next_after(after)?;
            match self.reach(due) {
                Some(last) if last >= due => after = last,
                _ => return Some(due),
            }
        }
    }

    fn insert(&mut self, at: usize, due: Time) {
        let stretches = &mut self.stretches;
        stretches.insert(at, [due, due]);
        // The gaps beside the new stretch may be the work of a clock that is wrong right now.
        let older_gaps = (1..stretches.len()).filter(|&next| next != at && next != at + 1);
        if stretches.len() > MAX_STRETCHES
            && let Some(next) = older_gaps.min_by_key(|&it| stretches[it][0] - stretches[it - 1][1])
        {
            stretches[next - 1][1] = stretches.remove(next)[1];
        }
    }
}
