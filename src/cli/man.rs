//! `taskpool man`, and the pages of the commands, from the parser's own definitions.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, io, iter};

use anyhow::Context;
use clap::{Command, ValueHint};
use clap_mangen::Man;
use clap_mangen::roff::Roff;

use super::man_page::{examples, glossary, see_also, title};
use super::{Failure, man_jobs};

const EXIT_STATUSES: &[(&str, &str)] = &[
    ("0", "A clean end."),
    ("1", "A failure, such as a run that was interrupted, or no daemon to talk to."),
    ("2", "A bad command line or job file."),
    (
        "75, 124, 126, 127, 128+N",
        "From once and trigger --wait, which end with the command's status: lock held or run \
         skipped, timeout, not executable, not found, signal N.",
    ),
];

const FILES: &[(&str, &str)] = &[
    ("./jobs.toml", "The default job file."),
    ("~/.local/state/taskpool", "The default state, in a folder for each job file."),
    ("/etc/taskpool/jobs.toml", "The jobs of the system service."),
    ("/etc/taskpool/environment", "The flags of the system service, as variables."),
    ("/var/lib/taskpool", "The state of the system service. Reach it with: sudo taskpool status"),
];

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  taskpool man pages && man -l pages/taskpool-jobs.5")]
pub struct Args {
    /// The folder to write them in, which is made if need be
    #[arg(value_hint = ValueHint::DirPath)]
    dir: PathBuf,
}

pub fn main(args: &Args, program: Command) -> Result<ExitCode, Failure> {
    let write = || {
        fs::create_dir_all(&args.dir)?;
        let mut program = program.disable_help_subcommand(true);
        // This gives each subcommand its full name and the global flags.
        program.build();
        for command in iter::once(&program).chain(program.get_subcommands()) {
            let name = command.get_display_name().unwrap_or(command.get_name());
            fs::write(args.dir.join(format!("{name}.1")), page(name, command.clone())?)?;
        }
        fs::write(args.dir.join("taskpool-jobs.5"), man_jobs::page().render())
    };
    write().with_context(|| format!("cannot write the pages in {}", args.dir.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn page(name: &str, mut command: Command) -> io::Result<Vec<u8>> {
    let is_program = command.has_subcommands();
    let after_help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    // The generator's own synopsis lists every flag without its value.
    let usage = command.render_usage().to_string().replace("Usage:", "");
    let man = Man::new(command.override_usage(usage));

    let mut page = title(name, "1").render().into_bytes();
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;

    let mut end = Roff::new();
    if is_program {
        man.render_subcommands_section(&mut page)?;
        glossary(&mut end, "EXIT STATUS", EXIT_STATUSES);
        glossary(&mut end, "FILES", FILES);
    }
    let lines = after_help.lines().filter(|line| !line.starts_with("Example"));
    examples(&mut end, lines.map(str::trim_start));
    let related = if is_program { ("cron", 8) } else { ("taskpool", 1) };
    see_also(&mut end, &[related, ("taskpool-jobs", 5)]);
    end.to_writer(&mut page)?;
    Ok(page)
}
