//! The agent's program, which does nothing anywhere but on Linux.

fn main() {
    #[cfg(target_os = "linux")]
    dynocap_guest_agent::run();
}
