//! The job file's JSON Schema, from the declarations that read its keys.

use schemars::generate::SchemaSettings;
use schemars::{Schema, json_schema};
use serde_json::Map;

use super::keys::{OwnKeys, PoolKeys, RetentionKeys, SharedKeys, TopKeys};

/// The schema, in draft 7, which every TOML editor reads.
pub fn schema() -> Schema {
    let generator = &mut SchemaSettings::draft07().into_generator();
    let shared = SharedKeys::properties(generator);
    let job = table([OwnKeys::properties(generator), shared.clone()].concat(), &["command"]);
    let pool = table(PoolKeys::properties(generator), &["workers"]);
    let by_name = |each: Schema| json_schema!({ "type": "object", "additionalProperties": each });
    let sections = [
        ("jobs", "The jobs, each under its name.", by_name(job)),
        ("defaults", "Settings for every job that does not have its own.", table(shared, &[])),
        ("pools", "Separate pools of workers, each under its name.", by_name(pool)),
        (
            "retention",
            "How much history is kept.",
            table(RetentionKeys::properties(generator), &[]),
        ),
    ];
    let mut top = TopKeys::properties(generator);
    for (name, description, mut section) in sections {
        section.insert("description".to_owned(), description.into());
        top.push((name, section));
    }
    let mut file = table(top, &[]);
    file.insert("$schema".to_owned(), generator.settings().meta_schema.as_deref().into());
    file.insert("title".to_owned(), "taskpool job file".into());
    file
}

fn table(keys: Vec<(&str, Schema)>, required: &[&str]) -> Schema {
    let properties: Map<_, _> =
        keys.into_iter().map(|(key, schema)| (key.to_owned(), schema.to_value())).collect();
    json_schema!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}
