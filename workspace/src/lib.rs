//! Imports a project, and builds, verifies and applies its patches.

mod project;

pub use project::Project;
