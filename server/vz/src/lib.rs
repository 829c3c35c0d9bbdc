//! Runs one virtual machine on Apple's Virtualization.framework.
//!
//! Each machine is a process: the daemon's own executable, run as [`PROCESS_NAME`] with an
//! [`Order`] and diverted by [`run_if_asked`]. There is thus no second program to install or sign,
//! and an Objective-C exception ends one sandbox instead of the daemon.
//!
//! The process joins a socket from the daemon to the agent's vsock port, once the agent listens. It
//! stops the machine when its stdin ends, as it does when the daemon dies. Its stderr carries the
//! guest's console, and then the reason why the machine ended.
//!
//! Only `framework` needs a Mac. On Linux `stand_in` takes its place, so that the rest gets run.

#[cfg(target_os = "macos")]
mod framework;
mod process;
mod settings;
pub mod signing;
#[cfg(target_os = "linux")]
mod stand_in;
mod supervisor;

#[cfg(target_os = "macos")]
pub use framework::unsupported_reason;
pub use process::{Order, PROCESS_NAME, run_if_asked};
pub use settings::{Disk, Network, Settings, SettingsError};
