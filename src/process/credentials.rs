//! Hiding what looks like a credential, in the output that alerts carry off the host.
//!
//! These are guesses, so they are not applied to the console or the stored output.

use std::ops::Range;

use memchr::memmem;

use super::mask::{Mask, STARS};

/// A shorter value, such as that of `SORT_KEY=id`, would also hide ordinary words.
const SHORTEST_VALUE: usize = 8;

/// Bounds the search from each `://`, so that a line full of them takes linear time.
const LONGEST_URL: usize = 4096;

/// The credentials in one job's environment.
#[derive(Default)]
pub struct CredentialMask(Mask);

impl CredentialMask {
    pub(super) fn add_variable(&mut self, name: &str, value: &str) {
        let whole = is_credential_name(name).then_some(value);
        // A script may take a URL apart, and print its password alone.
        let in_urls = url_passwords(value.as_bytes()).into_iter().filter_map(|at| value.get(at));
        let values = whole.into_iter().chain(in_urls);
        values.filter(|it| it.len() >= SHORTEST_VALUE).for_each(|it| self.0.add(it));
    }

    pub fn apply(&self, output: &[u8]) -> Vec<u8> {
        let (mut masked, mut copied) = (Vec::with_capacity(output.len()), 0);
        let output = self.0.apply(output);
        for password in url_passwords(&output) {
            if password.start >= copied {
                masked.extend_from_slice(&output[copied..password.start]);
                masked.extend_from_slice(STARS);
            }
            copied = copied.max(password.end);
        }
        masked.extend_from_slice(&output[copied..]);
        masked
    }
}

fn is_credential_name(name: &str) -> bool {
    // These also count at the end of a part, as in `PGPASSWORD`. `KEY` does not, for `MONKEY`.
    const ENDINGS: [&str; 8] =
        ["PASSWORD", "PASSWD", "PASSPHRASE", "SECRET", "TOKEN", "APIKEY", "ACCESSKEY", "SECRETKEY"];
    let name = name.to_ascii_uppercase();
    let is_telling = |part: &str| {
        matches!(part, "KEY" | "PASS") || ENDINGS.iter().any(|ending| part.ends_with(ending))
    };
    name.ends_with("_PWD") || name.split(|c: char| !c.is_ascii_alphabetic()).any(is_telling)
}

/// Where the passwords of the URLs in `text` are, in order.
fn url_passwords(text: &[u8]) -> Vec<Range<usize>> {
    let mut passwords = Vec::new();
    for start in memmem::find_iter(text, "://").map(|at| at + 3) {
        let is_in_url = |byte: &&u8| !byte.is_ascii_whitespace() && !b"\"<>`".contains(byte);
        let length = text[start..].iter().take(LONGEST_URL).take_while(is_in_url).count();
        let url = &text[start..start + length];
        let found = password_before_host(url).into_iter().chain(credentials_in_query(url));
        passwords.extend(found.map(|at| start + at.start..start + at.end));
    }
    passwords.sort_by_key(|password| password.start);
    passwords
}

/// In `user:password@host`. Generated passwords often hold an unencoded `/` or `@`.
fn password_before_host(url: &[u8]) -> Option<Range<usize>> {
    let colon = url.iter().position(|byte| b":/[".contains(byte)).filter(|&at| url[at] == b':')?;
    let rest = &url[colon + 1..];
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let is_port = digits > 0 && b"/?#".contains(rest.get(digits)?);
    let first_at = memchr::memchr(b'@', rest).filter(|_| !is_port)?;
    let host_end = memchr::memchr2(b'/', b'?', &rest[first_at..]).map(|at| first_at + at);
    let length = memchr::memrchr(b'@', &rest[..host_end.unwrap_or(rest.len())])?;
    (length > 0).then_some(colon + 1..colon + 1 + length)
}

/// In `?password=…`, as JDBC and libpq take it.
fn credentials_in_query(url: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    url.split(|byte| b"?&;'".contains(byte)).filter_map(move |parameter| {
        let start = next;
        next += parameter.len() + 1;
        let equals = memchr::memchr(b'=', parameter).filter(|_| start > 0)?;
        let name = str::from_utf8(&parameter[..equals]).ok()?;
        let shortest = if name.eq_ignore_ascii_case("password") { 1 } else { SHORTEST_VALUE };
        let value = start + equals + 1..start + parameter.len();
        (value.len() >= shortest && is_credential_name(name)).then_some(value)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(variables: &[(&str, &str)], output: &str) -> String {
        let mut mask = CredentialMask::default();
        variables.iter().for_each(|(name, value)| mask.add_variable(name, value));
        String::from_utf8(mask.apply(output.as_bytes())).unwrap()
    }

    #[test]
    fn a_password_in_a_url_is_masked_and_the_rest_stays() {
        for (output, expected) in [
            ("+ psql postgres://app:pw@db/app", "+ psql postgres://app:***@db/app"),
            ("'redis://:12345@h:6379' amqp://u:p@h", "'redis://:***@h:6379' amqp://u:***@h"),
            ("s3://id:a/b+c@d@host/x@y", "s3://id:***@host/x@y"),
            ("smtp://me@example.org:pé@h", "smtp://me@example.org:***@h"),
            (
                "jdbc:mysql://h/db?user=u&password=pw&a=b",
                "jdbc:mysql://h/db?user=u&password=***&a=b",
            ),
            ("https://h/?key=id&api_key=0123456789", "https://h/?key=id&api_key=***"),
        ] {
            assert_eq!(masked(&[], output), expected);
        }
    }

    #[test]
    fn a_url_without_a_password_is_left_alone() {
        let output = "http://h:8080/a@b ssh://git@h:22/x http://[::1]:80/@me http://h:1 a@b x://";
        assert_eq!(masked(&[], output), output);
    }

    #[test]
    fn a_value_is_masked_if_it_is_long_and_its_name_says_so() {
        for name in ["PGPASSWORD", "db_passwd", "SECRET_2", "GH_TOKEN", "API_KEY", "MYSQL_PWD"] {
            assert_eq!(masked(&[(name, "12345678")], "<12345678>"), "<***>", "{name}");
        }
        for name in ["PWD", "OLDPWD", "KEYBOARD", "MONKEY", "TOKENIZER"] {
            assert_eq!(masked(&[(name, "12345678")], "12345678"), "12345678", "{name}");
        }
        assert_eq!(masked(&[("SORT_KEY", "id")], "invalid id"), "invalid id");
    }

    #[test]
    fn the_password_of_a_url_in_the_environment_is_also_masked_alone() {
        assert_eq!(masked(&[("DB", "postgres://u:hunter2-x@h")], "-p hunter2-x"), "-p ***");
    }
}
