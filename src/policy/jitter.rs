//! Spreading a fleet's starts, the same way after every restart.

use std::time::Duration;

use crate::job::Job;
use crate::schedule::{Schedule, Time, stable_hash};

/// How long after `due` the job is to start.
///
/// The delay stays short of the following instant, so runs keep their order and one cursor tells
/// which have happened.
pub fn delay(job: &Job, seed: &str, due: Time) -> Duration {
    let jitter = job.settings().jitter;
    if jitter.is_zero() {
        return jitter;
    }
    let gap = match job.schedule() {
        Schedule::Calendar(calendar) => {
            calendar.next_after(due).and_then(|next| (next - due).to_std().ok())
        }
        Schedule::FixedRate { period, .. } => Some(*period),
        _ => None,
    };
    let range = gap.map_or(jitter, |gap| gap.min(jitter)).as_millis().max(1) as u64;
    if let Some(group) = &job.settings().jitter_group {
        // One fraction for the group, of each job's own `jitter`.
        let fraction = u128::from(stable_hash(&[seed.as_bytes(), group.as_bytes()]));
        return Duration::from_millis(((fraction * jitter.as_millis()) >> 64) as u64 % range);
    }
    let instant = due.timestamp_millis().to_le_bytes();
    let draw = stable_hash(&[seed.as_bytes(), job.name().as_bytes(), &instant]);
    Duration::from_millis(draw % range)
}
