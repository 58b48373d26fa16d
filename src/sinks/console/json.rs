//! Events and output as one JSON object a line.

use serde::Serialize;

use crate::event::Event;
use crate::job::{Attempt, Stream};
use crate::schedule::Time;

pub fn event(out: &mut Vec<u8>, event: &Event) {
    write(out, event);
    out.push(b'\n');
}

pub fn output(out: &mut Vec<u8>, attempt: &Attempt, time: Time, stream: Stream, lines: &[u8]) {
    #[derive(Serialize)]
    struct OutputFields<'a> {
        time: Time,
        event: &'static str,
        #[serde(flatten)]
        attempt: &'a Attempt,
        stream: Stream,
    }

    // All but the line itself is the same for the whole chunk, so it is serialised once.
    let mut opening = Vec::with_capacity(192);
    write(&mut opening, &OutputFields { time, event: "output", attempt, stream });
    opening.pop();
    opening.extend_from_slice(b",\"line\":");
    for line in String::from_utf8_lossy(lines).split_terminator('\n') {
        out.extend_from_slice(&opening);
        write(out, line);
        out.extend_from_slice(b"}\n");
    }
}

fn write(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    // Memory takes every write, and these types have no map whose keys JSON could refuse.
    let _ = serde_json::to_writer(out, value);
}
