//! Checks and adds the entitlement that macOS requires of a program that starts virtual machines.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Output};

const CODESIGN: &str = "/usr/bin/codesign";
const ENTITLEMENTS: &str = include_str!("../../../deploy/entitlements.plist");

/// Whether a program's signature grants the entitlement.
pub fn is_entitled(program: &Path) -> io::Result<bool> {
    let shown = codesign(&["--display", "--entitlements", "-", "--xml"], &[program])?;
    Ok(shown.status.success() && grants_virtualization(&String::from_utf8_lossy(&shown.stdout)))
}

/// Signs a program ad hoc, with the entitlement.
pub fn sign(program: &Path) -> io::Result<()> {
    let mut plist = tempfile::NamedTempFile::new()?;
    plist.write_all(ENTITLEMENTS.as_bytes())?;
    let signed = codesign(&["--force", "--sign", "-", "--entitlements"], &[plist.path(), program])?;
    if signed.status.success() {
        return Ok(());
    }
    Err(io::Error::other(String::from_utf8_lossy(&signed.stderr).trim().to_owned()))
}

fn codesign(options: &[&str], paths: &[&Path]) -> io::Result<Output> {
    Command::new(CODESIGN).args(options).args(paths).output()
}

fn grants_virtualization(plist: &str) -> bool {
    plist
        .split_once("<key>com.apple.security.virtualization</key>")
        .is_some_and(|(_, value)| value.trim_start().starts_with("<true/>"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recognises_the_entitlement_that_we_sign_with() {
        assert!(grants_virtualization(ENTITLEMENTS));
        assert!(grants_virtualization(&ENTITLEMENTS.replace(['\n', '\t'], "")));
        assert!(!grants_virtualization(&ENTITLEMENTS.replace("true", "false")));
        assert!(!grants_virtualization(&ENTITLEMENTS.replace("virtualization", "hypervisor")));
        assert!(!grants_virtualization(""));
    }
}
