//! Builds the guest agent as a static, optimised program, which the library embeds.
//!
//! Set `DYNOCAP_AGENT_BINARY` to use a prebuilt agent instead.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use sha2::{Digest, Sha256};

/// Prefixes of the Cargo variables that the nested build keeps. These variables control where
/// packages come from and how many jobs run, but not how code is compiled.
const KEPT_VARIABLES: [&str; 6] = [
    "CARGO_HOME",
    "CARGO_HTTP_",
    "CARGO_MAKEFLAGS",
    "CARGO_NET_",
    "CARGO_REGISTR",
    "CARGO_SOURCE_",
];
const DROPPED_VARIABLES: [&str; 5] =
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
    for input in ["guest-agent", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let mut flags = vec!["-Ctarget-feature=+crt-static", "-Crelocation-model=static"];
    let target = if cfg!(target_os = "linux") {
        format!("{arch}-unknown-linux-gnu")
    } else {
        // Rust ships both musl and this linker, so a Mac needs no cross toolchain.
        flags.push("-Clinker=rust-lld");
        format!("{arch}-unknown-linux-musl")
    };
    // The agent is built next to the profile directories, so that `cargo build`, `cargo test` and
    // `cargo clippy` share one build.
    let profiles = out.ancestors().find(|path| path.ends_with("build"));
    let directory = profiles.and_then(|path| path.ancestors().nth(2)).unwrap_or(out);
    let directory = directory.join("guest-agent");

    let mut cargo = Command::new(env::var("CARGO")?);
    for (name, _) in env::vars_os() {
        let has_prefix_in =
            |set: &[&str]| set.iter().any(|prefix| name.to_string_lossy().starts_with(prefix));
        if has_prefix_in(&DROPPED_VARIABLES) && !has_prefix_in(&KEPT_VARIABLES) {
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
        let advice = if cfg!(target_os = "linux") {
            "if the linker cannot find -lc or -lm, install the static C library, which Fedora and \
             RHEL call glibc-static"
                .to_owned()
        } else {
            format!("if its target is missing, run `rustup target add {target}`")
        };
        return Err(format!("the guest agent did not build; {advice}").into());
    }
    Ok(directory.join(target).join("agent/dynocap-guest-agent"))
}
