//! The requests of healthchecks.io's pinging API.

use super::http::HttpPost;
use super::notification::{Notification, last_bytes};
use crate::job::{Attempt, Outcome, Overlap};

/// The service keeps the start of a longer body, and it is the end that explains a failure.
const LONGEST_BODY: usize = 10_000;

pub fn post(url: &str, notification: &Notification) -> HttpPost {
    let signal = match &notification.end {
        None => "start".to_owned(),
        // Whichever of its `success_codes` it was.
        Some((Outcome::Success, _)) => "0".to_owned(),
        Some((_, ending)) => match ending.exit_code {
            Some(code @ 1..=255) => code.to_string(),
            _ => "fail".to_owned(),
        },
    };
    let may_overlap = matches!(notification.job.settings().overlap, Overlap::Allow { .. });
    let run_id = notification.attempt.as_ref().filter(|_| may_overlap).map(run_id);
    let error = notification.ending().and_then(|ending| ending.error.as_deref());
    HttpPost {
        url: address(url, &signal, run_id.as_deref()),
        content_type: "text/plain; charset=utf-8",
        body: last_bytes(error.unwrap_or(&notification.output_text()), LONGEST_BODY).to_owned(),
    }
}

/// Pairs an end with its start when runs overlap. It must have the form of a UUID.
fn run_id(attempt: &Attempt) -> String {
    let (due, run) = (attempt.due.timestamp() as u32, attempt.run.0 & 0xffff_ffff_ffff);
    format!("rid={due:08x}-0000-4000-8000-{run:012x}")
}

fn address(url: &str, signal: &str, parameter: Option<&str>) -> String {
    let url = url.split_once('#').map_or(url, |(url, _)| url);
    let (path, query) = url.split_once('?').map_or((url, None), |(path, it)| (path, Some(it)));
    let query = Vec::from_iter(query.into_iter().chain(parameter)).join("&");
    let mark = if query.is_empty() { "" } else { "?" };
    format!("{}/{signal}{mark}{query}", path.trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signal_goes_at_the_end_of_the_path() {
        assert_eq!(address("https://h/id", "start", None), "https://h/id/start");
        assert_eq!(address("https://h/id/#note", "7", None), "https://h/id/7");
        assert_eq!(
            address("https://h/key/slug?create=1", "0", Some("rid=x")),
            "https://h/key/slug/0?create=1&rid=x"
        );
    }
}
