//! The store against real files, fed with records by hand.

mod output;
mod restart;

use std::sync::mpsc::{self, Receiver};

use chrono::{TimeDelta, Utc};
use tempfile::TempDir;

use super::*;
use crate::event::*;
use crate::history::*;
use crate::job::*;
use crate::policy::JobState;
use crate::schedule::{Calendar, Schedule, Time, Zone};

/// Jobs that are due every so many seconds; one with no period is disabled.
fn jobs(periods: &[(&str, u64)], retention: Retention) -> Arc<JobSet> {
    let mut builder = JobSetBuilder::default();
    for &(name, seconds) in periods {
        let calendar = Calendar::every(Duration::from_secs(seconds.max(1)), Zone::utc());
        let settings = Settings { enabled: seconds > 0, ..Settings::new(Zone::utc()) };
        builder.push(
            name,
            Command::Script("true"),
            &Schedule::Calendar(calendar.into()),
            &settings,
        );
    }
    builder.build(FileSettings { retention, ..FileSettings::default() })
}

fn at(second: i64) -> Time {
    Time::UNIX_EPOCH + TimeDelta::seconds(second)
}

fn stored(jobs: &Arc<JobSet>) -> StoredFile {
    StoredFile { jobs: Arc::clone(jobs), is_cluster: false }
}

fn cursor(job: &Job, through: Time) -> Record {
    Record::State(job.clone(), JobState::idle(job.fingerprint(), through).into())
}

fn event(time: Time, kind: EventKind) -> Record {
    Record::Event(Event { time, kind })
}

/// Plays the daemon's part.
struct TestStore {
    dir: Arc<TempDir>,
    set: Arc<JobSet>,
    store: Store,
    loaded: RecoveredState,
    events: Receiver<StoreEvent>,
    next_run: u64,
}

impl TestStore {
    fn new(periods: &[(&str, u64)], retention: Retention) -> Self {
        Self::open(Arc::new(TempDir::new().unwrap()), jobs(periods, retention))
    }

    fn open(dir: Arc<TempDir>, set: Arc<JobSet>) -> Self {
        let (sender, events) = mpsc::channel();
        let folder = StateFolder::named(dir.path()).unwrap();
        let notify = move |notice| drop(sender.send(notice));
        let (store, loaded) =
            Store::open(folder, LockOwner::default(), &stored(&set), notify).unwrap();
        let mut test = Self { dir, next_run: loaded.next_run, set, store, loaded, events };
        test.load(Arc::clone(&test.set), Utc::now());
        test
    }

    fn restart(self, periods: &[(&str, u64)]) -> Self {
        self.store.close().unwrap();
        Self::open(self.dir, jobs(periods, self.set.file().retention))
    }

    /// Opens a copy of the files as they are once all is saved, which is what a crash would leave.
    fn crash(self, periods: &[(&str, u64)]) -> Self {
        self.flush();
        let copy = TempDir::new().unwrap();
        for file in std::fs::read_dir(self.dir.path()).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
        }
        self.store.close().unwrap();
        Self::open(Arc::new(copy), jobs(periods, self.set.file().retention))
    }

    fn load(&mut self, jobs: Arc<JobSet>, time: Time) {
        self.set = Arc::clone(&jobs);
        let kind = EventKind::Reloaded { jobs, added: 0, removed: 0, changed: 0 };
        self.store.record(&[event(time, kind)], []);
    }

    fn flush(&self) {
        self.store.queue.flush(Duration::from_secs(60));
    }

    fn reader(&self) -> Reader {
        self.flush();
        self.store.reader().unwrap()
    }

    fn job(&self, name: &str) -> Job {
        self.set.job(self.set.index_of(name).unwrap())
    }

    fn accept(&mut self, job: &str) -> Attempt {
        let (job, run) = (self.job(job), RunId(self.next_run));
        self.next_run += 1;
        let (due, cause) = (at(run.0 as i64), Cause::Schedule);
        let attempt = Attempt {
            job,
            run,
            due,
            number: 1,
            cause,
            last_success_due: None,
            start: None,
            details: Default::default(),
        };
        let cursor = cursor(&attempt.job, due);
        self.store.record(&[Record::Accepted(attempt.clone()), cursor], []);
        attempt
    }

    fn start(&self, attempt: &Attempt, pid: i32) {
        let start = Some(AttemptStart { time: at(7), worker: Some(3) });
        let (attempt, late) = (Attempt { start, ..attempt.clone() }, Duration::ZERO);
        self.store
            .record(&[event(at(7), EventKind::Started { attempt, pid, late, worker: 3 })], []);
    }

    fn finish(&self, attempt: &Attempt, outcome: Outcome, time: Time, retry_in: Option<Duration>) {
        let (attempt, ending) = (attempt.clone(), Ending::default());
        self.store
            .record(&[event(time, EventKind::Finished { attempt, outcome, ending, retry_in })], []);
    }

    fn run(&mut self, job: &str, outcome: Outcome, time: Time, output: &[u8]) -> RunId {
        let attempt = self.accept(job);
        self.start(&attempt, 0);
        self.store.recorder(&attempt).unwrap().write(stdout(0, output));
        self.finish(&attempt, outcome, time, None);
        attempt.run
    }

    fn history(&self, job: Option<&str>, only: EntryFilter) -> Vec<HistoryEntry> {
        let query = HistoryQuery { job: job.map(Into::into), since: None, only, limit: u32::MAX };
        self.reader().entries(&query).unwrap()
    }

    /// The ids of a job's finished runs, oldest first.
    fn runs(&self, job: &str) -> Vec<u64> {
        let entries = self.history(Some(job), EntryFilter::Finished).into_iter().rev();
        entries.map(|entry| entry.kind.attempt().unwrap().run.0).collect()
    }

    /// With each gap's length in angle brackets.
    fn output(&self, job: &str, run: RunId) -> String {
        let (query, mut text) =
            (LogQuery { job: job.into(), run: Some(run), follow: false }, String::new());
        let mut append = |items: Vec<LogItem>| {
            text.extend(items.into_iter().map(|item| match item {
                LogItem::Output(chunk) => {
                    String::from_utf8_lossy(chunk.text.as_bytes()).into_owned()
                }
                LogItem::Omitted { bytes, .. } => format!("<{bytes}>"),
                LogItem::Ended(_) => String::new(),
            }));
            std::ops::ControlFlow::Continue(())
        };
        read_logs(&self.reader(), &query, || false, &mut append).unwrap();
        text
    }
}

