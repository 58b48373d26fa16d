//! Times the `taskpool` program beside the floor and whichever peers are on `PATH`.
//!
//! `cargo bench --bench daemon` runs every section but `soak`; `-- NAME…` picks some. `--quick`
//! leaves out the peers that need a minute for each sample. `BENCH_BINARY` times another build.

mod cluster;
mod commands;
mod crowd;
mod figures;
mod harness;
mod history;
mod idle;
mod keepers;
mod loading;
mod once;
mod output;
mod peers;
mod soak;
mod start;
mod tail;
mod web;

use harness::Bench;

type Section = (&'static str, fn(&Bench));

const SECTIONS: &[Section] = &[
    ("lateness", start::lateness),
    ("burst", start::burst),
    ("crowd", crowd::run),
    ("output", output::run),
    ("idle", idle::run),
    ("keepers", keepers::run),
    ("loading", loading::run),
    ("commands", commands::run),
    ("history", history::run),
    ("once", once::run),
    ("tail", tail::run),
    ("cluster", cluster::run),
    ("web", web::run),
];

/// Too long to run unasked.
const ON_REQUEST: &[Section] = &[("soak", soak::run)];

fn main() {
    let (flags, names): (Vec<String>, Vec<String>) =
        std::env::args().skip(1).partition(|argument| argument.starts_with("--"));
    let named = |name: &String| {
        let section = SECTIONS.iter().chain(ON_REQUEST).find(|(known, _)| known == name);
        *section.unwrap_or_else(|| panic!("there is no section `{name}`"))
    };
    let sections =
        if names.is_empty() { SECTIONS.to_vec() } else { names.iter().map(named).collect() };
    let bench = Bench::new(flags.iter().any(|flag| flag == "--quick"));
    sections.into_iter().for_each(|(_, run)| run(&bench));
}
