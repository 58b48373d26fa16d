//! How values that SQLite has no type for are kept in a column.

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::de::value::{Error as TextError, StrDeserializer};

use crate::job::RunId;
use crate::schedule::Time;

/// A time, as microseconds since the epoch.
pub(super) struct Micros(pub Time);

impl ToSql for Micros {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        self.0.timestamp_micros().into_sql(column)
    }
}

impl FromSql for Micros {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let micros = value.as_i64()?;
        Time::from_timestamp_micros(micros).map(Self).ok_or(FromSqlError::OutOfRange(micros))
    }
}

/// A `u64`, as the `i64` with the same bits.
pub(super) struct Bits(pub u64);

impl ToSql for Bits {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        self.0.cast_signed().into_sql(column)
    }
}

impl FromSql for Bits {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(|bits| Self(bits.cast_unsigned()))
    }
}

impl ToSql for RunId {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        self.0.cast_signed().into_sql(column)
    }
}

impl FromSql for RunId {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Bits::column_result(value).map(|bits| Self(bits.0))
    }
}

/// A variant of an enum, spelled as in JSON.
pub(super) struct Text<T>(pub T);

impl<T: std::fmt::Display> ToSql for Text<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        self.0.to_string().into_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Text<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let text = StrDeserializer::<TextError>::new(value.as_str()?);
        T::deserialize(text).map(Self).map_err(FromSqlError::other)
    }
}

/// A value, as JSON.
pub(super) struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        serde_json::to_string(&self.0)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?
            .into_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}
