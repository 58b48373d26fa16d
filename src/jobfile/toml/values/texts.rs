//! Values that are one string: plain text, paths and the names of things.

use std::path::PathBuf;

use schemars::{Schema, SchemaGenerator, json_schema};

use crate::job::{Dir, PoolIndex};
use crate::jobfile::mail;
use crate::jobfile::toml::table::{Context, Item, Value, ValueError};
use crate::schedule::Zone;

pub(super) fn text<'a>(item: &'a Item) -> Result<&'a str, ValueError> {
    match item.get_ref().as_str() {
        Some(text) if text.contains('\0') => Err("remove the NUL character".into()),
        Some(text) => Ok(text),
        None => Err("write text in quotes".into()),
    }
}

/// Implements [`Value`] for a type that is read from a string.
macro_rules! from_text {
    ($type:ty, |$text:ident, $span:pat_param, $context:pat_param| $read:expr) => {
        impl Value for $type {
            fn read(item: &Item, $context: &mut Context) -> Result<Self, ValueError> {
                let ($text, $span) = (text(item)?, item.span());
                $read
            }

            fn schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": "string" })
            }
        }
    };
}

from_text!(String, |text, _, _| Ok(text.to_owned()));

from_text!(Zone, |name, span, context| context
    .collector
    .zone(name, &span)
    .ok_or(ValueError::Reported));

from_text!(PoolIndex, |name, span, context| {
    if name.is_empty() {
        return Ok(PoolIndex::MAIN);
    }
    let pool = context.collector.pool(name, &span);
    context.collector.symbols.pool_uses.push((name.to_owned(), span));
    Ok(pool)
});

/// The name of a variable in the environment.
pub struct VariableName(pub String);

from_text!(VariableName, |name, _, _| {
    match name.is_empty() || name.contains(['=', '$', '*', ',', ' ']) {
        true => Err("write an array of names, such as [\"API_URL\"]".into()),
        false => Ok(VariableName(name.to_owned())),
    }
});

/// One mail address.
pub struct Address(pub String);

from_text!(Address, |text, _, _| match &mail::addresses(text)?[..] {
    [address] => Ok(Address(address.clone())),
    _ => Err("write one address".into()),
});

/// The name of a user who exists on this machine.
pub struct UserName(pub String);

from_text!(UserName, |name, span, context| {
    context.collector.require_user(name, span);
    Ok(UserName(name.to_owned()))
});

/// An absolute path.
pub struct FilePath(pub PathBuf);

from_text!(FilePath, |path, _, context| absolute(path, context).map(FilePath));

from_text!(Dir, |path, _, context| match path {
    "~" => Ok(Dir::Home),
    _ => Ok(Dir::Path(absolute(path, context)?.into())),
});

fn absolute(path: &str, context: &Context) -> Result<PathBuf, ValueError> {
    match path.strip_prefix("~/") {
        _ if path.is_empty() => Err("write a path".into()),
        Some(rest) => Ok(std::env::home_dir()
            .ok_or("there is no home folder: write the path in full")?
            .join(rest)),
        None => Ok(context.folder.join(path).components().collect()),
    }
}

/// An empty string switches off what `[defaults]` sets.
impl<T: Value> Value for Option<T> {
    fn read(item: &Item, context: &mut Context) -> Result<Self, ValueError> {
        if item.get_ref().as_str() == Some("") {
            Ok(None)
        } else {
            T::read(item, context).map(Some)
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        T::schema(generator)
    }
}
