//! The man page of the job file, from its JSON Schema.

use clap_mangen::roff::{Roff, bold, italic, roman};
use serde_json::Value;

use super::init::STARTER;
use super::man_page::{examples, paragraph, see_also, title};
use crate::jobfile;

const DESCRIPTION: [&str; 3] = [
    "A job file is TOML. Each job has a command, and says when it is due with cron, every, \
     fixed_delay, at, initial_delay, after or manual. Relative paths start from the file's folder. \
     Durations have units, as in \"90s\" or \"1h 30m\".",
    "A cron expression has five fields (minute, hour, day of month, month, day of week), or six \
     with seconds first, or seven with a year last. Sunday is 0 or 7.",
    "Unknown keys are errors. taskpool check reports every mistake, or lists each job with its \
     schedule in words and its next run.",
];

pub fn page() -> Roff {
    let schema = jobfile::schema().to_value();
    let top = &schema["properties"];
    let is_shared = |key: &str| top["defaults"]["properties"].get(key).is_some();

    let mut page = title("taskpool-jobs", "5");
    page.control("SH", ["NAME"]).text([roman("taskpool-jobs - the job file of taskpool")]);
    page.control("SH", ["DESCRIPTION"]);
    DESCRIPTION.iter().for_each(|text| paragraph(&mut page, text));

    let job = &top["jobs"]["additionalProperties"];
    section(&mut page, "[jobs.NAME]", &top["jobs"]);
    keys(&mut page, job, |key| !is_shared(key));
    section(&mut page, "[jobs.NAME] or [defaults]", &top["defaults"]);
    keys(&mut page, job, is_shared);
    section(&mut page, "[pools.NAME]", &top["pools"]);
    keys(&mut page, &top["pools"]["additionalProperties"], |_| true);
    section(&mut page, "[retention]", &top["retention"]);
    keys(&mut page, &top["retention"], |_| true);
    page.control("SH", ["BEFORE ANY TABLE"]);
    keys(&mut page, &schema, |key| top[key]["type"] != "object");

    examples(&mut page, STARTER.lines());
    see_also(&mut page, &[("taskpool", 1), ("taskpool-check", 1), ("crontab", 5)]);
    page
}

fn section(page: &mut Roff, heading: &str, table: &Value) {
    page.control("SH", [heading]).text([roman(description(table))]);
}

fn keys(page: &mut Roff, table: &Value, is_wanted: impl Fn(&str) -> bool) {
    let all = table["properties"].as_object().into_iter().flatten();
    for (key, schema) in all.filter(|(key, _)| is_wanted(key)) {
        page.control("TP", []).text([bold(key), roman(" = "), italic(accepted(schema))]);
        page.text([roman(description(schema))]);
    }
}

fn description(schema: &Value) -> &str {
    schema["description"].as_str().unwrap_or_default()
}

/// The values that a schema accepts, in a few words.
fn accepted(schema: &Value) -> String {
    let list = |values: &[Value], show: fn(&Value) -> String, separator| {
        values.iter().map(show).collect::<Vec<_>>().join(separator)
    };
    if let Some(shapes) = schema["anyOf"].as_array() {
        return list(shapes, accepted, " | ");
    }
    if let Some(words) = schema["enum"].as_array() {
        return list(words, Value::to_string, " | ");
    }
    if let Some(samples) = schema["examples"].as_array() {
        return list(samples, Value::to_string, ", ") + ", ...";
    }
    match (schema["type"].as_str().unwrap_or_default(), schema.get("maximum")) {
        ("array", _) => format!("[{}, ...]", accepted(&schema["items"])),
        ("object", _) if let Some(keys) = schema["properties"].as_object() => {
            let keys = keys.iter().map(|(key, value)| format!("{key} = {}", accepted(value)));
            format!("{{ {} }}", keys.collect::<Vec<_>>().join(", "))
        }
        ("object", _) => "{ NAME = string, ... }".to_owned(),
        ("boolean", _) => "true | false".to_owned(),
        (_, Some(maximum)) => format!("{} to {maximum}", schema["minimum"]),
        (kind, None) => kind.to_owned(),
    }
}
