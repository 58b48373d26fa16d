//! The rules that reach across files: names are unique, `after` and `pool` name what exists, and
//! `after` forms no cycle.

mod cycles;
mod duplicates;
mod references;

use std::sync::Arc;

use super::collector::Purpose;
use super::parsed::{Contribution, ParsedFile};
use crate::job::{FileSettings, JobSet, JobSetBuilder, PoolIndex, PoolSpec, Settings};

/// Adds an error to each file that breaks a rule. What the files then contribute keeps them all.
pub(super) fn check(files: &mut [ParsedFile], purpose: Purpose) {
    references::check(files);
    if purpose == Purpose::Check {
        references::note_disabled_leaders(files);
    }
    duplicates::check(files);
    cycles::check(files, cycles::Edges::AsWritten);
    // A file that has turned bad brings back its earlier jobs, which can break a rule anew.
    let fallbacks = |files: &[ParsedFile]| {
        files.iter().filter(|file| file.is_bad() && file.previous.is_some()).count()
    };
    let mut checked = 0;
    while std::mem::replace(&mut checked, fallbacks(files)) < checked {
        duplicates::check(files);
        cycles::check(files, cycles::Edges::InForce);
    }
}

/// One set of all the jobs. Each part is updated to say where its jobs are in that set.
pub(super) fn merge(parts: &mut [Contribution], mut file: FileSettings) -> Arc<JobSet> {
    file.pools = parts.iter().flat_map(|part| part.pools.clone()).collect();
    let (mut builder, mut count) = (JobSetBuilder::default(), 0);
    for part in parts.iter_mut() {
        let set = &part.set;
        for job in part.indices() {
            let settings = set.settings(job);
            let moved = set.file().pool(settings.pool).map(|pool| Settings {
                pool: position_of(pool, &mut file.pools),
                ..settings.clone()
            });
            let settings = moved.as_ref().unwrap_or(settings);
            builder.push(set.name(job), set.command(job), set.schedule(job), settings);
        }
        part.jobs = count..count + part.jobs.len() as u32;
        count = part.jobs.end;
    }
    let set = builder.build(file);
    parts.iter_mut().for_each(|part| part.set = Arc::clone(&set));
    set
}

/// A pool whose own file is left out is added as its job knows it.
fn position_of(pool: &PoolSpec, pools: &mut Vec<PoolSpec>) -> PoolIndex {
    let position = pools.iter().position(|known| known.name == pool.name).unwrap_or_else(|| {
        pools.push(pool.clone());
        pools.len() - 1
    });
    PoolIndex(position as u16 + 1)
}
