//! Tests of the built programs, as a user runs them. One module for each topic.

mod api;
mod apply;
mod fork;
mod import;
mod import_url;
mod lifetime;
mod recovery;
mod results;
mod network;
mod usage;
