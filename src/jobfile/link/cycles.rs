//! Checks that `after` forms no cycle, and chooses the file to blame for one.

use rustc_hash::FxHashMap;

use crate::jobfile::diagnostics::{ByteRange, MAX_KEPT};
use crate::jobfile::input::Origin;
use crate::jobfile::parsed::ParsedFile;
use crate::schedule::Schedule;

const MAX_NAMES_SHOWN: usize = 8;

/// Which `after` keys are looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edges {
    /// Those in every file's text, so that a bad file shows all of its errors at once.
    AsWritten,
    /// Those of the jobs that would run, which for a bad file are its earlier ones.
    InForce,
}

struct Follower<'a> {
    file: usize,
    name: &'a str,
    /// An earlier job's leaders have no place in the text.
    leaders: Vec<(&'a str, Option<&'a ByteRange>)>,
}

/// A follower, and the position of one of its leaders in its list.
type Edge = (usize, usize);

pub fn check(files: &mut [ParsedFile], edges: Edges) {
    let followers = files.iter().enumerate().flat_map(|(at, file)| followers(at, file, edges));
    let followers: Vec<Follower> = followers.collect();
    let mut errors = Vec::new();
    for_each_cycle(&followers, |cycle| {
        // Stop as little as possible: blame a file that is out anyway, or else the change that
        // closed the cycle, and the main file last.
        let blamed = cycle.iter().enumerate().max_by_key(|&(_, &(job, leader))| {
            let (job, (leader, span)) = (&followers[job], followers[job].leaders[leader]);
            let file = &files[job.file];
            let is_new = !had_edge(file, job.name, leader);
            (span.is_some(), file.is_bad(), is_new, file.input.origin != Origin::Main)
        });
        if let Some((position, &(job, leader))) = blamed
            && let (name, Some(span)) = followers[job].leaders[leader]
        {
            let in_order = cycle[position + 1..].iter().chain(&cycle[..=position]);
            let mut names: Vec<&str> =
                in_order.take(MAX_NAMES_SHOWN).map(|&(job, _)| followers[job].name).collect();
            names.extend((cycle.len() > MAX_NAMES_SHOWN).then_some("…"));
            let advice = format!("break the cycle: {} after {name}", names.join(" after "));
            errors.push((followers[job].file, span.clone(), advice));
        }
    });
    for (at, span, advice) in errors {
        files[at].errors.add(span, "`after` forms a cycle", advice);
    }
}

fn followers(at: usize, file: &ParsedFile, edges: Edges) -> Vec<Follower<'_>> {
    if edges == Edges::AsWritten || !file.is_bad() {
        let written = file.symbols.followers.iter().map(|(name, leaders)| {
            let leaders = leaders.iter().map(|(name, span)| (name.as_str(), Some(span))).collect();
            Follower { file: at, name, leaders }
        });
        return written.collect();
    }
    let Some(part) = &file.previous else { return Vec::new() };
    let earlier = part.indices().filter_map(|job| {
        let Schedule::After(leaders) = part.set.schedule(job) else { return None };
        let leaders = leaders.iter().map(|name| (name.as_str(), None)).collect();
        Some(Follower { file: at, name: part.set.name(job), leaders })
    });
    earlier.collect()
}

fn had_edge(file: &ParsedFile, job: &str, leader: &str) -> bool {
    let before = file.previous.as_ref().and_then(|it| Some(it.set.schedule(it.set.index_of(job)?)));
    matches!(before, Some(Schedule::After(leaders)) if leaders.iter().any(|it| it == leader))
}

#[derive(Clone, Copy)]
enum SearchState {
    Pending,
    /// At this depth of the path being followed.
    OnPath(usize),
    Done,
}

/// A depth-first search with a stack of its own, since a chain can be as long as the file.
fn for_each_cycle(followers: &[Follower], mut found: impl FnMut(&[Edge])) {
    // In reverse, so that of two jobs with one name the first counts.
    let position: FxHashMap<&str, usize> =
        followers.iter().enumerate().rev().map(|(at, job)| (job.name, at)).collect();
    let mut states = vec![SearchState::Pending; followers.len()];
    let mut cycles_in_file: FxHashMap<usize, usize> = FxHashMap::default();
    for root in 0..followers.len() {
        if !matches!(states[root], SearchState::Pending) {
            continue;
        }
        states[root] = SearchState::OnPath(0);
        let mut path: Vec<Edge> = vec![(root, 0)];
        while let Some(&(job, leader)) = path.last() {
            let depth = path.len() - 1;
            let Some((name, _)) = followers[job].leaders.get(leader) else {
                states[job] = SearchState::Done;
                path.pop();
                continue;
            };
            match position.get(name).map(|&next| (next, states[next])) {
                Some((next, SearchState::Pending)) => {
                    states[next] = SearchState::OnPath(depth + 1);
                    path.push((next, 0));
                    continue;
                }
                Some((_, SearchState::OnPath(start))) => {
                    let count = cycles_in_file.entry(followers[job].file).or_default();
                    *count += 1;
                    if *count <= MAX_KEPT {
                        found(&path[start..]);
                    }
                }
                Some((_, SearchState::Done)) | None => {}
            }
            path[depth].1 += 1;
        }
    }
}
