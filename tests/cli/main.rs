//! Black-box tests of the `taskpool` program.

mod alerts;
mod check;
mod cluster;
mod command_line;
mod environment;
mod fixture;
mod history;
mod import;
mod keys;
mod next;
mod once;
mod output;
mod packaging;
mod privileged;
mod processes;
mod readers;
mod reload;
mod run;
mod samples;
mod shell;
mod signals;
mod simulate;
mod state;
mod terminal;
mod web;
mod workers;
