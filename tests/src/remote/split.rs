//! A client and a host that share only a virtual network link. Each side has its own network and
//! mount namespaces, in which the other side's directories are empty.

use std::io::{self, PipeWriter};

use super::{listen, save_host};
use crate::network::IsolatedNetwork;
use crate::{Backend, Cmd, Running, TestEnv, binary, shared_cache};

const CLIENT: &str = r#"
    PATH=$PATH:/usr/sbin:/sbin
    ip link add cable type veth peer name cable netns "$1"
    ip address add 10.7.0.2/24 dev cable
    ip link set cable up
    mount -t tmpfs none "$2"
    mount -t tmpfs none "$3"
"#;
const HOST: &str = r#"
    PATH=$PATH:/usr/sbin:/sbin
    ip link set lo up
    ip address add 10.7.0.1/24 dev cable
    ip link set cable up
    mount -t tmpfs none "$1"
"#;

/// The two sides. The test's own process is on the client's side.
pub struct Split {
    pub client: TestEnv,
    daemon: Option<Running>,
    /// A process that keeps the host's namespaces alive for as long as its stdin is open.
    anchor: (Running, PipeWriter),
    host: TestEnv,
}

impl Split {
    /// Sets up both sides. The host's certificate also names 127.0.0.1, for a [`super::Relay`].
    pub fn new(_: &IsolatedNetwork, mut client: TestEnv, backend: Backend) -> Self {
        let (host, credential) = (TestEnv::on(backend), client.root().join("laptop.pem"));
        host.dynocap(["host", "init", "--name", "10.7.0.1", "--name", "127.0.0.1"]).ok();
        host.dynocap(["host", "issue", "laptop", "--out"]).arg(&credential).ok();
        save_host(&mut client, "10.7.0.1", credential.clone());
        client.set("DYNOCAP_CREDENTIAL", credential);

        let anchor =
            host.command("unshare").args(["--net", "--mount", "sh", "-c", "echo apart; exec cat"]);
        let (stdin, held) = io::pipe().unwrap();
        let mut anchor = anchor.stdin(stdin).spawn();
        anchor.expect("apart");
        let set_up = client.command("sh").args(["-ec", CLIENT, "-", &anchor.pid().to_string()]);
        set_up.arg(host.root()).arg(shared_cache()).ok();
        let mut this = Self { client, daemon: None, anchor: (anchor, held), host };
        this.on_host().args(["sh", "-ec", HOST, "-"]).arg(this.client.root()).ok();
        assert!(!this.host.home().exists());
        this.on_host().args(["test", "!", "-e"]).arg(this.client.home()).ok();

        // As root, the daemon would run `namespace` sandboxes as a user that this user namespace
        // does not have.
        let as_user = this.on_host().args(["unshare", "--map-user=1000", "--map-group=1000"]);
        let daemon = as_user.arg(binary("dynocapd")).args(["--listen", "10.7.0.1:7443"]);
        this.daemon = Some(listen(daemon, backend).0);
        this
    }

    /// Builds a command that runs on the host's side. The caller adds the program and its
    /// arguments.
    pub fn on_host(&self) -> Cmd {
        let anchor = self.anchor.0.pid().to_string();
        self.host.command("nsenter").args(["--target", &anchor, "--net", "--mount"])
    }

    /// Builds a `dynocap` command that the host's operator runs.
    pub fn operator(&self, args: &[&str]) -> Cmd {
        self.on_host().arg(binary("dynocap")).args(args)
    }

    /// Brings the link up or down. Neither side's connections are notified.
    pub fn set_plugged(&self, is_plugged: bool) {
        let script = r#"PATH=$PATH:/usr/sbin:/sbin; ip link set cable "$0""#;
        self.on_host().args(["sh", "-c", script, if is_plugged { "up" } else { "down" }]).ok();
    }
}

impl Drop for Split {
    fn drop(&mut self) {
        if let Some(daemon) = self.daemon.as_ref().filter(|_| std::thread::panicking()) {
            eprintln!("The daemon said:\n{}", daemon.output());
        }
        // The mount would prevent deleting the host's directory.
        self.client.command("umount").arg("--lazy").arg(self.host.root()).run();
    }
}
