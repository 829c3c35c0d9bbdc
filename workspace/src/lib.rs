//! Imports a project, and builds, verifies and applies its patches.
