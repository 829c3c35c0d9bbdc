//! Loads, runs, judges and reports dynos.
