//! Stores and shows uploaded runs.
