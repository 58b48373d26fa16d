//! Values that are arrays or tables. Where it is natural, one string can stand for an array.

use std::collections::BTreeSet;

use schemars::{Schema, SchemaGenerator, json_schema};
use toml::de::DeValue;

use super::quantities::integer;
use super::texts::text;
use crate::job::{Command, Outcome, RetryOn};
use crate::jobfile::diagnostics::ByteRange;
use crate::jobfile::toml::table::{Context, Item, Value, ValueError};

/// The elements of an array, or a lone value as the only one.
fn elements<'a, 'i>(item: &'a Item<'i>) -> &'a [Item<'i>] {
    item.get_ref().as_array().map_or(std::slice::from_ref(item), |array| array)
}

fn texts<'a>(item: &'a Item) -> Result<Vec<&'a str>, ValueError> {
    elements(item).iter().map(text).collect()
}

fn one_or_many(one: &Schema) -> Schema {
    json_schema!({ "anyOf": [one, { "type": "array", "items": one }] })
}

impl<T: Value> Value for Vec<T> {
    fn read(item: &Item, context: &mut Context) -> Result<Self, ValueError> {
        elements(item).iter().map(|element| T::read(element, context)).collect()
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        one_or_many(&T::schema(generator))
    }
}

pub enum CommandLine {
    Script(String),
    Argv(String),
}

impl CommandLine {
    pub fn as_command(&self) -> Command<'_> {
        match self {
            Self::Script(text) => Command::Script(text),
            Self::Argv(words) => Command::Argv(words),
        }
    }
}

impl Value for CommandLine {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        let joined = texts(item)?.join(Command::SEPARATOR);
        let line =
            if item.get_ref().is_array() { Self::Argv(joined) } else { Self::Script(joined) };
        line.as_command().check()?;
        Ok(line)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        one_or_many(&String::schema(generator))
    }
}

/// `None` is the default shell.
pub struct Shell(pub Option<Vec<String>>);

impl Value for Shell {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        let mut words = texts(item)?;
        match words[..] {
            [program] if !program.is_empty() && !program.contains(' ') => {
                words.extend(item.get_ref().is_str().then_some("-c"))
            }
            [program, _, ..] if !program.is_empty() => {}
            _ => {
                return Err(
                    "write a program, or an array such as [\"bash\", \"-eu\", \"-c\"]".into()
                );
            }
        }
        Ok(Self(
            (words != ["/bin/sh", "-c"]).then(|| words.into_iter().map(str::to_owned).collect()),
        ))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        CommandLine::schema(generator)
    }
}

/// Names of jobs, each with its place.
pub struct JobNames(pub Vec<(String, ByteRange)>);

impl Value for JobNames {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        let located = texts(item)?.into_iter().zip(elements(item));
        let names: Vec<_> =
            located.map(|(name, element)| (name.to_owned(), element.span())).collect();
        if names.is_empty() { Err("name at least one job".into()) } else { Ok(Self(names)) }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        CommandLine::schema(generator)
    }
}

/// Names and tags of nodes, sorted. An empty array undoes those of `[defaults]`.
pub struct NodeNames(pub Vec<String>);

impl Value for NodeNames {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        let names: BTreeSet<_> =
            texts(item)?.into_iter().map(|name| name.trim().to_owned()).collect();
        if names.iter().any(|name| name.is_empty() || name.contains(',')) {
            return Err("write each name by itself, such as [\"db1\", \"gpu\"]".into());
        }
        Ok(Self(names.into_iter().collect()))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        CommandLine::schema(generator)
    }
}

pub struct Addresses(pub Vec<String>);

impl Value for Addresses {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        Ok(Self(crate::jobfile::mail::addresses(&texts(item)?.join(","))?))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        CommandLine::schema(generator)
    }
}

pub struct ExitCodes(pub Vec<u8>);

impl Value for ExitCodes {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        let codes = elements(item).iter().map(|code| Ok(integer(code, 0..=255)? as u8));
        let mut codes = codes.collect::<Result<Vec<u8>, ValueError>>()?;
        codes.sort_unstable();
        codes.dedup();
        if codes.is_empty() { Err("list at least one exit code".into()) } else { Ok(Self(codes)) }
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        one_or_many(&json_schema!({ "type": "integer", "minimum": 0, "maximum": 255 }))
    }
}

impl Value for RetryOn {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        let (mut outcomes, mut exit_codes) = (Vec::new(), Vec::new());
        for element in elements(item) {
            let Some(word) = element.get_ref().as_str() else {
                exit_codes.push(integer(element, 0..=255)? as u8);
                continue;
            };
            let outcome = RETRIED_OUTCOMES.into_iter().find(|it| <&str>::from(it) == word);
            outcomes.push(outcome.ok_or(
                "write \"failed\", \"timeout\", \"interrupted\", \"lost\", or an exit code without quotes",
            )?);
        }
        if outcomes.is_empty() && exit_codes.is_empty() {
            return Err("list at least one outcome or exit code, or write `retries = 0`".into());
        }
        Ok(Self { outcomes: outcomes.into(), exit_codes })
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        let code = json_schema!({ "type": "integer", "minimum": 0, "maximum": 255 });
        one_or_many(&json_schema!({ "anyOf": [{ "enum": RETRIED_OUTCOMES }, code] }))
    }
}

const RETRIED_OUTCOMES: [Outcome; 4] =
    [Outcome::Failed, Outcome::Timeout, Outcome::Interrupted, Outcome::Lost];

/// A table whose keys are the names of environment variables.
pub struct EnvTable<T>(pub Vec<(String, T)>);

impl<T: Value> Value for EnvTable<T> {
    fn read(item: &Item, context: &mut Context) -> Result<Self, ValueError> {
        let table =
            item.get_ref().as_table().ok_or("write a table, such as { NAME = \"value\" }")?;
        let mut variables = Vec::with_capacity(table.len());
        for (key, item) in table {
            let name = key.get_ref();
            if name.is_empty() || name.contains(['=', '\0']) {
                context.error(
                    key.span(),
                    "invalid variable name",
                    "a name cannot be empty or hold `=`",
                );
            }
            // `PORT = 8080` and `VERSION = 1.10` mean what they look like.
            let as_written = Item::new(
                item.span(),
                DeValue::String(context.text.get(item.span()).unwrap_or_default().into()),
            );
            let is_bare = matches!(
                item.get_ref(),
                DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_)
            );
            match T::read(if is_bare { &as_written } else { item }, context) {
                Ok(value) => variables.push((name.to_string(), value)),
                Err(ValueError::Advice(advice)) => {
                    context.error(item.span(), "invalid value for a variable", advice)
                }
                Err(ValueError::Reported) => {}
            }
        }
        Ok(Self(variables))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "additionalProperties": { "type": ["string", "number", "boolean"] } })
    }
}

/// Parameters with their defaults.
pub struct Params(pub Vec<(String, String)>);

impl Value for Params {
    fn read(item: &Item, context: &mut Context) -> Result<Self, ValueError> {
        let EnvTable(params) = EnvTable::read(item, context)?;
        match params.iter().any(|(name, _)| name.starts_with("TASKPOOL_")) {
            true => Err("names that begin with TASKPOOL_ are taken".into()),
            false => Ok(Self(params)),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        EnvTable::<String>::schema(generator)
    }
}
