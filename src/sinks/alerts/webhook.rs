//! The JSON of a webhook: `text` for Slack and its kin, and fields for programs.

use serde_json::json;

use super::http::HttpPost;
use super::notification::{Notification, Topic, last_bytes};
use crate::sys::host_name;

/// Discord refuses more than 2,000 characters; Slack and Mattermost allow more.
const LONGEST_TEXT: usize = 1900;
const LONGEST_OUTPUT: usize = 10_000;

pub fn post(url: &str, notification: &Notification) -> HttpPost {
    let (host, output) = (host_name(), notification.output_text());
    let (attempt, ending) = (notification.attempt.as_ref(), notification.ending());
    let alert = match notification.topic {
        Topic::Alert { kind, failures } => Some((kind, failures)),
        Topic::RunStarted | Topic::RunEnded => None,
    };
    let name = escape(&notification.short_name());
    let mut heading = format!("`{name}` on {} {}", escape(&host), notification.summary());
    heading.extend(notification.details().map(|it| format!("\n{}", escape(last_bytes(&it, 200)))));
    let body = json!({
        "text": with_quote(heading, &output),
        "time": notification.time,
        "host": host,
        "job": notification.job,
        "alert": alert.map(|(kind, _)| kind),
        "failures": alert.map(|(_, failures)| failures),
        "run": attempt.map(|attempt| attempt.run),
        "attempt": attempt.map(|attempt| attempt.number),
        "due": attempt.map(|attempt| attempt.due),
        "outcome": notification.outcome(),
        "exit_code": ending.and_then(|ending| ending.exit_code),
        "duration_ms": ending.map(|ending| ending.duration.as_millis() as u64),
        "output": last_bytes(&output, LONGEST_OUTPUT),
    });
    HttpPost { url: url.to_owned(), content_type: "application/json", body: body.to_string() }
}

/// Adds as much of the end of `output` as fits.
fn with_quote(heading: String, output: &str) -> String {
    let room = LONGEST_TEXT.saturating_sub(heading.len());
    let mut quoted = last_bytes(output.trim_end(), room);
    // Cut before escaping, so that no cut falls inside an escape.
    while escape(quoted).len() > room {
        quoted = last_bytes(quoted, quoted.len() * 3 / 4);
    }
    if quoted.is_empty() { heading } else { format!("{heading}\n```\n{}\n```", escape(quoted)) }
}

/// Text that cannot end its quotes, make a link or call a whole channel.
fn escape(text: &str) -> String {
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    ["all", "channel", "everyone", "here"].iter().fold(escaped.replace('`', "'"), |text, group| {
        text.replace(&format!("@{group}"), &format!("@\u{200b}{group}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_and_mentions_stay_text() {
        assert_eq!(escape("``` <!here> & @everyone"), "''' &lt;!here&gt; &amp; @\u{200b}everyone");
    }

    #[test]
    fn long_output_keeps_its_end_within_the_limit() {
        for filler in ["x", "&", "€"] {
            let text = with_quote("heading".into(), &format!("{}the end\n", filler.repeat(9000)));
            assert!((1000..2000).contains(&text.len()), "{filler}: {}", text.len());
            assert!(text.starts_with("heading\n```\n") && text.ends_with("the end\n```"));
        }
    }
}
