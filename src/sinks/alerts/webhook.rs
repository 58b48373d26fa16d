//! The body of a webhook: what each chat service documents, or fields for programs.

use serde_json::{Value, json};
use ureq::http::Uri;

use super::http::HttpPost;
use super::wording::{Wording, last_bytes, last_lines, output_text};
use crate::event::Notification;
use crate::job::WebhookFormat;

/// Discord refuses more than 2,000 characters, and ntfy turns over 4,096 bytes into a file.
const LONGEST_TEXT: usize = 1900;
const LONGEST_DETAIL: usize = 200;
const LONGEST_OUTPUT: usize = 10_000;
const LONGEST_OUTPUT_IN_SUMMARY: usize = 500;

/// Each line of a card has its own markup, and Teams refuses a message over 28 kB.
const MOST_CARD_LINES: usize = 40;

/// Discord's flag against previews of the links in a message.
const SUPPRESS_EMBEDS: u32 = 1 << 2;

/// Several notifications make a summary.
pub fn post(url: &str, format: WebhookFormat, batch: &[Notification]) -> HttpPost {
    let mut wording = Wording::of(batch);
    let for_programs = fields(batch, &wording);
    let (format, keeps_fields) = match format {
        WebhookFormat::Auto => detect(url),
        named => (named, false),
    };
    wording.details.push(format!("Alert {}.", wording.id));
    let body = match format {
        WebhookFormat::Auto | WebhookFormat::Json => for_programs,
        WebhookFormat::Slack => json!({ "text": markdown(&wording, escape_for_slack) }),
        WebhookFormat::GoogleChat => json!({ "text": markdown(&wording, break_markup) }),
        WebhookFormat::Discord => json!({
            "content": markdown(&wording, break_markup),
            "allowed_mentions": { "parse": [] },
            "flags": SUPPRESS_EMBEDS,
        }),
        WebhookFormat::Teams => {
            let mut body = if keeps_fields { for_programs } else { json!({}) };
            body["type"] = "message".into();
            body["attachments"] = json!([adaptive_card(&wording)]);
            body
        }
        WebhookFormat::Ntfy => return HttpPost::text(url.to_owned(), plain(&wording)),
    };
    HttpPost { url: url.to_owned(), content_type: "application/json", body: body.to_string() }
}

