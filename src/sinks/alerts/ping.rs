//! The requests of healthchecks.io's pinging API.

use super::http::HttpPost;
use super::wording::{last_bytes, output_text};
use crate::event::{Notification, RunFacts};
use crate::job::Outcome;

/// The service keeps the start of a longer body, and it is the end that explains a failure.
const LONGEST_BODY: usize = 10_000;

pub fn post(url: &str, notification: &Notification, may_overlap: bool) -> HttpPost {
    let run = notification.run.as_ref();
    let signal = match (run.and_then(|it| it.outcome), run.and_then(|it| it.exit_code)) {
        (None, _) => "start".to_owned(),
        // Whichever of its `success_codes` it was.
        (Some(Outcome::Success), _) => "0".to_owned(),
        (_, Some(code @ 1..=255)) => code.to_string(),
        _ => "fail".to_owned(),
    };
    let run_id = run.filter(|_| may_overlap).map(run_id);
    let (error, output) = (run.and_then(|it| it.error.as_deref()), output_text(notification));
    let body = last_bytes(error.unwrap_or(&output), LONGEST_BODY).to_owned();
    HttpPost::text(address(url, &signal, run_id.as_deref()), body)
}

/// Pairs an end with its start when runs overlap. It must have the form of a UUID.
fn run_id(run: &RunFacts) -> String {
    let (due, run) = (run.due.timestamp() as u32, run.id.0 & 0xffff_ffff_ffff);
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
