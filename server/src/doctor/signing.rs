//! The check that macOS will let the daemon start virtual machines, and its repair.

use std::path::Path;

use dynocap_machine::signing;
use dynocap_proto::{ErrorCode, Failure};

use super::{Finding, Fix, Installation};

/// `program` is the daemon's executable.
pub fn check(installation: &Installation, program: &Path) -> Finding {
    let path = program.display();
    match signing::is_entitled(program) {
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

pub fn repair(program: &Path) -> Result<(), Failure> {
    signing::sign(program).map_err(|cause| {
        let problem = format!("Cannot sign {}: {cause}.", program.display());
        Failure::new(ErrorCode::OperationFailed, problem, "Remove the cause and try again.")
    })
}
