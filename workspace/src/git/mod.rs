//! Git's file formats, its ignore and attribute rules, and a way to run the `git` program.

pub mod command;
pub mod config;
mod error;
mod glob;
pub mod index;
pub mod object;
pub mod rules;
mod steps;
pub mod url;

pub use error::GitError;
pub use steps::StepBudget;

/// The files that hold the state of an unfinished merge, cherry-pick or revert.
pub const OPERATION_FILES: [&str; 5] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "MERGE_MODE", "MERGE_MSG"];
