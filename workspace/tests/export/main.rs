//! Exports and applies changes without a machine, and checks the results with the real `git`.

mod apply;
mod fixture;
mod git_apply;
mod lying_guest;
mod random_tree;
mod result;
mod walk;
