//! Checks that `after` names jobs that exist, and forms no cycle.

use std::fmt;

use rustc_hash::FxHashMap;
use toml::de::DeTable;

use super::table::Context;
use crate::jobfile::collector::Collector;
use crate::jobfile::diagnostics::ByteRange;
use crate::schedule::nearest;

/// A job, and the jobs that it runs after.
pub type Dependent<'a> = (&'a str, Vec<(String, ByteRange)>);

/// Suggestions compare with every name, which is too slow beyond this many.
const MAX_NAMES_COMPARED: usize = 2000;
const MAX_NAMES_SHOWN: usize = 8;

pub fn check(dependents: &[Dependent], jobs: &DeTable, context: &mut Context) {
    for (name, span) in dependents.iter().flat_map(|(_, needs)| needs) {
        if !jobs.contains_key(name.as_str()) {
            let names = || jobs.keys().take(MAX_NAMES_COMPARED).map(|key| key.get_ref().as_ref());
            let advice = fmt::from_fn(|f| match nearest(name, names()) {
                Some(meant) => write!(f, "did you mean `{meant}`?"),
                None => f.write_str("name a job of this file"),
            });
            context.error(span.clone(), "`after` names an unknown job", advice);
        }
    }
    refuse_cycles(dependents, context);
    note_disabled(dependents, context);
}

fn note_disabled(dependents: &[Dependent], context: &mut Context) {
    let Collector { disabled, notes, .. } = &mut context.collector;
    for (job, needs) in dependents.iter().filter(|(job, _)| !disabled.contains(*job)) {
        for (name, span) in needs.iter().filter(|(name, _)| disabled.contains(name)) {
            let cause = format_args!("`{job}` runs after `{name}`, which is disabled");
            notes.add(span.clone(), cause, "it will not be due until that is enabled");
        }
    }
}

#[derive(Clone, Copy)]
enum SearchState {
    Pending,
    /// At this depth of the path being followed.
    OnPath(usize),
    Done,
}

/// A depth-first search with a stack of its own, since a chain can be as long as the file.
fn refuse_cycles(dependents: &[Dependent], context: &mut Context) {
    let position: FxHashMap<&str, usize> =
        dependents.iter().enumerate().map(|(at, (name, _))| (*name, at)).collect();
    let mut states = vec![SearchState::Pending; dependents.len()];
    for root in 0..dependents.len() {
        if !matches!(states[root], SearchState::Pending) {
            continue;
        }
        states[root] = SearchState::OnPath(0);
        let mut path = vec![(root, dependents[root].1.iter())];
        while let Some((job, needs)) = path.last_mut() {
            let Some((name, span)) = needs.next() else {
                states[*job] = SearchState::Done;
                path.pop();
                continue;
            };
            match position.get(name.as_str()).map(|&next| (next, states[next])) {
                Some((next, SearchState::Pending)) => {
                    states[next] = SearchState::OnPath(path.len());
                    path.push((next, dependents[next].1.iter()));
                }
                Some((_, SearchState::OnPath(depth))) => {
                    let cycle = &path[depth..];
                    let mut names: Vec<&str> = cycle
                        .iter()
                        .take(MAX_NAMES_SHOWN)
                        .map(|(job, _)| dependents[*job].0)
                        .collect();
                    names.extend((cycle.len() > MAX_NAMES_SHOWN).then_some("…"));
                    let advice =
                        format_args!("break the cycle: {} after {name}", names.join(" after "));
                    context.error(span.clone(), "`after` forms a cycle", advice);
                }
                Some((_, SearchState::Done)) | None => {}
            }
        }
    }
}
