//! Tests of the built programs, as a user runs them. One module for each topic.

mod api;
mod apply;
mod bad_input;
mod commands;
mod copy;
mod daemon;
mod doctor;
mod exec;
mod contract;
mod dynobox;
mod fork;
mod images;
mod import;
mod import_url;
mod lifetime;
mod main_job;
mod network;
mod machine;
mod namespace;
mod recovery;
mod results;
mod runtimes;
mod snapshots;
mod terminal;
mod usage;
