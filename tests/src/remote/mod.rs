//! A daemon that listens for remote clients, and those clients.

mod relay;
mod split;

use std::path::PathBuf;

use dynocap_client::{Client, Home, Host};
pub use relay::Relay;
pub use split::Split;

use crate::{Backend, Cmd, Running, TestEnv, binary, wait_for};

/// A host on this machine's loopback.
pub struct RemoteHost {
    /// The environment of the host's operator.
    pub env: TestEnv,
    pub address: String,
    pub daemon: Running,
    backend: Backend,
}

impl RemoteHost {
    /// Starts `dynocapd` with `flags`. The daemon allows `backend`, which its clients then use.
    pub fn start(backend: Backend, flags: &[&str]) -> Self {
        Self::in_env(TestEnv::on(backend), backend, flags)
    }

    pub fn in_env(env: TestEnv, backend: Backend, flags: &[&str]) -> Self {
        env.dynocap(["host", "init", "--name", "127.0.0.1"]).ok();
        let daemon = env.command(binary("dynocapd")).args(["--listen", "127.0.0.1:0"]);
        let (daemon, address) = listen(daemon.args(flags), backend);
        Self { env, address, daemon, backend }
    }

    /// Returns the path of a client's credential, and issues the credential on first use.
    pub fn credential(&self, client: &str) -> PathBuf {
        let path = self.env.root().join(format!("{client}.pem"));
        if !path.exists() {
            self.env.dynocap(["host", "issue", client, "--out"]).arg(&path).ok();
        }
        path
    }

    /// Makes a user's environment, with its own home and cache, in which all commands go to this
    /// host.
    pub fn user(&self, client: &str) -> TestEnv {
        let mut env = TestEnv::on(self.backend);
        save_host(&mut env, &self.address, self.credential(client));
        env
    }

    /// A typed client, on a new connection.
    pub async fn client(&self, client: &str) -> Client {
        let host = Host::at(&self.address, &self.credential(client)).unwrap();
        let home = Home::locate(Some(&self.env.root().join(client))).unwrap();
        Client::reach(&home, Some(&host)).await.unwrap()
    }
}

/// Starts the daemon, and returns the process and its address.
fn listen(mut daemon: Cmd, backend: Backend) -> (Running, String) {
    if backend == Backend::Namespace {
        daemon = daemon.args(["--allow-remote", "namespace"]);
    }
    let mut daemon = daemon.spawn();
    daemon.expect("Listening on ");
    let address = wait_for("a whole line", || {
        Some(daemon.output().strip_prefix("Listening on ")?.split_once('\n')?.0.to_owned())
    });
    (daemon, address)
}

fn save_host(env: &mut TestEnv, address: &str, credential: PathBuf) {
    env.dynocap(["host", "add", "build", address, "--credential"]).arg(credential).ok();
    env.set("DYNOCAP_HOST", "build");
    env.set("DYNOCAP_CACHE", env.root().join("cache"));
}
