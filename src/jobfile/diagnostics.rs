//! Errors and notes: where in the file, what is wrong, and what to write instead.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;

/// Bytes of the file's text.
pub(super) type ByteRange = Range<usize>;

/// Diagnostics past this many are only counted.
const MAX_KEPT: usize = 200;
const MAX_IN_SUMMARY: usize = 10;
/// How much of a long line is shown on either side of a diagnostic's start, in bytes.
const EXCERPT_BYTES: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Severity {
    Error,
    Note,
}

/// Diagnostics as a reader makes them, before their lines are looked up.
#[derive(Default)]
pub(super) struct DiagnosticsBuilder {
    kept: Vec<(ByteRange, String, String)>,
    omitted: usize,
}

impl DiagnosticsBuilder {
    /// `cause` goes into events, so it quotes no value from the file. `advice` may.
    pub fn add(&mut self, span: ByteRange, cause: impl fmt::Display, advice: impl fmt::Display) {
        if self.is_full() {
            self.omitted += 1;
            return;
        }
        let printable =
            |text: &dyn fmt::Display| text.to_string().replace(char::is_control, "\u{fffd}");
        self.kept.push((span, printable(&cause), printable(&advice)));
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.kept.len() == MAX_KEPT
    }

    pub fn build(mut self, severity: Severity, file: String, text: &str) -> Diagnostics {
        self.kept.sort_by_key(|(span, ..)| span.start);
        let (mut line, mut line_start, mut column, mut scanned) = (1, 0, 1, 0);
        let locate = |(span, message, help): (ByteRange, String, String)| {
            let start = text.floor_char_boundary(span.start);
            for newline in memchr::memchr_iter(b'\n', &text.as_bytes()[scanned..start]) {
                (line, line_start, column) = (line + 1, scanned + newline + 1, 1);
            }
            column += text[scanned.max(line_start)..start].chars().count();
            scanned = start;
            let from = text.ceil_char_boundary(line_start.max(start.saturating_sub(EXCERPT_BYTES)));
            let excerpt = &text[from..text.floor_char_boundary(start + EXCERPT_BYTES)];
            let excerpt = excerpt.split('\n').next().unwrap_or_default();
            let marked = start - from..excerpt.floor_char_boundary(span.end.max(start) - from);
            let (file, excerpt) = (file.clone(), excerpt.to_owned());
            Diagnostic {
                severity,
                message,
                place: Some(Location { file, line, column, help, excerpt, marked }),
            }
        };
        Diagnostics { items: self.kept.into_iter().map(locate).collect(), omitted: self.omitted }
    }
}

/// One error or note.
#[derive(Debug, Serialize)]
pub struct Diagnostic {
    #[serde(skip)]
    severity: Severity,
    message: String,
    /// `None` if it concerns the file as a whole.
    #[serde(flatten)]
    place: Option<Location>,
}

#[derive(Debug, Serialize)]
struct Location {
    file: String,
    line: usize,
    column: usize,
    help: String,
    #[serde(skip)]
    excerpt: String,
    #[serde(skip)]
    marked: ByteRange,
}

impl Diagnostic {
    fn brief(&self) -> String {
        match &self.place {
            Some(Location { file, line, column, .. }) => {
                format!("{file}:{line}:{column}: {}", self.message)
            }
            None => self.message.clone(),
        }
    }

    fn render(&self, renderer: &Renderer) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Note => Level::NOTE,
        };
        let snippet = self.place.as_ref().map(|place| {
            let mark = AnnotationKind::Primary.span(place.marked.clone()).label(&place.help);
            Snippet::source(&place.excerpt)
                .path(&place.file)
                .line_start(place.line)
                .annotation(mark)
        });
        renderer.render(&[level.primary_title(&self.message).elements(snippet)])
    }
}

/// A file's errors, or its notes, in the file's order. It displays with source lines.
#[derive(Debug)]
pub struct Diagnostics {
    pub items: Vec<Diagnostic>,
    /// How many more there were.
    pub omitted: usize,
}

impl Diagnostics {
    pub(super) fn of_whole_file(message: String) -> Self {
        Self {
            items: vec![Diagnostic { severity: Severity::Error, message, place: None }],
            omitted: 0,
        }
    }

    /// The first few as `file:line:column: cause`, with no source text.
    pub(super) fn summary(&self) -> Vec<String> {
        let mut lines: Vec<String> =
            self.items.iter().take(MAX_IN_SUMMARY).map(Diagnostic::brief).collect();
        let more = self.items.len() + self.omitted - lines.len();
        lines.extend((more > 0).then(|| format!("and {more} more, which `taskpool check` shows")));
        lines
    }

    /// The text with terminal colours.
    pub fn styled(&self) -> String {
        self.render(&Renderer::styled())
    }

    fn render(&self, renderer: &Renderer) -> String {
        let render = |item: &Diagnostic| item.render(renderer);
        let more = (self.omitted > 0).then(|| format!("and {} more", self.omitted));
        self.items.iter().map(render).chain(more).collect::<Vec<_>>().join("\n\n")
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(&Renderer::plain()))
    }
}
