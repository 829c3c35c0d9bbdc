//! Generates the Rust code with `protox`, so that building needs no `protoc`.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=dynocap");
    let files = ["dynocap/guest/v1/agent.proto", "dynocap/guest/v1/tunnel.proto"];
    let descriptors = protox::compile(files, ["."])?;
    Ok(tonic_prost_build::configure().bytes(".").compile_fds(descriptors)?)
}
