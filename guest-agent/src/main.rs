//! The agent's executable. On systems other than Linux, it does nothing.

fn main() {
    #[cfg(target_os = "linux")]
    dynocap_guest_agent::run();
}