#[test]
fn history_is_filtered_by_job_outcome_time_and_count() {
    let mut test = TestStore::new(&[("a", 1), ("b", 1)], Retention::default());
    let now = chrono::SubsecRound::trunc_subsecs(Utc::now(), 0);
    test.run("a", Outcome::Failed, now - TimeDelta::hours(3), b"");
    test.run("b", Outcome::Timeout, now - TimeDelta::hours(2), b"");
    test.run("a", Outcome::Cancelled, now - TimeDelta::hours(1), b"");
    test.accept("b");
    let runs = |job: Option<&str>, only, hours: Option<i64>, limit| -> Vec<u64> {
        let since = hours.map(|hours| now - TimeDelta::hours(hours));
        let query = HistoryQuery { job: job.map(Into::into), since, only, limit };
        let entries = test.reader().entries(&query).unwrap();
        entries.iter().map(|entry| entry.kind.attempt().unwrap().run.0).collect()
    };
    assert_eq!(runs(None, EntryFilter::All, None, 9), [4, 3, 2, 1]);
    assert_eq!(runs(None, EntryFilter::All, None, 2), [4, 3]);
    assert_eq!(runs(None, EntryFilter::Finished, Some(2), 9), [3, 2]);
    assert_eq!(runs(None, EntryFilter::Failed, None, 9), [2, 1]);
    assert_eq!(runs(Some("a"), EntryFilter::All, None, 9), [3, 1]);
    assert_eq!(runs(Some("a"), EntryFilter::Failed, None, 9), [1]);
}

#[test]
fn a_claim_fails_while_the_database_is_locked_and_nothing_is_lost() {
    let mut test = TestStore::new(&[("a", 1)], Retention::default());
    test.flush();
    let intruder = rusqlite::Connection::open(test.store.folder.database()).unwrap();
    intruder.execute_batch("BEGIN IMMEDIATE").unwrap();
    let run = test.run("a", Outcome::Success, Utc::now(), b"");
    test.store.claim(run);
    let first: Vec<StoreEvent> = test.events.iter().take(2).collect();
    assert!(first.contains(&StoreEvent::Claimed { run, synced: false }), "{first:?}");
    assert!(first.iter().any(|notice| matches!(notice, StoreEvent::Degraded(_))), "{first:?}");

    drop(intruder);
    assert_eq!(test.events.recv().unwrap(), StoreEvent::Recovered);
    assert_eq!(test.runs("a"), [run.0]);
    test.store.claim(run);
    assert_eq!(test.events.recv().unwrap(), StoreEvent::Claimed { run, synced: true });
}

#[test]
fn an_overflow_drops_and_counts_entries_but_keeps_the_cursor() {
    let test = TestStore::new(&[("a", 1)], Retention::default());
    let job = test.job("a");
    let skips = (1..=30_000).flat_map(|second| {
        let (job, due, reason) = (job.clone(), at(second), SkipReason::Overlap);
        let cursor = cursor(&job, due);
        [event(due, EventKind::Skipped { job, due, reason, run: None }), cursor]
    });
    test.store.record(&skips.collect::<Vec<_>>(), []);
    let dropped = StoreEvent::Dropped { what: "history entries", count: 9_998 };
    assert_eq!(test.events.recv().unwrap(), dropped);
    assert_eq!(test.restart(&[("a", 1)]).loaded.cursors, [Some(at(30_000))]);
}

fn stdout(position: u64, text: &[u8]) -> crate::history::Chunk<'_> {
    crate::history::Chunk { position, time: chrono::Utc::now(), stream: Stream::Stdout, text }
}
