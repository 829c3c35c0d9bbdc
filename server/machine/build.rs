//! Builds the guest agent, static and optimised, for the library to embed.
//!
//! `DYNOCAP_AGENT_BINARY` names a prebuilt agent instead.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use sha2::{Digest, Sha256};

/// Cargo's settings that say where packages come from and how many jobs run, not how to compile.
const KEPT: [&str; 6] = [
    "CARGO_HOME",
    "CARGO_HTTP_",
    "CARGO_MAKEFLAGS",
    "CARGO_NET_",
    "CARGO_REGISTR",
    "CARGO_SOURCE_",
];
const DROPPED: [&str; 5] =
    ["CARGO_", "CLIPPY_", "RUSTC_BOOTSTRAP", "RUSTC_WORKSPACE_WRAPPER", "RUSTFLAGS"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=DYNOCAP_AGENT_BINARY");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let path = match env::var_os("DYNOCAP_AGENT_BINARY").filter(|path| !path.is_empty()) {
        Some(path) => {
            println!("cargo::rerun-if-changed={}", path.display());
            PathBuf::from(path)
        }
        None => build(&out)?,
    };
    let agent = fs::read(&path)
        .map_err(|error| format!("cannot read the agent {}: {error}", path.display()))?;
    println!("cargo::rustc-env=AGENT_SHA256={}", hex::encode(Sha256::digest(&agent)));
    Ok(fs::write(out.join("agent"), agent)?)
}

fn build(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..");
    for input in ["guest-agent", "proto", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let mut flags = vec!["-Ctarget-feature=+crt-static", "-Crelocation-model=static"];
    let target = if cfg!(target_os = "linux") {
        format!("{arch}-unknown-linux-gnu")
    } else {
        // Rust ships both this C library and this linker, so a Mac needs no cross toolchain.
        flags.push("-Clinker=rust-lld");
        format!("{arch}-unknown-linux-musl")
    };
    // Beside the profiles' directories, so that build, test and clippy share one build of it.
    let profiles = out.ancestors().find(|path| path.ends_with("build"));
    let directory = profiles.and_then(|path| path.ancestors().nth(2)).unwrap_or(out);
    let directory = directory.join("guest-agent");

    let mut cargo = Command::new(env::var("CARGO")?);
    for (name, _) in env::vars_os() {
        let among = |set: &[&str]| set.iter().any(|own| name.to_string_lossy().starts_with(own));
        if among(&DROPPED) && !among(&KEPT) {
            cargo.env_remove(name);
        }
    }
    let status = cargo
        .current_dir(workspace)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_TARGET_DIR", &directory)
        .env("CARGO_BUILD_BUILD_DIR", &directory)
        .args(["build", "--locked", "--package", "dynocap-guest-agent", "--profile", "agent"])
        .args(["--target", &target])
        .status()?;
    if !status.success() {
        let advice = format!("if its target is missing, run `rustup target add {target}`");
        return Err(format!("the guest agent did not build; {advice}").into());
    }
    Ok(directory.join(target).join("agent/dynocap-guest-agent"))
}
