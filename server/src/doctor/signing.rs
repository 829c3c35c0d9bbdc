//! The check that macOS will let the daemon start virtual machines, and its repair.

use dynocap_client::daemon_program;
use dynocap_machine::signing;

use super::Installation;
use super::report::{Finding, Fix};
use crate::error::{Error, Result};

pub fn check(installation: &Installation) -> Finding {
    let program = match daemon_program() {
        Ok(program) => program,
        Err(failure) => return Finding::error(failure.message, failure.recovery),
    };
    let path = program.display();
    match signing::is_entitled(&program) {
        Ok(true) => Finding::ok(format!("{path} has the virtualization entitlement")),
        Ok(false) => Finding::error(
            format!("{path} lacks the virtualization entitlement"),
            format!(
                "Run `{}` to sign it. Each new build needs that again.",
                installation.fix_command
            ),
        )
        .fixed_by(Fix::SignDaemon),
        Err(cause) => Finding::error(
            format!("Cannot run codesign: {cause}"),
            "Run `xcode-select --install` to install Apple's command line tools.",
        ),
    }
}

pub fn repair() -> Result {
    let program = daemon_program()?;
    let action = format!("Cannot sign {}", program.display());
    signing::sign(&program).map_err(|cause| Error::io(action, cause))
}
