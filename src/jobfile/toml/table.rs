//! Reading a table key by key, so that one mistake does not hide the next.

use std::fmt;
use std::path::Path;

use schemars::{Schema, SchemaGenerator};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::expand;
use crate::jobfile::collector::Collector;
use crate::jobfile::diagnostics::ByteRange;
use crate::schedule::nearest;

pub type Key<'i> = Spanned<DeString<'i>>;
pub type Item<'i> = Spanned<DeValue<'i>>;

/// What reading a value needs to know, and where its errors go.
pub struct Context<'a, 'c> {
    pub text: &'a str,
    pub folder: &'a Path,
    pub collector: &'a mut Collector<'c>,
    /// Where the syntax is broken. What was recovered there would only give misleading errors.
    pub damaged: Vec<ByteRange>,
}

impl Context<'_, '_> {
    pub fn is_damaged(&self, span: &ByteRange) -> bool {
        self.damaged.iter().any(|line| line.contains(&span.start))
    }

    pub fn error(&mut self, span: ByteRange, cause: impl fmt::Display, advice: impl fmt::Display) {
        if !self.is_damaged(&span) {
            self.collector.errors.add(span, cause, advice);
        }
    }

    /// Reports that something is absent, unless broken syntax may have swallowed it.
    pub fn missing(&mut self, span: ByteRange, cause: impl fmt::Display, advice: &str) {
        if self.damaged.is_empty() {
            self.error(span, cause, advice);
        }
    }

    /// The table under `key`.
    pub fn table<'t, 'i>(
        &mut self,
        key: &Key,
        item: &'t Item<'i>,
        shape: &str,
    ) -> Option<&'t DeTable<'i>> {
        let table = item.get_ref().as_table();
        if table.is_none() {
            self.error(key.span(), format_args!("`{}` must be a table", key.get_ref()), shape);
        }
        table
    }

    pub fn unknown_key(&mut self, key: &Key, known: &[&str], otherwise: impl fmt::Display) {
        let name = key.get_ref();
        let advice = fmt::from_fn(|f| match suggestion(name, known) {
            Some(meant) => write!(f, "did you mean `{meant}`?"),
            None => otherwise.fmt(f),
        });
        self.error(key.span(), format_args!("unknown key `{name:.64}`"), advice);
    }
}

/// The key that other schedulers' name for it, or a typing slip, stands for.
fn suggestion<'k>(name: &str, known: &[&'k str]) -> Option<&'k str> {
    let synonym = match name.to_lowercase().as_str() {
        "schedule" | "crontab" => "cron",
        "interval" | "period" | "fixed_rate" => "every",
        "cmd" | "run" | "script" | "exec" | "args" => "command",
        "cwd" | "workdir" | "working_dir" | "working_directory" | "directory" => "dir",
        "environment" => "env",
        "tz" | "zone" => "timezone",
        "depends_on" | "needs" => "after",
        "delay" => "initial_delay",
        "retry" | "max_retries" => "retries",
        "email" | "mail" => "mail_to",
        "task" | "tasks" => "jobs",
        "import" | "imports" => "include",
        _ => return nearest(name, known.iter().copied()),
    };
    known.iter().copied().find(|&key| key == synonym)
}

/// Why a value is refused.
pub enum ValueError {
    /// What to write instead.
    Advice(String),
    /// The error is already among the diagnostics.
    Reported,
}

impl<T: fmt::Display> From<T> for ValueError {
    fn from(advice: T) -> Self {
        Self::Advice(advice.to_string())
    }
}

/// Something that a key can be set to.
pub trait Value: Sized {
    fn read(item: &Item, context: &mut Context) -> Result<Self, ValueError>;

    fn schema(generator: &mut SchemaGenerator) -> Schema;
}

/// One key of a table: absent, present with a refused value, or present with a good one.
pub struct KeyValue<T> {
    /// Where the key and its value are.
    spans: Option<(ByteRange, ByteRange)>,
    value: Option<T>,
}

impl<T> Default for KeyValue<T> {
    fn default() -> Self {
        Self { spans: None, value: None }
    }
}

impl<T: Value> KeyValue<T> {
    pub fn fill(&mut self, key: &Key, item: &Item, context: &mut Context) {
        self.spans = Some((key.span(), item.span()));
        let value = match expand::variables_in(key.get_ref(), item) {
            Ok(expanded) => T::read(expanded.as_ref().unwrap_or(item), context),
            Err(error) => return context.error(item.span(), &error, error.advice()),
        };
        match value {
            Ok(value) => self.value = Some(value),
            Err(ValueError::Advice(advice)) => {
                let cause = format_args!("invalid value for `{}`", key.get_ref());
                context.error(item.span(), cause, advice);
            }
            Err(ValueError::Reported) => {}
        }
    }

    pub fn get(&self) -> Option<&T> {
        self.value.as_ref()
    }

    /// Where the key is, if it is present.
    pub fn key(&self) -> Option<ByteRange> {
        self.spans.as_ref().map(|(key, _)| key.clone())
    }

    /// The good value and where it is.
    pub fn located(&self) -> Option<(&T, ByteRange)> {
        Some((self.value.as_ref()?, self.spans.as_ref()?.1.clone()))
    }
}

/// Declares a set of keys once, for reading them, for suggesting them and for the JSON Schema.
macro_rules! keys {
    ($(#[$meta:meta])* $name:ident { $($(#[doc = $doc:literal])+ $key:ident: $value:ty,)+ }) => {
        $(#[$meta])*
        #[derive(Default)]
        pub struct $name {
            $($(#[doc = $doc])+ pub $key: KeyValue<$value>,)+
        }

        impl $name {
            pub const NAMES: &[&str] = &[$(stringify!($key)),+];

            /// Reads the entry, if its key is one of these.
            pub fn take(&mut self, key: &Key, item: &Item, context: &mut Context) -> bool {
                match key.get_ref().as_ref() {
                    $(stringify!($key) => self.$key.fill(key, item, context),)+
                    _ => return false,
                }
                true
            }

            /// The schema of each key.
            pub fn properties(generator: &mut schemars::SchemaGenerator) -> Vec<(&'static str, schemars::Schema)> {
                vec![$({
                    let mut schema = <$value as Value>::schema(generator);
                    schema.insert("description".to_owned(), concat!($($doc),+).trim().into());
                    (stringify!($key), schema)
                }),+]
            }
        }
    };
}
pub(super) use keys;
