//! Which instants of a follower's leaders belong to one round: those that lie closest together.

use super::catch_up::TICK;
use super::followers::chain_to;
use super::upstream::Progress;
use crate::job::{Job, JobSet};
use crate::schedule::Time;

/// Where a leader stands in its calendar.
struct Place {
    last: Time,
    next: Time,
    ended: Time,
    /// Watermarks that it has reached, and that it will have after its next run.
    reached: Time,
    goal: Time,
}

impl Place {
    fn of(jobs: &JobSet, name: &str, leader: &Progress) -> Option<Self> {
        let (watermark, ended) = (leader.watermark?, leader.last_success_at?);
        // A follower keeps the pace of its slowest calendar, though its watermark may be another's.
        let is_follower = !jobs.schedule(jobs.index_of(name)?).leaders().is_empty();
        let calendars = chain_to(jobs, name).filter_map(|job| jobs.schedule(job).calendar());
        let instants = calendars.filter_map(|calendar| {
            let last = calendar.last_through(if is_follower { ended } else { watermark })?;
            Some((last, calendar.next_after(last)?))
        });
        let (last, next) = instants.max_by_key(|&(last, next)| (next - last, last))?;
        let goal = if is_follower { watermark + TICK } else { next };
        Some(Self { last, next, ended, reached: last.min(watermark), goal })
    }
}

/// The watermark that all leaders will have reached, if some have begun a round and others are yet to.
///
/// It goes through their next instants in order, and looks for a point at which they would be closer
/// together than they are now.
pub fn round_in_progress(job: &Job, leaders: &[Progress]) -> Option<Time> {
    let names = Some(job.schedule().leaders()).filter(|names| names.len() > 1)?;
    let places = names.iter().zip(leaders).filter_map(|(name, it)| Place::of(job.set(), name, it));
    let mut places = Vec::from_iter(places);
    places.sort_unstable_by_key(|place| place.next);
    let newest = places.iter().map(|place| place.last).max()?;
    // The earliest of their instants, once so many of them have run again.
    let mut oldest = vec![places[0].next; places.len() + 1];
    (0..places.len()).rev().for_each(|at| oldest[at] = oldest[at + 1].min(places[at].last));

    // One that ended after the newest instant is merely slow, and would never catch up.
    let may_be_behind = places.iter().take_while(|place| place.ended < newest).count();
    let spread = |count: usize| {
        places[..count].last().map_or(newest, |it| it.next.max(newest)) - oldest[count]
    };
    let (behind, ahead) = places.split_at((0..=may_be_behind).min_by_key(|&count| spread(count))?);
    let goal = behind.iter().map(|place| place.goal).min()?;
    Some(ahead.iter().map(|place| place.reached).fold(goal, Time::min))
}