/// The format for a URL, and whether its receiver may also read the fields for programs.
fn detect(url: &str) -> (WebhookFormat, bool) {
    let Ok(url) = url.parse::<Uri>() else { return (WebhookFormat::Json, false) };
    let (host, path) = (url.host().unwrap_or_default().to_ascii_lowercase(), url.path());
    let is_in = |domains: &[&str]| {
        let mut rests = domains.iter().filter_map(|it| host.trim_end_matches('.').strip_suffix(it));
        rests.any(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let mut parameters = url.query().unwrap_or_default().split(['&', '=']);
    let has_template = parameters.any(|it| matches!(it, "template" | "tpl"));
    let is_discord = is_in(&["discord.com", "discordapp.com"]);
    // Every Power Automate flow and Logic App has such a host, not only those that post to Teams.
    let is_flow = is_in(&["logic.azure.com", "logic.azure.us", "api.powerplatform.com"]);
    let format = match () {
        // Slack's other paths start workflows, which pick their own variables from the fields.
        () if is_in(&["slack.com", "slack-gov.com"]) && path.starts_with("/services/") => {
            WebhookFormat::Slack
        }
        () if is_discord && path.trim_end_matches('/').ends_with("/slack") => WebhookFormat::Slack,
        () if is_discord => WebhookFormat::Discord,
        () if is_flow || is_in(&["webhook.office.com"]) => WebhookFormat::Teams,
        () if is_in(&["chat.googleapis.com"]) => WebhookFormat::GoogleChat,
        // A template reads the fields.
        () if is_in(&["ntfy.sh"]) && !has_template => WebhookFormat::Ntfy,
        () => WebhookFormat::Json,
    };
    (format, is_flow)
}

fn fields(batch: &[Notification], wording: &Wording) -> Value {
    let mut body = match batch {
        [only] => fields_of(only, LONGEST_OUTPUT),
        _ => json!({
            "id": wording.id,
            "alert": "summary",
            "alerts": Vec::from_iter(batch.iter().map(|it| fields_of(it, LONGEST_OUTPUT_IN_SUMMARY))),
        }),
    };
    body["text"] = markdown(wording, escape_for_slack).into();
    body
}

fn fields_of(notification: &Notification, longest_output: usize) -> Value {
    let ((alert, failures), run) = (notification.alert().unzip(), notification.run.as_ref());
    json!({
        "id": notification.id,
        "time": notification.time,
        "host": notification.host,
        "job": notification.job,
        "alert": alert,
        "failures": failures,
        "replaces": notification.count() - 1,
        "run": run.map(|it| it.id),
        "attempt": run.map(|it| it.attempt),
        "due": run.map(|it| it.due),
        "outcome": run.and_then(|it| it.outcome),
        "exit_code": run.and_then(|it| it.exit_code),
        "duration_ms": run.map(|it| it.duration.as_millis() as u64),
        "output": last_bytes(&output_text(notification), longest_output),
    })
}

/// A `TextRun` is the one kind of text in a card that is not read as Markdown.
fn adaptive_card(wording: &Wording) -> Value {
    let block = |text: &str, (property, value): (&str, &str), spacing: &str| {
        let run = json!({ "type": "TextRun", "text": text, property: value });
        json!({ "type": "RichTextBlock", "spacing": spacing, "inlines": [run] })
    };
    let mut body = vec![block(&wording.headline(), ("weight", "Bolder"), "Default")];
    body.extend(details(wording).map(|it| block(it, ("size", "Small"), "None")));
    let quote = last_lines(wording.quote.trim_end(), LONGEST_TEXT);
    let lines = Vec::from_iter(quote.lines().filter(|line| !line.is_empty()));
    let lines = &lines[lines.len().saturating_sub(MOST_CARD_LINES)..];
    body.extend(lines.iter().map(|it| block(it, ("fontType", "Monospace"), "None")));
    json!({
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": null,
        "content": {
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
            "type": "AdaptiveCard",
            "version": "1.2",
            "body": body,
        },
    })
}

fn details(wording: &Wording) -> impl Iterator<Item = &str> {
    wording.details.iter().map(|line| last_bytes(line, LONGEST_DETAIL))
}

fn plain(wording: &Wording) -> String {
    let details = Vec::from_iter(details(wording)).join("\n");
    let quote = last_lines(&wording.quote, LONGEST_TEXT);
    format!("{}\n{details}\n\n{quote}", wording.headline()).trim_end().to_owned()
}

/// The heading, and as much of the end of the quote as fits.
fn markdown(wording: &Wording, escape: fn(&str) -> String) -> String {
    let mut heading = format!("`{}` {}", escape(&wording.subject), escape(&wording.predicate));
    heading.extend(details(wording).map(|line| format!("\n{}", escape(line))));
    let room = LONGEST_TEXT.saturating_sub(heading.len());
    let mut quoted = last_lines(wording.quote.trim_end(), room);
    // Cut before escaping, so that no cut falls inside an escape.
    while escape(quoted).len() > room {
        quoted = last_lines(quoted, quoted.len() * 3 / 4);
    }
    if quoted.is_empty() { heading } else { format!("{heading}\n```\n{}\n```", escape(quoted)) }
}

fn escape_for_slack(text: &str) -> String {
    break_markup(&text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

/// Text that cannot end its quotes, make a link or mention a whole channel. The zero-width spaces
/// are for services that would show an HTML entity as it is written.
fn break_markup(text: &str) -> String {
    let text = text.replace('`', "'").replace('<', "<\u{200b}");
    ["all", "channel", "everyone", "here"]
        .iter()
        .fold(text, |text, group| text.replace(&format!("@{group}"), &format!("@\u{200b}{group}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_and_mentions_stay_text() {
        let escaped = escape_for_slack("``` <!here> & @everyone");
        assert_eq!(escaped, "''' &lt;!here&gt; &amp; @\u{200b}everyone");
        assert_eq!(break_markup("<users/all> &"), "<\u{200b}users/all> &");
    }

    #[test]
    fn long_output_keeps_its_end_within_the_limit() {
        for (filler, escape) in
            ["x", "&", "€", "<"].into_iter().zip([escape_for_slack, break_markup].iter().cycle())
        {
            let [id, subject, predicate] = ["1", "job", "failed"].map(str::to_owned);
            let quote = format!("{}the end\n", filler.repeat(9000));
            let text =
                markdown(&Wording { id, subject, predicate, details: vec![], quote }, *escape);
            assert!((1000..2000).contains(&text.len()), "{filler}: {}", text.len());
            assert!(text.starts_with("`job` failed\n```\n") && text.ends_with("the end\n```"));
        }
    }

    #[test]
    fn the_host_chooses_the_format_but_urls_that_read_the_fields_keep_them() {
        use WebhookFormat::{Discord, GoogleChat, Json, Ntfy, Slack, Teams};
        for (url, expected) in [
            ("https://hooks.slack.com/services/T/B/x", (Slack, false)),
            ("https://hooks.slack.com/triggers/T/1/x", (Json, false)),
            ("https://Discord.com/api/webhooks/1/x", (Discord, false)),
            ("https://discord.com/api/webhooks/1/x/slack?wait=true", (Slack, false)),
            ("https://a.webhook.office.com/webhookb2/x", (Teams, false)),
            ("https://prod-1.westus.logic.azure.com:443/workflows/x", (Teams, true)),
            ("https://a.b.environment.api.powerplatform.com/powerautomate/x", (Teams, true)),
            ("https://chat.googleapis.com/v1/spaces/x/messages?key=k", (GoogleChat, false)),
            ("https://me:pw@ntfy.sh/topic?priority=5", (Ntfy, false)),
            ("https://ntfy.sh/topic?tpl=1&m=x", (Json, false)),
            ("https://notdiscord.com/discord.com", (Json, false)),
            ("https://mattermost.example.org/hooks/x", (Json, false)),
        ] {
            assert_eq!(detect(url), expected, "{url}");
        }
    }
}
