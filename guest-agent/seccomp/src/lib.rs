//! System call filters and their listeners. See `seccomp(2)` and `seccomp_unotify(2)`.
#![cfg(target_os = "linux")]

mod filter;
mod listener;

pub use filter::{
    ALLOW, Filter, NATIVE_ARCHITECTURE, NOTIFY, fail_with, jump, load_argument, load_argument_high,
};
pub use listener::Listener;
