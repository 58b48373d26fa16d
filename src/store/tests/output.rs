//! Which output is kept.

use super::*;

const KEPT: u64 = 512 << 10;

#[test]
fn the_first_and_last_whole_lines_are_kept_however_the_saves_fall() {
    let lines: Vec<String> = (0..30_000).map(|number| format!("{number:099}\n")).collect();
    let kept = KEPT as usize / 100;
    let (head, tail) = (lines[..kept].concat(), lines[lines.len() - kept..].concat());
    let expected = format!("{head}<{}>{tail}", (lines.len() - 2 * kept) * 100);
    let mut test = TestStore::new(&[("a", 1)], Retention::default());
    for (lines_per_chunk, chunks_per_save) in [(1, 1_234), (600, 1), (600, 1_000), (77, 40)] {
        let attempt = test.accept("a");
        let mut recorder = test.store.recorder(&attempt).unwrap();
        for (number, chunk) in lines.chunks(lines_per_chunk).enumerate() {
            recorder
                .write(stdout((number * lines_per_chunk * 100) as u64, chunk.concat().as_bytes()));
            if number % chunks_per_save == 0 {
                test.flush();
            }
        }
        drop(recorder);
        assert!(test.output("a", attempt.run) == expected, "{lines_per_chunk} lines a chunk");
    }
    let sizes = "SELECT bytes - (SELECT sum(length(bytes) + 96) FROM output) FROM output_sizes";
    assert_eq!(test.reader().db.query_row(sizes, [], |row| row.get(0)), Ok(0));
}

#[test]
fn output_of_up_to_twice_the_kept_size_is_whole() {
    let mut test = TestStore::new(&[("a", 1)], Retention::default());
    let line = "1234567\n".repeat(2 * KEPT as usize / 8);
    let run = test.run("a", Outcome::Success, Utc::now(), line.as_bytes());
    assert!(test.output("a", run) == line);
}
