//! Checks that `after` and `pool` name something that some file defines.

use std::fmt;

use rustc_hash::FxHashSet;

use crate::jobfile::diagnostics::ByteRange;
use crate::jobfile::parsed::ParsedFile;
use crate::schedule::nearest;

/// Suggestions compare with every name, which is too slow beyond this many.
const MAX_NAMES_COMPARED: usize = 2000;

/// Names that a reference may use. A job of a bad file counts: its followers wait for it.
fn job_names(files: &[ParsedFile]) -> impl Iterator<Item = &str> {
    files.iter().flat_map(|file| {
        let kept = file.previous.iter().filter(|_| file.is_bad());
        let kept = kept.flat_map(|part| part.indices().map(|job| part.set.name(job)));
        let invalid = file.symbols.invalid_jobs.iter().map(String::as_str);
        file.jobs.indices().map(|job| file.jobs.name(job)).chain(invalid).chain(kept)
    })
}

fn pool_names(files: &[ParsedFile]) -> impl Iterator<Item = &str> {
    files.iter().flat_map(|file| {
        let kept = file.previous.iter().filter(|_| file.is_bad()).flat_map(|part| &part.pools);
        file.symbols.pools.iter().map(|(pool, _)| pool).chain(kept).map(|pool| pool.name.as_str())
    })
}

fn leaders(file: &ParsedFile) -> impl Iterator<Item = &(String, ByteRange)> {
    file.symbols.followers.iter().flat_map(|(_, leaders)| leaders)
}

pub fn check(files: &mut [ParsedFile]) {
    let has_followers = files.iter().any(|file| !file.symbols.followers.is_empty());
    let jobs: FxHashSet<&str> = job_names(files).take_while(|_| has_followers).collect();
    let pools: FxHashSet<&str> = pool_names(files).collect();
    let incomplete: Vec<_> =
        files.iter().enumerate().filter(|(_, file)| file.symbols.is_incomplete).collect();
    let mut found = Vec::new();
    for (at, file) in files.iter().enumerate() {
        // A name that may be in a file which could not be read is no fault of this file.
        let may_be_elsewhere = |name: &str| {
            incomplete.iter().any(|&(other, ParsedFile { input, .. })| {
                other != at && (input.dialect.is_none() || name.starts_with(&input.label()))
            })
        };
        let (mut errors, mut notes) = (file.errors.clone(), file.notes.clone());
        for (name, span) in leaders(file).filter(|(name, _)| !jobs.contains(name.as_str())) {
            if may_be_elsewhere(name) {
                let advice = "the job waits, in case it is in a file that has an error";
                notes.add(span.clone(), "`after` names no job that is loaded", advice);
                continue;
            }
            let advice =
                fmt::from_fn(|f| match nearest(name, job_names(files).take(MAX_NAMES_COMPARED)) {
                    Some(meant) => write!(f, "did you mean `{meant}`?"),
                    None if files.len() == 1 => f.write_str("name a job of this file"),
                    None => f.write_str("name a job of this file or of another that is loaded"),
                });
            errors.add(span.clone(), "`after` names an unknown job", advice);
        }
        let pool_uses = file.symbols.pool_uses.iter();
        for (name, span) in pool_uses.filter(|(name, _)| !pools.contains(name.as_str())) {
            if may_be_elsewhere(name) {
                let advice = "it has one worker, in case it is in a file that has an error";
                notes.add(span.clone(), "`pool` names no pool that is loaded", advice);
                continue;
            }
            let advice = fmt::from_fn(|f| match nearest(name, pool_names(files)) {
                Some(meant) => write!(f, "did you mean `{meant}`?"),
                None => write!(f, "declare it: add [pools.{name}] with `workers = 1`"),
            });
            errors.add(span.clone(), "unknown pool", advice);
        }
        found.push((errors, notes));
    }
    for (file, diagnostics) in files.iter_mut().zip(found) {
        (file.errors, file.notes) = diagnostics;
    }
}

pub fn note_disabled_leaders(files: &mut [ParsedFile]) {
    let sets: Vec<_> = files.iter().map(|file| file.jobs.clone()).collect();
    let jobs = sets.iter().flat_map(|set| set.indices().map(move |job| (set, job)));
    let disabled = jobs.filter(|(set, job)| !set.settings(*job).enabled);
    let disabled: FxHashSet<&str> = disabled.map(|(set, job)| set.name(job)).collect();
    let is_disabled = |name: &str| disabled.contains(name);
    for ParsedFile { symbols, notes, .. } in files {
        for (job, leaders) in symbols.followers.iter().filter(|(job, _)| !is_disabled(job)) {
            for (name, span) in leaders.iter().filter(|(name, _)| is_disabled(name)) {
                let cause = format_args!("`{job}` runs after `{name}`, which is disabled");
                notes.add(span.clone(), cause, "it will not be due until that is enabled");
            }
        }
    }
}
