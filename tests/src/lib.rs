//! The harness for black-box tests and benchmarks of the built programs.
//!
//! ```no_run
//! let env = dynocap_tests::TestEnv::new();
//! let project = env.project("app", &[("README.md", "hello\n")]);
//! project.dynocap(["clone", ".", "t"]).ok();
//! env.sh("t", "echo hi >> README.md");
//! assert!(env.dynocap(["diff", "t"]).ok().stdout().contains("+hi"));
//! env.dynocap(["rm", "t"]).run().assert_fails(1, "--force");
//! ```

pub mod agent;
mod cache;
pub mod checkout;
mod command;
mod environment;
pub mod faults;
pub mod fleet;
pub mod network;
mod paths;
pub mod process;
mod project;
pub mod remote;
mod sdk;
mod server;
mod terminal;
mod wait;
pub mod web;

pub use command::{Cmd, Outcome, Running};
pub use dynocap_client::{Client, ErrorCode, Failure, v1};
pub use environment::{Backend, TestEnv};
pub use paths::{binary, dev_cache, dev_tool, optional_dev_tool, shared_cache, source};
pub use project::Project;
pub use server::serve;
pub use terminal::Terminal;
pub use wait::{DEADLINE, wait_for, wait_until};
