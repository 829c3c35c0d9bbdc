//! Tests of the built programs, as a user runs them. One module for each topic.

mod apply;
mod results;
mod api;
mod fork;
mod lifetime;
mod recovery;
mod usage;
