//! The `dynobox` command.

fn main() -> std::process::ExitCode {
    dynocap::dynobox::main()
}
