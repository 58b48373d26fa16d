//! What one daemon leaves for the next.

use super::*;

const TWO: &[(&str, u64)] = &[("b", 1), ("a", 1)];

#[test]
fn a_cursor_holds_only_while_the_schedule_is_the_same() {
    let before = [("same", 1), ("changed", 1), ("off", 1)];
    let mut test = TestStore::new(&before, Retention::default());
    assert!(test.loaded.cursors.is_empty());
    before.iter().for_each(|(name, _)| drop(test.accept(name)));

    let began = Utc::now() - TimeDelta::milliseconds(1);
    let test = test.restart(&[("new", 1), ("same", 1), ("changed", 2), ("off", 0)]);
    assert_eq!(test.loaded.cursors, [None, Some(at(1)), None, None]);

    let test = test.crash(&[("new", 1), ("same", 1), ("changed", 2), ("off", 1)]);
    let [Some(new), Some(same), Some(changed), None] = test.loaded.cursors[..] else {
        panic!("{:?}", test.loaded.cursors)
    };
    assert!(new >= began && changed >= began && same == at(1));
}

#[test]
fn a_job_that_has_left_the_file_keeps_its_cursor_until_the_scheduler_forgets_it() {
    let mut test = TestStore::new(TWO, Retention::default());
    let job = test.accept("a").job;
    let test = test.restart(&[("b", 1)]);
    assert_eq!(test.loaded.absent["a"].cursor, Some(at(1)));
    test.store.record(&[Record::State(job, Arc::default())], []);
    let mut test = test.restart(&[("b", 1)]);
    assert!(test.loaded.absent.is_empty());
    test.load(jobs(TWO, Retention::default()), at(200));
    assert_eq!(test.restart(TWO).loaded.cursors[1], Some(at(200)));
}

#[test]
fn only_a_clean_stop_is_recalled_as_one_and_no_run_id_comes_twice() {
    let mut test = TestStore::new(TWO, Retention::default());
    test.run("a", Outcome::Success, Utc::now(), b"");
    let test = test.restart(TWO);
    assert_eq!((test.loaded.clean_stop, test.loaded.next_run), (true, 2));
    let test = test.crash(TWO);
    assert!(!test.loaded.clean_stop && test.loaded.next_run > 50_000);
}

#[test]
fn unfinished_runs_are_found_again_after_a_crash() {
    let mut test = TestStore::new(TWO, Retention::default());
    let [_waiting, running, retrying, _vanished] = ["a", "a", "a", "b"].map(|job| test.accept(job));
    test.start(&running, 77);
    test.finish(&retrying, Outcome::Failed, Utc::now(), Some(Duration::from_secs(1)));
    let test = test.crash(&[("a", 1)]);

    let attempts = test.loaded.unfinished.iter().filter_map(|entry| entry.kind.attempt());
    let found: Vec<_> = attempts.map(|it| (it.run.0, it.number, it.started)).collect();
    assert_eq!(found, [(1, 1, None), (2, 1, Some(at(7))), (3, 2, None), (4, 1, None)]);
}

#[test]
fn cursors_and_pauses_are_saved_from_a_database_whose_history_is_damaged() {
    let mut test = TestStore::new(TWO, Retention::default());
    let pause = serde_json::from_str(r#"{"until": null}"#).unwrap();
    let state = JobState { pause, ..JobState::idle(test.job("a").fingerprint(), at(1)) };
    test.run("a", Outcome::Success, Utc::now(), b"");
    test.store.record(&[Record::State(test.job("a"), state.clone().into())], []);
    let root = "SELECT rootpage FROM sqlite_schema WHERE name = 'history'";
    let page: u32 = test.reader().db.query_row(root, [], |row| row.get(0)).unwrap();
    test.store.close().unwrap();
    let file = test.store.folder.database();
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[(page as usize - 1) * 4096..][..4096].fill(0xff);
    std::fs::write(&file, bytes).unwrap();

    let mut test = TestStore::open(test.dir, test.set);
    let run = test.run("b", Outcome::Success, Utc::now(), b"");
    assert!(matches!(test.events.recv().unwrap(), StoreEvent::Degraded(_)));
    assert_eq!(test.runs("b"), [run.0]);
    let test = test.restart(TWO);
    assert_eq!(test.loaded.states, [(test.job("a").index(), state)]);
}

#[test]
fn a_daemon_that_never_got_ready_leaves_the_last_stop_as_clean_as_it_was() {
    for was_clean in [true, false] {
        let TestStore { dir, set, store, .. } = TestStore::new(&[("a", 1)], Retention::default());
        let folder = store.folder.clone();
        let open =
            || Store::open(folder.clone(), LockOwner::default(), &stored(&set), drop).unwrap();
        store.close().unwrap();
        if !was_clean {
            std::fs::write(folder.lock_file(), "{}").unwrap();
        }
        open().0.close().unwrap();
        assert_eq!(TestStore::open(dir, set).loaded.clean_stop, was_clean);
    }
}
