//! A message for `sendmail`.

use std::ffi::OsString;

use mail_builder::MessageBuilder;
use mail_builder::headers::raw::Raw;

use super::wording::{Wording, last_bytes, output_text, summary_line};
use crate::event::Notification;
use crate::job::{Alerts, Launch};
use crate::sys::program;

/// The room for output in a summary, which its runs share.
const SUMMARY_OUTPUT: usize = 1 << 20;

/// The command that reads a message from its input.
pub fn sendmail(alerts: &Alerts) -> Result<Vec<OsString>, String> {
    let program = program::sendmail().ok_or("`sendmail` is not found")?;
    // Without `-i`, a line that is just a dot would end the message. `-t` is no way to name
    // recipients: dma reads only the first line of a folded `To:`.
    let sender = alerts.mail_from.iter().flat_map(|address| ["-f", address]);
    let recipients = alerts.mail_to.iter().map(String::as_str);
    let arguments = ["-i"].into_iter().chain(sender).chain(["--"]).chain(recipients);
    Ok([program.into()].into_iter().chain(arguments.map(OsString::from)).collect())
}

/// What `sendmail` takes from a job's settings. A folder, a file or a limit may be the very thing
/// that made the job fail, and must not also stop the mail about it.
pub fn launch(of_job: &Launch) -> Launch {
    Launch { user: of_job.user.clone(), env: of_job.env.clone(), ..Launch::default() }
}

/// Several notifications make a summary.
pub fn message(alerts: &Alerts, batch: &[Notification]) -> Vec<u8> {
    let wording = Wording::of(batch);
    let (headline, details) = (wording.headline(), wording.details.join("\n"));
    let mut body = format!("{headline}.\n{details}\n\n{}\n", wording.quote.trim_end());
    for notification in batch.iter().filter(|_| batch.len() > 1) {
        let output = output_text(notification);
        let output = last_bytes(output.trim_end(), SUMMARY_OUTPUT / batch.len());
        if !output.is_empty() {
            body += &format!("\n{}:\n{output}\n", summary_line(notification));
        }
    }
    let mut message = Vec::new();
    (alerts.mail_from.iter().fold(MessageBuilder::new(), |builder, it| builder.from(it.as_str())))
        .to(Vec::from_iter(alerts.mail_to.iter().map(String::as_str)))
        .subject(format!("[taskpool] {headline}"))
        .date(batch.last().map_or(0, |it| it.time.timestamp()))
        // The same at each try, so that a mail program can tell a repeat.
        .message_id(format!("{}@taskpool.invalid", wording.id))
        .header("Auto-Submitted", Raw::new("auto-generated"))
        .text_body(body.replace('\0', "\u{fffd}"))
        .serialize(&mut message);
    // `sendmail` takes the system's line ends, not those of SMTP.
    String::from_utf8_lossy(&message).replace("\r\n", "\n").into_bytes()
}
