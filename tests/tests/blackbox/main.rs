//! Tests of the built programs, as a user runs them. One module for each topic.

mod usage;
