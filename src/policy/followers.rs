//! Who runs after whom in a job file.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::job::{JobIndex, JobSet};

/// For each job that others run after, those others, in the file's order.
#[derive(Default)]
pub struct Followers(FxHashMap<JobIndex, Vec<JobIndex>>);

impl Followers {
    pub fn new(jobs: &JobSet) -> Self {
        let mut followers = FxHashMap::<_, Vec<_>>::default();
        for job in jobs.indices().filter(|&job| jobs.settings(job).enabled) {
            for leader in jobs.schedule(job).leaders().iter().filter_map(|it| jobs.index_of(it)) {
                followers.entry(leader).or_default().push(job);
            }
        }
        followers.values_mut().for_each(Vec::dedup);
        Self(followers)
    }

    pub fn of(&self, leader: JobIndex) -> &[JobIndex] {
        self.0.get(&leader).map_or(&[], Vec::as_slice)
    }

    /// The job and all that run after it, however indirectly. Each comes after its leaders.
    pub fn downstream(&self, job: JobIndex) -> Vec<JobIndex> {
        let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
        let mut path = vec![(job, self.of(job).iter())];
        while let Some((job, followers)) = path.last_mut() {
            match followers.find(|&&follower| seen.insert(follower)) {
                Some(&follower) => path.push((follower, self.of(follower).iter())),
                None => {
                    order.push(*job);
                    path.pop();
                }
            }
        }
        order.reverse();
        order
    }

    pub fn leaders(&self) -> impl Iterator<Item = JobIndex> {
        self.0.keys().copied()
    }
}

/// The job, and all that it runs after, however indirectly.
pub(super) fn chain_to<'a>(jobs: &'a JobSet, job: &'a str) -> impl Iterator<Item = JobIndex> {
    let (mut to_visit, mut seen) = (Vec::from_iter(jobs.index_of(job)), FxHashSet::default());
    std::iter::from_fn(move || {
        let job = to_visit.pop()?;
        let leaders = jobs.schedule(job).leaders().iter().filter_map(|it| jobs.index_of(it));
        to_visit.extend(leaders.filter(|&leader| seen.insert(leader)));
        Some(job)
    })
}
