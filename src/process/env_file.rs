//! The syntax of an `env_file`.
//!
//! Docker, systemd, shells and the dotenv libraries each read these files a little differently.
//! What they agree on is accepted, and where a `$` could be meant either way it is an error: the
//! libraries silently turn the password `pa$word` into `pa`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// No message quotes the line, which may hold a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("it is not NAME=value")]
    NoAssignment,
    #[error("a quote is never closed")]
    OpenQuote,
    #[error("there is text after the closing quote")]
    AfterQuote,
    #[error(
        "a `$` names no variable that is set; put the value in single quotes to keep it as it is"
    )]
    UnsetVariable,
}

/// The text that is still to be read.
pub struct EnvFile<'a> {
    whole: &'a str,
    rest: &'a str,
}

impl<'a> EnvFile<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { whole: text, rest: text }
    }

    /// The line of the assignment that could not be read, from 1.
    pub fn line(&self) -> usize {
        self.whole[..self.whole.len() - self.rest.len()].matches('\n').count() + 1
    }

    /// The next name and value. `variable` gives what `$NAME` stands for.
    pub fn next_assignment<'v>(
        &mut self,
        variable: impl Fn(&str) -> Option<&'v OsStr>,
    ) -> Result<Option<(&'a str, OsString)>, SyntaxError> {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest = split_line(self.rest).1.trim_start();
        }
        if self.rest.is_empty() {
            return Ok(None);
        }
        let (left, right) = self.rest.split_once('=').ok_or(SyntaxError::NoAssignment)?;
        let name = match left.split_whitespace().collect::<Vec<_>>()[..] {
            [name] | ["export", name] if is_name(name) && !left.contains('\n') => name,
            _ => return Err(SyntaxError::NoAssignment),
        };
        let start = right.trim_start_matches([' ', '\t']);
        let (value, after) = if let Some(quoted) = start.strip_prefix('\'') {
            let (value, after) = quoted.split_once('\'').ok_or(SyntaxError::OpenQuote)?;
            (value.into(), after)
        } else if let Some(quoted) = start.strip_prefix('"') {
            let end = closing_quote(quoted).ok_or(SyntaxError::OpenQuote)?;
            (expand(&quoted[..end], &['$', '"', '\\', 'n'], variable)?, &quoted[end + 1..])
        } else {
            let line = split_line(right).0;
            let comment = [" #", "\t#"].into_iter().filter_map(|mark| line.find(mark)).min();
            let end = comment.unwrap_or(line.len());
            (expand(line[..end].trim(), &['$'], variable)?, &right[end..])
        };
        let (trailer, rest) = split_line(after);
        if trailer.trim_start().starts_with(|first| first != '#') {
            return Err(SyntaxError::AfterQuote);
        }
        self.rest = rest;
        Ok(Some((name, value)))
    }
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

fn is_name(name: &str) -> bool {
    name.chars().all(|c| is_in_shell_name(c) || c == '.' || c == '-')
}

fn is_in_shell_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn closing_quote(text: &str) -> Option<usize> {
    let mut is_escaped = false;
    text.bytes().position(|byte| {
        let closes = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        closes
    })
}

/// Replaces variables, and a backslash before one of `escapable`. Any other backslash is text.
fn expand<'v>(
    mut text: &str,
    escapable: &[char],
    variable: impl Fn(&str) -> Option<&'v OsStr>,
) -> Result<OsString, SyntaxError> {
    let mut value = OsString::new();
    while let Some(at) = text.find(['$', '\\']) {
        value.push(&text[..at]);
        let (mark, rest) = text[at..].split_at(1);
        let lookup = |name| variable(name).ok_or(SyntaxError::UnsetVariable);
        let (meaning, length) = match (mark, rest.chars().next()) {
            ("\\", Some('n')) if escapable.contains(&'n') => (OsStr::from_bytes(b"\n"), 1),
            ("\\", Some(c)) if escapable.contains(&c) => (OsStr::new(&rest[..1]), 1),
            ("$", Some('{')) => {
                let end = rest.find('}').ok_or(SyntaxError::UnsetVariable)?;
                (lookup(&rest[1..end])?, end + 1)
            }
            ("$", Some('(')) => return Err(SyntaxError::UnsetVariable),
            ("$", Some(c)) if c.is_ascii_alphabetic() || c == '_' => {
                let end = rest.find(|c| !is_in_shell_name(c)).unwrap_or(rest.len());
                (lookup(&rest[..end])?, end)
            }
            _ => (OsStr::new(mark), 0),
        };
        value.push(meaning);
        text = &rest[length..];
    }
    value.push(text);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>, (usize, SyntaxError)> {
        let (mut file, mut assignments) = (EnvFile::new(text), Vec::new());
        let variable = |name: &str| (name == "DB_HOST").then_some(OsStr::new("db"));
        while let Some((name, value)) =
            file.next_assignment(variable).map_err(|error| (file.line(), error))?
        {
            assignments.push(format!("{name}={}", value.display()));
        }
        Ok(assignments)
    }

    #[test]
    fn values_are_read_as_people_write_them() {
        for (line, expected) in [
            ("A=", "A="),
            ("A= # nothing", "A="),
            ("  export A = two words ", "A=two words"),
            ("export=1", "export=1"),
            ("A=it's", "A=it's"),
            ("A=#fff", "A=#fff"),
            ("A=x#y # it's a comment", "A=x#y"),
            ("A=YQ==", "A=YQ=="),
            (r#"A={"k": "é"}"#, r#"A={"k": "é"}"#),
            (r"A=C:\new\", r"A=C:\new\"),
            (r"A='$x \' # kept", r"A=$x \"),
            (r#"A="a \"b\" \\ \d\n""#, "A=a \"b\" \\ \\d\n"),
            ("A=\"one\n# two\n\"", "A=one\n# two\n"),
            ("A=\"$DB_HOST\"", "A=db"),
            ("A=${DB_HOST}x:$DB_HOST/y", "A=dbx:db/y"),
            (r"A=\$DB_HOST $5 $", "A=$DB_HOST $5 $"),
        ] {
            assert_eq!(read(line).unwrap(), [expected]);
            assert_eq!(read(&format!("# it's\n\n{line}\nB=1\n")).unwrap(), [expected, "B=1"]);
        }
    }

    #[test]
    fn a_mistake_names_its_line() {
        for (line, error) in [
            ("A", SyntaxError::NoAssignment),
            ("export", SyntaxError::NoAssignment),
            ("=1", SyntaxError::NoAssignment),
            ("A: b=c", SyntaxError::NoAssignment),
            ("A='b", SyntaxError::OpenQuote),
            (r#"A="b\""#, SyntaxError::OpenQuote),
            ("A='b' c", SyntaxError::AfterQuote),
            ("A=pa$word", SyntaxError::UnsetVariable),
            ("A=$(date)", SyntaxError::UnsetVariable),
            ("A=${B:-c}", SyntaxError::UnsetVariable),
        ] {
            assert_eq!(read(&format!("OK=1\n\n{line}\nOK=2")), Err((3, error)), "{line}");
        }
    }
}
