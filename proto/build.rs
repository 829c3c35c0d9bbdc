//! Generates the Rust code with `protox`, so that building needs no `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=dynocap");
    let mut files = fs::read_dir("dynocap/v1")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["."])?;
    let encoded = PathBuf::from(env::var("OUT_DIR")?).join("dynocap.v1.bin");
    fs::write(encoded, descriptors.encode_to_vec())?;
    Ok(tonic_prost_build::configure().bytes(".").compile_fds(descriptors)?)
}
