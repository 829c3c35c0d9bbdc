//! Git's file formats, its matching rules, and a way to run the `git` program.

pub mod command;
pub mod config;
mod glob;
pub mod index;
pub mod object;
pub mod rules;
pub mod url;
