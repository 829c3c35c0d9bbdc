//! Runs one virtual machine on Apple's Virtualization.framework.
//!
//! Each machine is a process: the daemon's own executable, started under another name by
//! [`command`] and diverted by [`run_if_asked`]. There is thus no second program to install or
//! sign, and an Objective-C exception ends one sandbox instead of the daemon.
//!
//! The process gets its [`Settings`] as an argument. Its stdin is a socket, which it joins to the
//! agent's vsock port once the agent listens; its stdout is the guest's console; and its stderr
//! says why it ended. Only `framework` needs a Mac, so the rest is tested everywhere.

#[cfg(target_os = "macos")]
mod framework;
mod process;
mod settings;
pub mod signing;
#[cfg(any(target_os = "macos", test))]
mod supervisor;

pub use process::{command, run_if_asked, unsupported_reason};
pub use settings::{Disk, Network, Settings, SettingsError};
