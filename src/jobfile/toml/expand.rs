//! `${NAME}` and `${NAME:-default}`, from taskpool's own environment.

use std::env::{self, VarError};

use toml::Spanned;
use toml::de::DeValue;

/// Not `command`, where the shell does it, nor `env`, whose values may hold `${` for a job.
const KEYS: [&str; 6] = ["cron", "every", "timezone", "webhook", "ping", "mail_to"];

#[derive(Debug, thiserror::Error)]
pub enum ExpandError {
    #[error("the variable `{0}` is not set")]
    Unset(String),
    /// Compose and Kubernetes pass an empty value for one that is missing, and an empty `webhook`
    /// would switch alerts off.
    #[error("the variable `{0}` is empty")]
    Empty(String),
    #[error("the variable `{0}` is not UTF-8 text")]
    NotUtf8(String),
    #[error("invalid use of `${{`")]
    Syntax,
}

impl ExpandError {
    pub fn advice(&self) -> String {
        match self {
            Self::Unset(name) | Self::Empty(name) | Self::NotUtf8(name) => {
                format!("set it in taskpool's environment, or write `${{{name}:-default}}`")
            }
            Self::Syntax => "write `${NAME}` or `${NAME:-default}`".to_owned(),
        }
    }
}

/// The value of `key` with its variables replaced; `None` if that key takes none.
pub fn variables_in<'i>(
    key: &str,
    item: &Spanned<DeValue<'i>>,
) -> Result<Option<Spanned<DeValue<'i>>>, ExpandError> {
    if !KEYS.contains(&key) {
        return Ok(None);
    }
    let mut item = item.clone();
    expand_value(item.get_mut())?;
    Ok(Some(item))
}

fn expand_value(value: &mut DeValue) -> Result<(), ExpandError> {
    match value {
        DeValue::String(text) if text.contains("${") => *text = expand(text)?.into(),
        DeValue::Array(items) => items.iter_mut().try_for_each(|it| expand_value(it.get_mut()))?,
        DeValue::Table(table) => {
            table.iter_mut().try_for_each(|(_, it)| expand_value(it.get_mut()))?
        }
        _ => {}
    }
    Ok(())
}

fn expand(text: &str) -> Result<String, ExpandError> {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (inside, after) = piece.split_once('}').ok_or(ExpandError::Syntax)?;
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(ExpandError::Syntax);
        }
        match (env::var(name), default) {
            (Ok(value), _) if !value.is_empty() => expanded += &value,
            (Err(VarError::NotUnicode(_)), _) => return Err(ExpandError::NotUtf8(name.into())),
            (_, Some(default)) => expanded += default,
            (Ok(_), None) => return Err(ExpandError::Empty(name.into())),
            (Err(_), None) => return Err(ExpandError::Unset(name.into())),
        }
        expanded += after;
    }
    Ok(expanded)
}
