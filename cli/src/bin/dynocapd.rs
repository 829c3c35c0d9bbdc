//! The daemon.

fn main() -> std::process::ExitCode {
    dynocap::daemon::main()
}
