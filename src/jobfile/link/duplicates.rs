//! Checks that no two files define a job or a pool of the same name.
//!
//! The file that had the name before keeps it. A new name goes to the first file that has it.

use rustc_hash::FxHashMap;

use crate::jobfile::diagnostics::{ByteRange, Location};
use crate::jobfile::parsed::ParsedFile;

/// Finding the line of the other definition takes a pass over that file.
const MAX_SHOWN_PER_FILE: usize = 50;

/// What is named, and its name.
type Symbol<'a> = (&'static str, &'a str);

fn defined_now(file: &ParsedFile) -> impl Iterator<Item = (Symbol<'_>, &ByteRange)> {
    let jobs = file.jobs.indices().map(|job| ("job", file.jobs.name(job)));
    let pools = file.symbols.pools.iter().map(|(pool, span)| (("pool", pool.name.as_str()), span));
    jobs.zip(&file.symbols.job_spans).chain(pools)
}

fn defined_before(file: &ParsedFile) -> impl Iterator<Item = Symbol<'_>> {
    file.previous.iter().flat_map(|part| {
        let jobs = part.indices().map(|job| ("job", part.set.name(job)));
        jobs.chain(part.pools.iter().map(|pool| ("pool", pool.name.as_str())))
    })
}

pub fn check(files: &mut [ParsedFile]) {
    if files.len() < 2 {
        return;
    }
    // A bad file keeps all that it had, and a good one what it still has.
    let mut owners: FxHashMap<Symbol, (usize, Option<&ByteRange>)> = FxHashMap::default();
    for (at, file) in files.iter().enumerate().filter(|(_, file)| file.previous.is_some()) {
        let now: FxHashMap<Symbol, &ByteRange> = defined_now(file).collect();
        let kept = defined_before(file).filter(|it| file.is_bad() || now.contains_key(it));
        owners.extend(kept.map(|symbol| (symbol, (at, now.get(&symbol).copied()))));
    }
    let mut errors = Vec::new();
    for (at, file) in files.iter().enumerate().filter(|(_, file)| !file.is_bad()) {
        let errors_before = errors.len();
        let taken = defined_now(file).filter_map(|(symbol, span)| {
            Some((symbol, span, *owners.get(&symbol).filter(|(owner, _)| *owner != at)?))
        });
        for ((kind, name), span, (owner, first_span)) in taken.take(MAX_SHOWN_PER_FILE) {
            let ParsedFile { input, text, .. } = &files[owner];
            let first = first_span
                .map(|span| Location::new(&input.name(), text, span, "this one keeps the name"));
            let place = first.as_ref().map_or_else(|| input.name(), Location::to_string);
            let cause = format!("there is already a {kind} `{name:.64}`, in {place}");
            errors.push((at, span.clone(), cause, first));
        }
        if errors.len() == errors_before {
            owners.extend(defined_now(file).map(|(symbol, span)| (symbol, (at, Some(span)))));
        }
    }
    for (at, span, cause, first) in errors {
        files[at].errors.add_related(span, cause, "rename or remove one of the two", first);
    }
}
