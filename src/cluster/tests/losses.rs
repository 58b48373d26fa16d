//! Nodes that die with their runs going.

use std::collections::BTreeSet;

use super::*;
use crate::event::EventKind;
use crate::history::EntryKind;
use crate::scheduler::tests::{span, with_workers};

const JOBS: &str = "
    skip = { every = '2s', command = '5s random', timeout = '5s', retries = 1, retry_delay = '1s' }
    queue = { every = '2s', command = '5s random', timeout = '5s', overlap = 'queue', max_queued = 2 }
    replace = { every = '3s', command = '5s random', timeout = '5s', overlap = 'replace', pool = 'two' }
    allow = { every = '2s', command = '5s random', timeout = '5s', overlap = 'allow', max_instances = 2, pool = 'two' }
    replay = { every = '9s', command = '5s random', timeout = '5s', catch_up = 'all', jitter = '2s', pool = 'two' }
    [pools.two]
    workers = 2";

impl TestCluster {
    /// Its successor finds its runs lost.
    fn kill(&mut self, node: usize) {
        let dead = self.replace_node(node);
        let runs = self
            .rows
            .iter()
            .flat_map(|row| row.state.runs.iter().map(|run| (row.name.clone(), run.id)));
        self.transact(
            node,
            runs.map(|(job, run)| (job, Command::Lose(run, dead))).collect(),
            false,
        );
        self.work();
    }
}

/// A lost attempt is taken to go on for as long as its command could.
fn check_limits(events: &[Event]) {
    let (mut going, mut started) = (Vec::new(), BTreeSet::new());
    let mut starts =
        Vec::from_iter(events.iter().filter(|it| matches!(it.kind, EventKind::Started { .. })));
    starts.sort_by_key(|event| event.time);
    for Event { time, kind } in starts {
        let EventKind::Started { attempt, .. } = kind else { continue };
        assert!(
            attempt.due <= *time
                && started.insert((attempt.job.name(), attempt.due, attempt.number)),
            "{attempt:?}"
        );
        let is_its_end = |event: &&Event| {
            matches!(&event.kind, EventKind::Finished { attempt: it, ending, .. }
                if (it.run, it.number) == (attempt.run, attempt.number) && ending.exit_code.is_some())
        };
        going.retain(|(_, end)| end > time);
        going.push((
            &attempt.job,
            events.iter().find(is_its_end).map_or(*time + span("5s"), |it| it.time),
        ));
        let twins = going.iter().filter(|(job, _)| job.name() == attempt.job.name()).count();
        assert!(twins <= attempt.job.settings().overlap.runs_at_once(), "{attempt:?}");
        assert!(going.iter().filter(|(job, _)| job.pool().is_some()).count() <= 2, "{attempt:?}");
    }
}

#[test]
fn through_losses_outages_and_pauses_every_instant_is_accounted_for_once() {
    for seed in 0..12 {
        let (mut cluster, mut random) =
            (TestCluster::new(3, with_workers(2), JOBS), fastrand::Rng::with_seed(seed));
        for _ in 0..100 {
            cluster.pass(Duration::from_millis(random.u64(1..2400)));
            let job = cluster.rows[random.usize(..5)].name.clone();
            match random.u32(..20) {
                0 => cluster.down_for(span("70s")),
                1..=2 => _ = cluster.request(&job, Action::Pause(Some(span("5s")))),
                3..=6 => cluster.kill(random.usize(..3)),
                _ => {}
            }
        }
        let end = cluster.now;
        cluster.pass(span("10m"));
        (0..3).for_each(|node| _ = cluster.replace_node(node));
        check_limits(&cluster.past.events);

        for row in &cluster.rows {
            let job = cluster.nodes[0].file.job(&row.name).unwrap();
            let calendar = job.schedule().calendar().unwrap();
            let mut accounted = Vec::new();
            for entry in &row.entries {
                match &entry.kind {
                    EntryKind::Finished { attempt, .. } if attempt.number > 1 => {}
                    EntryKind::Missed { first, count, .. } => {
                        let instants =
                            std::iter::once(*first).chain(calendar.instants_after(*first));
                        accounted.extend(instants.take(*count as usize));
                    }
                    _ => accounted.push(entry.due),
                }
            }
            accounted.retain(|due| *due <= end);
            accounted.sort();
            let all: Vec<Time> = calendar
                .instants_after(start() - span("1ms"))
                .take_while(|it| *it <= end)
                .collect();
            assert_eq!(accounted, all, "{} with seed {seed}", row.name);
        }
    }
}

#[test]
fn a_lost_run_is_retried_only_if_asked_for_and_only_once_it_cannot_be_going() {
    let job = |name, extra| {
        format!(
            "{name} = {{ manual = true, timeout = '1m', retries = 1, command = '30s'{extra} }}\n"
        )
    };
    let mut cluster =
        TestCluster::new(1, with_workers(2), &(job("a", ", retry_on = 'lost'") + &job("b", "")));
    ["a", "b"].into_iter().for_each(|job| _ = cluster.request(job, TRIGGER));
    cluster.kill(0);
    cluster.pass(span("69s"));
    assert!(cluster.nodes[0].daemon.surroundings.attempts.is_empty());
    cluster.pass(span("1h"));
    let attempts = &cluster.nodes[0].daemon.surroundings.attempts;
    assert_eq!(Vec::from_iter(attempts.iter().map(|it| (it.job.name(), it.number))), [("a", 2)]);
}
