//! What TLS and the upload add, with the host on the loopback.

use dynocap_tests::remote::RemoteHost;
use dynocap_tests::{Backend, TestEnv};

use crate::report::{Report, Target};
use crate::samples::Samples;

pub fn against_local(report: &mut Report) {
    let host = RemoteHost::start(Backend::Vm, &[]);
    let (local, remote) = (&host.env, &host.user("bench"));
    let project = local.project("app", &[]);
    (0..2000).for_each(|n| project.write(format!("{}/{n}", n / 50), format!("{n:4096}")));
    project.commit("Fill");
    let clone = |env: &TestEnv| env.dynocap(["clone"]).arg(project.path()).arg("t").ok().elapsed;
    let clone_and_remove = |env: &TestEnv| {
        let took = clone(env);
        env.dynocap(["rm", "t", "--force", "--purge"]).ok();
        took
    };
    clone_and_remove(local);
    let (far, near) =
        Samples::side_by_side(5, || clone_and_remove(remote), || clone_and_remove(local));
    report.compare(
        ("`clone` of 2,000 files over TLS", &far),
        ("over the socket", &near),
        Target::None,
    );

    let _ = [local, remote].map(clone);
    let exec = |env: &TestEnv| env.exec("t", ["true"]).ok().elapsed;
    let (far, near) = Samples::side_by_side(30, || exec(remote), || exec(local));
    report.compare(("`exec -- true` over TLS", &far), ("over the socket", &near), Target::None);
}
