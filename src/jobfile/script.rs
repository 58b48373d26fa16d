//! Finds the programs in a shell command, for job names and for notes.
//!
//! This is no shell parser. It errs towards finding nothing, and never takes an argument or the
//! value of a variable for a program.

/// Words that a command follows directly.
const PREFIXES: &[&str] =
    &["!", "{", "do", "elif", "else", "exec", "if", "then", "time", "until", "while"];

/// Commands that only prepare for the real one, or decide whether it runs.
const PRELUDES: &[&str] = &[
    ".", ":", "[", "[[", "}", "alias", "cd", "command", "declare", "done", "eval", "exit",
    "export", "fi", "for", "hash", "local", "pushd", "read", "readonly", "set", "shopt", "sleep",
    "source", "test", "trap", "type", "ulimit", "umask", "unset", "wait",
];

pub(super) struct MainProgram<'a> {
    /// As written, so it may begin with `~` or `$HOME`.
    pub word: &'a str,
    /// Whether something comes before it that could change where it is found, or whether it runs.
    pub has_prelude: bool,
}

pub(super) fn is_shell_word(word: &str) -> bool {
    PREFIXES.contains(&word) || PRELUDES.contains(&word)
}

/// The first command of `script` that is not a prelude.
pub(super) fn main_program(script: &str) -> Option<MainProgram<'_>> {
    let (mut rest, mut has_prelude, mut in_arguments) = (script, false, false);
    loop {
        rest = rest.trim_start_matches([' ', '\t']);
        let (word, after) = rest.split_at(word_length(rest)?);
        rest = after;
        if word.starts_with('#') {
            rest = &rest[rest.find('\n')?..];
        } else if word.starts_with([';', '&', '|', '\n', '(', ')']) {
            in_arguments = false;
        } else if in_arguments || PREFIXES.contains(&word) {
        } else if word == "case" || word.contains(['<', '>', '`']) && !word.contains('=') {
            return None;
        } else if word.contains('=') || PRELUDES.contains(&word) {
            (has_prelude, in_arguments) = (true, !word.contains('='));
        } else {
            return Some(MainProgram { word, has_prelude });
        }
    }
}

/// The length of the word or one-byte operator that `text` begins with.
fn word_length(text: &str) -> Option<usize> {
    let (mut quote, mut depth, mut previous) = (None, 0_usize, b' ');
    // `sync>log` ends at the `>`, but `2>log` and `A=b>log` are no programs either way.
    let mut is_plain = true;
    for (at, byte) in text.bytes().enumerate() {
        let is_escaped = previous == b'\\' && quote != Some(b'\'');
        match byte {
            _ if is_escaped => {}
            _ if quote.is_some() => quote = quote.filter(|&quote| quote != byte),
            b'\'' | b'"' | b'`' => quote = Some(byte),
            b'(' | b'{' if depth > 0 || matches!(previous, b'$' | b'=') => depth += 1,
            b')' | b'}' if depth > 0 => depth -= 1,
            b'&' if matches!(previous, b'>' | b'<') => {}
            b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' if depth == 0 => {
                return Some(at.max(1));
            }
            b'>' | b'<' if depth == 0 && at > 1 && is_plain => return Some(at),
            b'=' | b'>' | b'<' => is_plain = false,
            _ => {}
        }
        previous = if is_escaped { b'_' } else { byte };
    }
    (!text.is_empty()).then_some(text.len())
}

/// Whether a variable's value looks as if its author expected a shell to expand it.
pub(super) fn seems_to_expand(value: &str) -> bool {
    value.starts_with("~/") || ["$PATH", "${", "$HOME", "$("].iter().any(|it| value.contains(it))
}

/// A program with its arguments, and the operator that follows them.
pub(super) struct SimpleCommand<'a> {
    /// From the program on. A command that only assigns variables has none.
    pub words: Vec<&'a str>,
    /// `|`, `||`, `&&`, `&`, `;`, a newline or a parenthesis; empty at the end of the script.
    pub operator: &'a str,
}

/// The commands of `script`, up to the first construct that would need a real parser.
pub(super) fn commands(script: &str) -> Vec<SimpleCommand<'_>> {
    let (mut commands, mut words, mut rest) = (Vec::new(), Vec::new(), script);
    let (mut is_started, mut has_here_document) = (false, false);
    loop {
        rest = rest.trim_start_matches([' ', '\t']);
        let is_double = rest.starts_with("||") || rest.starts_with("&&");
        let length = if is_double { 2 } else { word_length(rest).unwrap_or(0) };
        let (word, after) = rest.split_at(length);
        rest = after;
        if word.starts_with('#') {
            rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
        } else if word.is_empty() || word.starts_with([';', '&', '|', '\n', '(', ')']) {
            if std::mem::take(&mut is_started) {
                commands.push(SimpleCommand { words: std::mem::take(&mut words), operator: word });
            }
            if word.is_empty() || word == "\n" && has_here_document {
                return commands;
            }
        } else if words.is_empty() && word == "case" {
            return commands;
        } else if word != "\\\n" && !(words.is_empty() && PREFIXES.contains(&word)) {
            is_started = true;
            has_here_document |= word.starts_with("<<") && !word.starts_with("<<<");
            words.extend((!words.is_empty() || !word.contains('=')).then_some(word));
        }
    }
}

/// The last part of a path that may be in quotes.
pub(super) fn file_name(word: &str) -> &str {
    word.trim_matches(['"', '\'']).trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}
