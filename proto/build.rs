//! Generates the Rust code with `protox`, so that building needs no `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=dynocap");
    let public = generate("dynocap/v1")?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("dynocap.v1.bin"), public)?;
    generate("dynocap/guest/v1")?;
    Ok(())
}

/// Generates one package, and returns its encoded descriptors.
fn generate(directory: &str) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut files = fs::read_dir(directory)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["."])?;
    let encoded = descriptors.encode_to_vec();
    tonic_prost_build::configure().bytes(".").compile_fds(descriptors)?;
    Ok(encoded)
}
