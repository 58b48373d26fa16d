//! Which output is kept, and how it is followed.

use super::*;

const KEPT: u64 = crate::history::Excerpt::KEPT;

#[test]
fn the_first_and_last_whole_lines_are_kept_however_the_saves_fall() {
    let lines: Vec<String> = (0..30_000).map(|number| format!("{number:099}\n")).collect();
    let kept = KEPT as usize / 100;
    let (head, tail) = (lines[..kept].concat(), lines[lines.len() - kept..].concat());
    let expected = format!("{head}<{}>{tail}", (lines.len() - 2 * kept) * 100);
    let mut scene = Scene::new(&[("a", 1)], Retention::default());
    for (lines_per_chunk, chunks_per_save) in [(1, 1_234), (600, 1), (600, 1_000), (77, 40)] {
        let attempt = scene.accept("a");
        let mut recorder = scene.store.recorder(&attempt);
        for (number, chunk) in lines.chunks(lines_per_chunk).enumerate() {
            recorder.write(Stream::Stdout, chunk.concat().as_bytes());
            if number % chunks_per_save == 0 {
                scene.settle();
            }
        }
        drop(recorder);
        assert!(scene.output("a", attempt.run) == expected, "{lines_per_chunk} lines a chunk");
    }
    let sizes = "SELECT bytes - (SELECT sum(length(bytes) + 96) FROM output) FROM output_sizes";
    assert_eq!(scene.reader().db.query_row(sizes, [], |row| row.get(0)), Ok(0));
}

#[test]
fn output_of_up_to_twice_the_kept_size_is_whole() {
    let mut scene = Scene::new(&[("a", 1)], Retention::default());
    let line = "1234567\n".repeat(2 * KEPT as usize / 8);
    let run = scene.run("a", Outcome::Success, Utc::now(), line.as_bytes());
    assert!(scene.output("a", run) == line);
}

#[test]
fn a_follower_gets_each_line_once_up_to_the_end_of_the_last_attempt() {
    let mut scene = Scene::new(&[("a", 1)], Retention::default());
    let first = scene.accept("a");
    scene.store.recorder(&first).write(Stream::Stdout, b"one\n");
    let mut cursor = scene.cursor("a", Some(first.run), true);
    scene.finish(&first, Outcome::Failed, Utc::now(), Some(Duration::ZERO));
    scene.run("a", Outcome::Success, Utc::now(), b"another run\n");
    scene.settle();
    assert_eq!(text(cursor.next_stored().unwrap().unwrap()), "one\n");
    assert!(matches!(cursor.next_added().unwrap()[..], [LogItem::Ended(_)]));
    assert!(!cursor.is_at_end());

    let second = Attempt { number: 2, ..first };
    scene.store.recorder(&second).write(Stream::Stderr, b"two\n");
    scene.finish(&second, Outcome::Success, Utc::now(), None);
    scene.settle();
    assert_eq!(text(cursor.next_added().unwrap()), "two\n");
    assert!(cursor.is_at_end());
}
