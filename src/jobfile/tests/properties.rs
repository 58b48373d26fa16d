//! Properties that hold for generated files.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::{jobs, now, read, source, variables};
use crate::job::{Dir, Env, Job, Settings};
use crate::jobfile::{FileFormat, translate};

const SAMPLES: [&str; 4] = [
    include_str!("../../../tests/cli/files/every-key.toml"),
    include_str!("../../../tests/cli/files/mistakes.toml"),
    include_str!("../../../tests/cli/files/user.crontab"),
    include_str!("../../../tests/cli/files/mistakes.crontab"),
];

fn crontab(format: FileFormat) -> impl Strategy<Value = String> {
    let user = if format == FileFormat::SystemCrontab { "root " } else { "" };
    let year = if format == FileFormat::Supercronic { "( 20[3-9]0)?" } else { "" };
    let flags = if format == FileFormat::Supercronic { "" } else { "(-n |-s |||)" };
    let schedule = format!(
        "(\\*|[0-5]|\\*/7) +(\\*|1-3)\t(\\*|L) \\* (\\*|mon|7){year}|@reboot|0~30 ~ \\* \\* \\*|0 0 31 2 \\*|@daily|@every 9m"
    );
    let job =
        format!("({schedule}) {user}{flags}(/bin/é|x\\.sh|_)[ a-c%\\\\'\"#=$\t\u{1}é]{{0,12}}");
    let line = prop_oneof![
        4 => prop::string::string_regex(&job).unwrap(),
        2 => "(A|B|é\\.x) ?= ?[ a%\\\\'\"#]{0,6}",
        2 => "SHELL=/bin/(ba)?sh|CRON_TZ=(|UTC|Asia/Tokyo)|MAILTO=(|a|a,b@c)|MAILFROM=(|d@e)|RANDOM_DELAY=[0-2]",
        1 => "(#[ a\"\u{1}\u{7f}é]{0,5})?",
    ];
    prop::collection::vec(line, 0..10)
        .prop_map(move |lines| format!("{}\n@hourly {user}last", lines.join("\n")))
}

/// The settings but for the environment, whose layers may differ.
fn comparable(job: &Job, format: FileFormat) -> Settings {
    let mut settings = job.settings().clone();
    settings.launch.env = Env::default();
    if format == FileFormat::Supercronic {
        // A job file has no word for the current folder; the import says so.
        settings.launch.dir = Dir::Inherited;
    }
    settings
}

/// A sample with some stretches replaced by troublesome text.
fn damaged_file() -> impl Strategy<Value = String> {
    let edit = (any::<Index>(), 0..12_usize, "[\\[\\]{}=.,'\"#%@*\\\\\n\t\0 0-9é語-]{0,4}");
    (select(&SAMPLES[..]), prop::collection::vec(edit, 1..6)).prop_map(|(sample, edits)| {
        let mut text = sample.to_owned();
        for (start, length, replacement) in edits {
            let start = text.floor_char_boundary(start.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + length), &replacement);
        }
        text
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_crontab_and_its_import_give_the_same_jobs(
        (format, text) in select(&[FileFormat::Crontab, FileFormat::SystemCrontab, FileFormat::Supercronic][..])
            .prop_flat_map(|format| (Just(format), crontab(format)))
    ) {
        let translation = translate(Some(text.clone()), &source(Some(format)), now()).unwrap().text;
        let (originals, imported) = (jobs(&text, format), jobs(&translation, FileFormat::Toml));
        prop_assert_eq!(originals.len(), imported.len());
        for (a, b) in originals.iter().zip(&imported) {
            prop_assert_eq!((a.name(), a.command(), a.schedule()), (b.name(), b.command(), b.schedule()));
            prop_assert_eq!((variables(a), comparable(a, format)), (variables(b), comparable(b, format)));
        }
    }

    #[test]
    fn no_text_makes_a_reader_panic_or_hang(
        text in prop_oneof![5 => damaged_file(), 1 => "(?s).{0,60}"],
        format in prop::option::of(prop_oneof![3 => Just(FileFormat::Toml), 1 => Just(FileFormat::SystemCrontab), 1 => Just(FileFormat::Supercronic)]),
    ) {
        match read(&text, format) {
            Ok(loaded) => prop_assert!(loaded.jobs.len() > 0 && !loaded.notes.to_string().starts_with("error")),
            Err(error) => prop_assert!(error.to_string().starts_with("error: ") && error.brief().starts_with("jobs:")),
        }
    }
}
