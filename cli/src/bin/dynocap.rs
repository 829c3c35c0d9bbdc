//! The `dynocap` command.

fn main() -> std::process::ExitCode {
    dynocap::app::main()
}
