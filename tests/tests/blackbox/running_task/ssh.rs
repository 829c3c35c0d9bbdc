//! OpenSSH's own clients, against `dynocap ssh`.

use std::net::TcpListener;

use dynocap_tests::remote::RemoteHost;
use dynocap_tests::{Backend, TestEnv, wait_until};

use super::{cloned, here_and_on_a_remote_host};

#[test]
fn a_command_gets_its_input_and_gives_its_output_and_status() {
    here_and_on_a_remote_host(|env| {
        cloned(env);
        let input = "line\n".repeat(1 << 20);
        let outcome = env.dynocap(["ssh", "t", "cat; pwd >&2; exit 7"]).input(&*input).run();
        assert_eq!((outcome.code, outcome.stderr()), (7, "/workspace\n".into()));
        assert!(outcome.stdout() == input);
        env.dynocap(["ssh", "missing"]).run().assert_fails(1, "no sandbox");
    });
}

#[test]
fn after_the_set_up_every_client_reaches_the_sandbox_and_nothing_reaches_back() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let project = env.project("app", &[("a.txt", "a\n")]);
    project.dynocap(["clone", ".", "t", "--runtime", "python:3.14"]).ok();
    let settings = env.directory("user/.ssh", &[("config", "Host *\n  ForwardAgent yes\n")]);
    env.dynocap(["ssh", "--setup"]).run().assert_fails(1, "run programs on this machine");
    (0..2).for_each(|_| drop(env.dynocap(["ssh", "--setup", "--yes"]).ok()));
    assert_eq!(settings.read("config").matches("Include").count(), 1);

    // OpenSSH finds its configuration through the account, and not through HOME.
    let config = settings.path().join("config");
    let output = project.sh(&format!(
        "config='{}'
        scp -qF $config a.txt t.dynocap:copied
        echo 'get copied fetched' | sftp -qF $config -b - t.dynocap > /dev/null
        rsync -a -e \"ssh -F $config\" fetched t.dynocap:synced/
        ssh-agent ssh -AF $config t.dynocap 'cat synced/fetched; echo agent: $SSH_AUTH_SOCK'
        ssh -qttF $config t.dynocap 'test -t 0 && printf terminal'",
        config.display(),
    ));
    assert_eq!(output, "a\nagent:\nterminal");

    let ssh = || env.command("ssh").arg("-F").arg(&config).args(["-o", "ExitOnForwardFailure=yes"]);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    ssh()
        .args(["-R", &format!("8000:localhost:{port}"), "t.dynocap", "true"])
        .run()
        .assert_fails(255, "forwarding failed");
    let _server = ssh()
        .args(["-L", &format!("{port}:localhost:8000"), "t.dynocap", "python -m http.server"])
        .spawn();
    let fetch = || {
        env.command("curl")
            .args(["-s", "--noproxy", "*", &format!("127.0.0.1:{port}/a.txt")])
            .run()
            .stdout()
    };
    wait_until("the forward", || fetch() == "a\n");
}

#[test]
fn each_daemon_that_is_set_up_gets_host_names_of_its_own() {
    let host = RemoteHost::start(Backend::CHEAPEST, &[]);
    let mut env = host.user("client");
    env.set("DYNOCAP_CACHE", dynocap_tests::shared_cache());
    let daemons = [("local", "dynocap"), ("build", "dynocap-2")];
    for (daemon, _) in daemons {
        env.dynocap(["run", "--name=t", "--host", daemon]).ok();
        env.dynocap(["ssh", "--host", daemon, "t", &format!("echo {daemon} > /tmp/where")]).ok();
    }
    for (daemon, suffix) in daemons.iter().chain(&daemons) {
        let printed = env.dynocap(["ssh", "--setup", "--yes", "--host", daemon]).ok().stdout();
        assert!(printed.contains(&format!("NAME.{suffix} ")), "{printed}");
    }
    for (daemon, suffix) in daemons {
        let ssh = env.command("ssh").args([
            "-F",
            "user/.ssh/config",
            &format!("t.{suffix}"),
            "cat /tmp/where",
        ]);
        assert_eq!(ssh.ok().stdout().trim_end(), daemon);
    }
}
