//! The body that each chat service is sent.

use serde_json::json;

use super::one_run;
use super::receiver::{Received, Receiver};
use crate::fixture::{Ran, Value};

const OUTPUT: &str = "<users/all> a & b ```";

/// The receiver is the daemon's proxy, and so stands in for any host.
fn sent_to(url: &str, keys: &str) -> Received {
    let receiver = Receiver::working();
    let folder = one_run("job", &format!("command = 'cat out; false'\nwebhook = '{url}'\n{keys}"));
    folder.write("out", format!("{}\n{OUTPUT}\n", "x".repeat(9000)));
    Ran::of(folder.command(&["run"]).env("http_proxy", &receiver.url)).with_status(1);
    receiver.all().remove(0)
}

fn named(format: &str) -> Received {
    sent_to("http://chat.test/hook", &format!("webhook_format = '{format}'"))
}

fn keys(body: &Value) -> Vec<&str> {
    let mut keys = Vec::from_iter(body.as_object().unwrap().keys().map(String::as_str));
    keys.sort_unstable();
    keys
}

#[test]
fn slack_and_google_chat_get_only_text_each_escaped_in_its_own_way() {
    for (format, end) in [
        ("slack", "&lt;users/all&gt; a &amp; b '''\n```"),
        ("google_chat", "<\u{200b}users/all> a & b '''\n```"),
    ] {
        let body = named(format).json();
        assert_eq!(keys(&body), ["text"]);
        let text = body["text"].as_str().unwrap();
        assert!(text.starts_with("`job` on ") && text.ends_with(end), "{text}");
    }
}

#[test]
fn discord_gets_content_within_its_limit_that_mentions_nobody() {
    let body = named("discord").json();
    assert_eq!(keys(&body), ["allowed_mentions", "content", "flags"]);
    assert_eq!(body["allowed_mentions"], json!({ "parse": [] }));
    let content = body["content"].as_str().unwrap();
    assert!(content.chars().count() <= 2000 && content.contains("a & b"), "{content}");
}

#[test]
fn teams_gets_an_adaptive_card_whose_text_is_not_markdown() {
    let body = named("teams").json();
    assert_eq!((keys(&body), &body["type"]), (vec!["attachments", "type"], &json!("message")));
    let attachment = &body["attachments"][0];
    assert_eq!(attachment["contentType"], "application/vnd.microsoft.card.adaptive");
    assert_eq!(attachment["content"]["type"], "AdaptiveCard");
    let blocks = attachment["content"]["body"].as_array().unwrap();
    assert!(blocks.iter().all(|block| block["inlines"][0]["type"] == "TextRun"));
    assert_eq!(blocks.last().unwrap()["inlines"][0]["text"], OUTPUT);
}

#[test]
fn ntfy_gets_plain_text_that_is_too_short_to_become_an_attachment() {
    let request = named("ntfy");
    assert!(request.headers.contains("content-type: text/plain"));
    let text = request.body;
    assert!(text.starts_with("job on ") && text.ends_with(OUTPUT) && text.len() < 4096, "{text}");
}

#[test]
fn the_host_chooses_the_format_unless_one_is_named() {
    let url = "http://chat.googleapis.com/v1/spaces/x/messages";
    assert_eq!(keys(&sent_to(url, "").json()), ["text"]);
    assert_eq!(sent_to(url, "webhook_format = 'json'").json()["job"], "job");

    let flow = sent_to("http://example.logic.azure.com/workflows/x", "").json();
    assert!(flow["attachments"].is_array() && flow["job"] == "job", "{flow}");
}
