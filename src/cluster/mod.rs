//! Several hosts that share one job file, through PostgreSQL.

mod postgres;

pub use postgres::*;
