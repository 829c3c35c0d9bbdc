//! Exports and applies changes without a machine, with the real `git` as the judge.

mod apply;
mod fixture;
mod git_apply;
mod lying_guest;
mod random_tree;
mod result;
mod walk;
