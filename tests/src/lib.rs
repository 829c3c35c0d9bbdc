//! Black-box tests and benchmarks of the built programs.
