//! A URL, written in the job file or kept in a file of its own.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use schemars::{Schema, SchemaGenerator, json_schema};

use super::texts::{FilePath, text};
use crate::jobfile::toml::table::{Context, Item, Value, ValueError};

/// More than any server takes in a request line.
const MAX_FILE_BYTES: u64 = 64 << 10;

pub struct Url(pub String);

impl Value for Url {
    fn read(item: &Item, context: &mut Context) -> Result<Self, ValueError> {
        let Some(table) = item.get_ref().as_table() else {
            let url = text(item)?;
            let names_variable = |rest: &str| rest.starts_with(|c: char| c.is_ascii_uppercase());
            if url.split('$').skip(1).any(names_variable) {
                let advice = "for a variable, write `${NAME}`";
                context.collector.notes.add(item.span(), "`$` is sent as it is written", advice);
            }
            let advice = "write a URL that begins with https:// or http://, with no spaces";
            return Ok(parse(url).ok_or(advice)?);
        };
        let file = table.get("file").filter(|_| table.len() == 1);
        let FilePath(path) =
            FilePath::read(file.ok_or("write a URL, or { file = \"PATH\" }")?, context)?;
        context.collector.dependencies.files.push(path.clone());
        let content = read(&path).map_err(|it| format!("cannot read {}: {it}", path.display()))?;
        let advice = "the file must hold one URL that begins with https:// or http://";
        Ok(parse(content.trim_start_matches('\u{feff}')).ok_or(advice)?)
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        let file = json_schema!({
            "type": "object",
            "properties": { "file": { "type": "string" } },
            "required": ["file"],
            "additionalProperties": false,
        });
        json_schema!({ "anyOf": [{ "type": "string" }, file] })
    }
}

fn parse(text: &str) -> Option<Url> {
    let uri = text.trim().parse::<ureq::http::Uri>().ok()?;
    let is_http = matches!(uri.scheme_str(), Some("http" | "https")) && uri.host() != Some("");
    is_http.then(|| Url(text.trim().to_owned()))
}

fn read(path: &Path) -> io::Result<String> {
    // A named pipe would otherwise hold up the load.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    io::read_to_string(file.take(MAX_FILE_BYTES))
}
