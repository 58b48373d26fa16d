//! One connection, made when it is needed, on which statements travel together and have a time limit.

use std::time::Duration;

use futures_util::future::try_join_all;
use serde::Serialize;
use tokio::runtime::Runtime;
use tokio::time::timeout;
use tokio_postgres::types::{Json, ToSql, Type};
use tokio_postgres::{Client, Row};

use super::config::ClusterConfig;
use super::connect::connect;
use super::error::ClusterError;
use super::url::ClusterUrl;
use crate::schedule::Time;

/// A little more than the server allows a statement, so that its error comes first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const STATEMENT_TIMEOUT: &str = "8s";

/// The planner's statistics always trail tables that change this fast, so it is kept to indexes.
const SETTINGS: &str = "
    SELECT set_config('statement_timeout', $1, true),
           set_config('idle_in_transaction_session_timeout', $2, true),
           set_config('synchronous_commit',
                      replace(current_setting('synchronous_commit'), 'off', 'local'), true),
           set_config('enable_seqscan', 'off', true),
           set_config('enable_bitmapscan', 'off', true),
           set_config('jit', 'off', true)";

/// SQL with its parameters. It is never prepared under a name, which would be session state.
pub(super) struct Statement {
    sql: &'static str,
    parameters: Vec<(Box<dyn ToSql + Sync>, Type)>,
}

impl Statement {
    pub fn new(sql: &'static str) -> Self {
        Self { sql, parameters: Vec::new() }
    }

    pub fn bind<T: Parameter>(mut self, value: T) -> Self {
        self.parameters.push((Box::new(value), T::TYPE));
        self
    }

    /// Binds one column of `rows` as an array, for `unnest`.
    pub fn column<R, T: Parameter>(self, rows: &[R], field: impl Fn(&R) -> T) -> Self {
        self.bind(rows.iter().map(field).collect::<Vec<T>>())
    }
}

/// A value whose SQL type is known without asking the server.
pub(super) trait Parameter: ToSql + Sync + 'static {
    const TYPE: Type;
    const ARRAY: Type;
}

macro_rules! parameters {
    ($($rust:ty => $sql:ident, $array:ident;)*) => {$(
        impl Parameter for $rust {
            const TYPE: Type = Type::$sql;
            const ARRAY: Type = Type::$array;
        }
    )*};
}

parameters! {
    bool => BOOL, BOOL_ARRAY;
    i64 => INT8, INT8_ARRAY;
    f64 => FLOAT8, FLOAT8_ARRAY;
    String => TEXT, TEXT_ARRAY;
    Time => TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
    Bytes => BYTEA, BYTEA_ARRAY;
}

pub(super) type Bytes = std::borrow::Cow<'static, [u8]>;

impl<T: Serialize + std::fmt::Debug + Sync + 'static> Parameter for Json<T> {
    const TYPE: Type = Type::JSON;
    const ARRAY: Type = Type::JSON_ARRAY;
}

impl<T: Parameter> Parameter for Option<T> {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;
}

impl<T: Parameter> Parameter for Vec<T> {
    const TYPE: Type = T::ARRAY;
    const ARRAY: Type = T::ARRAY;
}

pub(super) struct Connection {
    url: ClusterUrl,
    cluster: String,
    /// How long a node that freezes in mid-transaction can keep rows from the others.
    idle_limit: Duration,
    client: Option<(Client, Runtime)>,
}

impl Connection {
    pub fn new(config: &ClusterConfig) -> Self {
        let idle_limit = (config.lease / 3).clamp(Duration::from_secs(1), Duration::from_secs(5));
        Self { url: config.url.clone(), cluster: config.name.clone(), idle_limit, client: None }
    }

    /// A statement whose `$1` is the cluster's name.
    pub fn statement(&self, sql: &'static str) -> Statement {
        Statement::new(sql).bind(self.cluster.clone())
    }

    /// Opens a transaction, in the same round trip as its first statements.
    pub fn begin(&mut self, first: Vec<Statement>) -> Result<Vec<Vec<Row>>, ClusterError> {
        let settings = Statement::new(SETTINGS).bind(STATEMENT_TIMEOUT.to_owned());
        let settings = settings.bind(self.idle_limit.as_millis().to_string());
        let opening = [Statement::new("BEGIN ISOLATION LEVEL READ COMMITTED"), settings];
        Ok(self.run(opening.into_iter().chain(first).collect())?.split_off(2))
    }

    /// A whole transaction in one round trip.
    pub fn transact<const N: usize>(
        &mut self,
        statements: [Statement; N],
    ) -> Result<[Vec<Row>; N], ClusterError> {
        let all = statements.into_iter().chain([Statement::new("COMMIT")]).collect();
        let mut answers = self.begin(all)?.into_iter();
        Ok(std::array::from_fn(|_| answers.next().unwrap_or_default()))
    }

    /// Sends the statements together, and returns the rows of each.
    pub fn run(&mut self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>, ClusterError> {
        self.call(async |client| {
            let answers = statements.iter().map(|statement| async {
                let parameters = statement.parameters.iter();
                let typed: Vec<_> = parameters.map(|(value, it)| (&**value, it.clone())).collect();
                client.query_typed(statement.sql, &typed).await
            });
            try_join_all(answers).await
        })
    }

    pub fn run_script(&mut self, script: &str) -> Result<(), ClusterError> {
        self.call(async |client| client.batch_execute(script).await)
    }

    /// Ends the connection, and with it any transaction.
    pub fn close(&mut self) {
        self.client = None;
    }

    fn call<T>(
        &mut self,
        work: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, ClusterError> {
        let (client, runtime) = match self.client.take() {
            Some(connection) => connection,
            None => connect(&self.url)?,
        };
        let answer = runtime.block_on(async { timeout(ANSWER_TIMEOUT, work(&client)).await });
        let answer = answer.or(Err(ClusterError::Timeout))??;
        self.client = Some((client, runtime));
        Ok(answer)
    }
}
