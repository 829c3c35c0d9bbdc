//! Runs the tests of the Inspect and Harbor providers, with the wheel installed and a daemon of
//! their own. An argument selects tests by name.

use std::env;
use std::process::{ExitCode, Stdio};

use dynocap_tests::{TestEnv, dev_tool};

fn main() -> ExitCode {
    let mut env = TestEnv::new();
    env.own_cache();
    env.install_python_sdk();
    env.set("DEBIAN_ROOT", dev_tool("debian/root.tar"));
    let selection = Vec::from_iter(env::args().skip(1)).join(" or ");
    let mut pytest = env.pytest("providers").args(["--verbose", "-k", &selection]).into_std();
    let status = pytest.stdout(Stdio::inherit()).stderr(Stdio::inherit()).status().unwrap();
    ExitCode::from(u8::from(!status.success()))
}
