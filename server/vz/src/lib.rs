//! Runs one virtual machine on Apple's Virtualization.framework.
//!
//! Each machine has its own process. That process is the daemon's executable, started under the
//! name [`PROCESS_NAME`] with [`ProcessArguments`], and [`run_if_asked`] takes over its `main`.
//! This way there is no second program to install or sign, and an Objective-C exception ends one
//! sandbox instead of the daemon.
//!
//! Once the guest agent listens, the process relays between a socket from the daemon and the
//! agent's vsock port. The process stops the machine when its stdin closes, which happens when the
//! daemon dies. Its stderr carries the guest's console, followed by the reason why the machine
//! ended.
//!
//! Only `framework` needs a Mac. On Linux, `qemu` replaces it so that the other modules can be
//! tested.

#[cfg(target_os = "macos")]
mod framework;
mod process;
#[cfg(target_os = "linux")]
mod qemu;
mod settings;
pub mod signing;
mod supervisor;

#[cfg(target_os = "macos")]
pub use framework::unsupported_reason;
pub use process::{PROCESS_NAME, ProcessArguments, run_if_asked};
pub use settings::{Disk, Network, Settings, SettingsError};
