//! One entry of `include`.

use std::path::Path;

use schemars::{Schema, SchemaGenerator, json_schema};

use super::texts::text;
use crate::jobfile::diagnostics::ByteRange;
use crate::jobfile::discovery::{NamePattern, has_wildcard};
use crate::jobfile::source::FileFormat;
use crate::jobfile::toml::table::{Context, Item, Value, ValueError};

const SHAPE: &str =
    "write a path such as \"jobs.d/*.toml\", or { path = \"…\", format = \"crontab\" }";

#[derive(Clone)]
pub struct Include {
    pub pattern: String,
    pub format: Option<FileFormat>,
    pub span: ByteRange,
}

impl Value for Include {
    fn read(item: &Item, context: &mut Context) -> Result<Self, ValueError> {
        let (path, format) = match item.get_ref().as_table() {
            None => (item, None),
            Some(table) => match (table.get("path"), table.get("format"), table.len()) {
                (Some(path), format @ Some(_), 2) | (Some(path), format @ None, 1) => {
                    (path, format)
                }
                _ => return Err(SHAPE.into()),
            },
        };
        let pattern = text(path).ok().filter(|it| !it.is_empty()).ok_or(SHAPE)?;
        if pattern.split('/').any(|part| has_wildcard(part) && NamePattern::new(part).is_none()) {
            return Err("the wildcards are `*`, `?` and `[a-z]`, each within one name".into());
        }
        let pattern = match pattern.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((rest, home)) => Path::join(&home, rest).display().to_string(),
            None => pattern.to_owned(),
        };
        let format = format.map(|format| FileFormat::read(format, context)).transpose()?;
        Ok(Self { pattern, format, span: item.span() })
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        let table = json_schema!({
            "type": "object",
            "properties": { "path": { "type": "string" }, "format": FileFormat::schema(generator) },
            "required": ["path"],
            "additionalProperties": false,
        });
        json_schema!({ "anyOf": [{ "type": "string" }, table] })
    }
}
