//! Errors and notes: where in the file, what is wrong, and what to write instead.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;

/// Bytes of the file's text.
pub(super) type ByteRange = Range<usize>;

/// Diagnostics past this many are only counted.
pub(super) const MAX_KEPT: usize = 200;
const MAX_IN_SUMMARY: usize = 10;
/// How much of a long line is shown on either side of a diagnostic's start, in bytes.
const EXCERPT_BYTES: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Severity {
    Error,
    Note,
}

/// Diagnostics as a reader makes them, before their lines are looked up.
#[derive(Clone, Default)]
pub(super) struct DiagnosticsBuilder {
    kept: Vec<(ByteRange, String, String, Option<Location>)>,
    omitted: usize,
}

impl DiagnosticsBuilder {
    /// `cause` goes into events, so it quotes no value from the file. `advice` may.
    pub fn add(&mut self, span: ByteRange, cause: impl fmt::Display, advice: impl fmt::Display) {
        self.add_related(span, cause, advice, None);
    }

    /// Also shows a second place, which may be in another file.
    pub fn add_related(
        &mut self,
        span: ByteRange,
        cause: impl fmt::Display,
        advice: impl fmt::Display,
        related: Option<Location>,
    ) {
        if self.is_full() {
            self.omitted += 1;
            return;
        }
        self.kept.push((span, printable(&cause), printable(&advice), related));
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.kept.len() == MAX_KEPT
    }

    pub fn build(mut self, severity: Severity, file: &str, text: &str) -> Diagnostics {
        self.kept.sort_by_key(|(span, ..)| span.start);
        let mut locator = Locator::new(file, text);
        let items = self.kept.into_iter().map(|(span, message, help, related)| Diagnostic {
            severity,
            message,
            place: Some(locator.locate(&span, help)),
            related,
        });
        Diagnostics { items: items.collect(), omitted: self.omitted }
    }
}

fn printable(text: &dyn fmt::Display) -> String {
    text.to_string().replace(char::is_control, "\u{fffd}")
}

/// Finds lines and columns in one pass over the text, for spans that come in order.
struct Locator<'a> {
    file: &'a str,
    text: &'a str,
    scanned: usize,
    line: usize,
    line_start: usize,
    column: usize,
}

impl<'a> Locator<'a> {
    fn new(file: &'a str, text: &'a str) -> Self {
        Self { file, text, scanned: 0, line: 1, line_start: 0, column: 1 }
    }

    fn locate(&mut self, span: &ByteRange, help: String) -> Location {
        let Self { text, scanned, .. } = *self;
        let start = text.floor_char_boundary(span.start);
        for newline in memchr::memchr_iter(b'\n', &text.as_bytes()[scanned..start]) {
            (self.line, self.line_start, self.column) = (self.line + 1, scanned + newline + 1, 1);
        }
        self.column += text[scanned.max(self.line_start)..start].chars().count();
        self.scanned = start;
        let from =
            text.ceil_char_boundary(self.line_start.max(start.saturating_sub(EXCERPT_BYTES)));
        let excerpt = &text[from..text.floor_char_boundary(start + EXCERPT_BYTES)];
        let excerpt = excerpt.split('\n').next().unwrap_or_default().to_owned();
        let marked = start - from..excerpt.floor_char_boundary(span.end.max(start) - from);
        let Self { line, column, .. } = *self;
        Location { file: self.file.to_owned(), line, column, help, excerpt, marked }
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
    #[serde(skip_serializing_if = "Option::is_none")]
    related: Option<Location>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Location {
    file: String,
    line: usize,
    column: usize,
    help: String,
    #[serde(skip)]
    excerpt: String,
    #[serde(skip)]
    marked: ByteRange,
}

impl Location {
    pub fn new(file: &str, text: &str, span: &ByteRange, help: &str) -> Self {
        Locator::new(file, text).locate(span, help.to_owned())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

impl Diagnostic {
    fn brief(&self) -> String {
        match &self.place {
            Some(place) => format!("{place}: {}", self.message),
            None => self.message.clone(),
        }
    }

    fn render(&self, renderer: &Renderer) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Note => Level::NOTE,
        };
        let snippets = self.place.iter().chain(&self.related).map(|place| {
            let mark = AnnotationKind::Primary.span(place.marked.clone()).label(&place.help);
            Snippet::source(&place.excerpt)
                .path(&place.file)
                .line_start(place.line)
                .annotation(mark)
        });
        renderer.render(&[level.primary_title(&self.message).elements(snippets)])
    }
}

/// Errors or notes, in the order of the files and their lines. They display with source lines.
#[derive(Debug, Default)]
pub struct Diagnostics {
    pub items: Vec<Diagnostic>,
    /// How many more there were.
    pub omitted: usize,
}

impl Diagnostics {
    pub(super) fn of_whole_file(severity: Severity, message: String) -> Self {
        let message = printable(&message);
        Self {
            items: vec![Diagnostic { severity, message, place: None, related: None }],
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

    /// Places and causes on one line.
    pub fn brief(&self) -> String {
        self.summary().join("; ")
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

impl FromIterator<Self> for Diagnostics {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut all = Self::default();
        for mut part in parts {
            let kept = part.items.len().min(MAX_KEPT - all.items.len());
            all.omitted += part.omitted + part.items.len() - kept;
            all.items.extend(part.items.drain(..kept));
        }
        all
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(&Renderer::plain()))
    }
}
