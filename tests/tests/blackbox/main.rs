//! Tests of the built programs, as a user runs them. One module for each topic.

mod apply;
mod results;
mod usage;
