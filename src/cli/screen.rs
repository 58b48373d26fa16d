//! Standard output as the client commands use it: buffered, and coloured if it is a terminal.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;
use std::time::Duration;

use anstream::{AutoStream, ColorChoice};
use anstyle::Style;
use rustix::termios::{Winsize, tcgetwinsize};
use serde::Serialize;

use super::{Failure, Globals};
use crate::job::Outcome;
use crate::schedule::{Time, format_duration};
use crate::sinks::console::palette::ACCENT;
pub use crate::sinks::console::palette::{BAD, DIM, DOUBTFUL, GOOD};

pub const PLAIN: Style = Style::new();
pub const HEADING: Style = Style::new().bold();
pub const BUSY: Style = ACCENT;

pub struct Screen {
    out: BufWriter<StdoutLock<'static>>,
    is_coloured: bool,
}

impl Screen {
    pub fn stdout() -> Self {
        let is_coloured = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        Self { out: BufWriter::with_capacity(64 << 10, io::stdout().lock()), is_coloured }
    }

    /// The size of the terminal, if it is one and knows.
    pub fn window(&self) -> Option<Winsize> {
        tcgetwinsize(self.out.get_ref()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0)
    }

    pub fn style(&self, style: Style) -> Style {
        if self.is_coloured { style } else { PLAIN }
    }

    pub fn line(&mut self, style: Style, text: impl std::fmt::Display) -> io::Result<()> {
        let style = self.style(style);
        writeln!(self, "{style}{text}{style:#}")
    }

    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.out, value)?;
        writeln!(self)
    }
}

impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Says what an action did: as a sentence, or under `--json` as an object.
pub fn confirm(
    globals: &Globals,
    object: &impl Serialize,
    sentence: impl std::fmt::Display,
) -> Result<ExitCode, Failure> {
    let mut screen = Screen::stdout();
    if globals.json { screen.json(object) } else { screen.line(PLAIN, sentence) }?;
    screen.flush()?;
    Ok(ExitCode::SUCCESS)
}

pub fn tone(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Success => GOOD,
        outcome if outcome.is_failure() => BAD,
        _ => DOUBTFUL,
    }
}

/// How long it is from one time to a later one, to the second.
pub fn span(from: Time, to: Time) -> String {
    format_duration(Duration::from_secs((to - from).num_seconds().unsigned_abs()))
}

/// `in 2h 5m`, `3m 10s ago` or `now`.
pub fn relative(time: Time, now: Time) -> String {
    match (time - now).num_seconds() {
        0 => "now".to_owned(),
        1.. => format!("in {}", span(now, time)),
        ..0 => format!("{} ago", span(time, now)),
    }
}
