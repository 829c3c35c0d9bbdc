//! Imports a project, and builds, verifies and applies its patches.

pub mod apply;
pub mod export;
pub mod import;
mod project;
pub mod secret_files;
pub mod unpack;

pub use project::Project;
