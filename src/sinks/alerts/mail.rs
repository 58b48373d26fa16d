//! A message for `sendmail`.

use std::ffi::OsString;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::notification::Notification;
use crate::job::Launch;
use crate::sys::{host_name, program};

/// With its wrapping and `Subject: `, an encoded word of this many bytes fits a line of 76.
const BYTES_PER_WORD: usize = 39;

/// The command that reads a message, recipients included, from its input.
pub fn sendmail() -> Result<[OsString; 3], String> {
    let program = program::sendmail().ok_or("`sendmail` is not found")?;
    // Without `-i`, a line of output that is just a dot would end the message.
    Ok([program.into(), "-i".into(), "-t".into()])
}

/// What `sendmail` takes from a job's settings. A folder, a file or a limit may be the very thing
/// that made the job fail, and must not also stop the mail about it.
pub fn launch(of_job: &Launch) -> Launch {
    Launch { user: of_job.user.clone(), env: of_job.env.clone(), ..Launch::default() }
}

pub fn message(recipients: &[String], notification: &Notification) -> String {
    let summary =
        format!("{} on {} {}", notification.short_name(), host_name(), notification.summary());
    format!(
        "To: {to}\n\
         Subject: {subject}\n\
         Date: {date}\n\
         MIME-Version: 1.0\n\
         Content-Type: text/plain; charset=UTF-8\n\
         Content-Transfer-Encoding: 8bit\n\
         Auto-Submitted: auto-generated\n\
         \n\
         {summary}.\n{details}\n\n{output}\n",
        to = recipients.join(",\n "),
        subject = header_text(&format!("[taskpool] {summary}")),
        date = notification.time.to_rfc2822(),
        details = notification.details().unwrap_or_default(),
        output = notification.output_text().replace('\0', "\u{fffd}").trim_end(),
    )
}

/// `text` as it is if that is safe in a header, else in the encoded words of RFC 2047.
fn header_text(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && !text.contains("=?") {
        return text.to_owned();
    }
    let (mut words, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let (word, after) = rest.split_at(rest.floor_char_boundary(BYTES_PER_WORD));
        words.push(format!("=?UTF-8?B?{}?=", BASE64_STANDARD.encode(word)));
        rest = after;
    }
    words.join("\n ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_cannot_start_another_header() {
        assert_eq!(header_text("backup failed"), "backup failed");
        assert_eq!(header_text("a\nBcc: b"), "=?UTF-8?B?YQpCY2M6IGI=?=");
    }

    #[test]
    fn each_encoded_word_holds_whole_characters_and_fits_a_line() {
        let text = format!("x{}", "€".repeat(40));
        let header = header_text(&text);
        let decoded = header.split("\n ").map(|word| {
            assert!("Subject: ".len() + word.len() <= 76);
            String::from_utf8(BASE64_STANDARD.decode(&word[10..word.len() - 2]).unwrap()).unwrap()
        });
        assert_eq!(decoded.collect::<String>(), text);
    }
}
