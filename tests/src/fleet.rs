//! A NATS server and workers for the tests of a fleet.

use std::fs;
use std::path::{Path, PathBuf};

use crate::agent::with_fake_harness;
use crate::process::Signal;
use crate::{Backend, Cmd, Running, TestEnv, binary};

/// The script that gives a worker its own network. `$1` is the worker's number, `$2` an address
/// that the worker may reach, and `$3` a directory to hide.
const OWN_HOST: &str = r#"
    ip() { PATH=$PATH:/usr/sbin:/sbin command ip "$@"; }
    ip link set lo up
    ip link add name uplink type veth peer name "host$1" netns $PPID
    ip address add "10.8.$1.2/24" dev uplink
    ip link set uplink up
    PATH=$PATH:/usr/sbin:/sbin nsenter --target $PPID --net sh -ec "ip address add 10.8.$1.1/24 dev host$1; ip link set host$1 up"
    ip route add "$2" via "10.8.$1.1"
    mount -t tmpfs hidden "$3"
    shift 3
    # As root, the daemon would run sandboxes as another user, and this namespace has no other.
    exec unshare --map-user=1000 --map-group=1000 "$@"
"#;

/// `nats-server`, with a directory of its own.
pub struct Nats {
    server: Option<Running>,
    env: TestEnv,
    /// The server's address, including the port.
    pub address: String,
}

impl Nats {
    pub fn start() -> Self {
        Self::at("127.0.0.1", "jetstream {}")
    }

    /// Starts the server on a free port of `host`, with these lines of configuration.
    pub fn at(host: &str, configuration: &str) -> Self {
        let env = TestEnv::new();
        fs::write(env.root().join("nats.conf"), configuration).unwrap();
        let mut this = Self { server: None, env, address: format!("{host}:-1") };
        this.resume();
        let log = this.log();
        let (_, rest) = log.split_once("Listening for client connections on ").unwrap();
        this.address = rest.lines().next().unwrap().into();
        this
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.address)
    }

    pub fn kill(&mut self) {
        self.server.take().unwrap().signal(Signal::KILL);
    }

    /// Starts the server again at its previous address.
    pub fn resume(&mut self) {
        // Debian installs the server in a directory that is only on root's PATH.
        let program = ["/usr/sbin/nats-server"].into_iter().find(|path| Path::new(path).exists());
        let (host, port) = self.address.split_once(':').unwrap();
        let server = self.env.command(program.unwrap_or("nats-server"));
        let mut server = server.args(["-c", "nats.conf", "-a", host, "-p", port]).spawn();
        server.expect("Server is ready");
        self.server = Some(server);
    }

    /// Where JetStream keeps its data.
    pub fn store(&self) -> PathBuf {
        self.env.root().join("tmp/nats")
    }

    /// The server's log since its last start. With `trace: true`, the log holds every message.
    pub fn log(&self) -> String {
        self.server.as_ref().unwrap().output()
    }
}

/// `dynobox worker`, with its own daemon, the fake harness and the key.
pub struct Worker {
    pub process: Running,
    pub env: TestEnv,
}

impl Worker {
    pub fn start(url: &str, arguments: &[&str]) -> Self {
        Self::in_env(with_fake_harness(Backend::CHEAPEST), url, arguments)
    }

    pub fn in_env(env: TestEnv, url: &str, arguments: &[&str]) -> Self {
        Self::ready(env.dynobox(["worker", "--fleet", url]).args(arguments), env)
    }

    /// Starts a worker with one slot, in a network namespace that reaches only the server, and
    /// without access to the client's files. Call this inside an
    /// [`IsolatedNetwork`](crate::network::IsolatedNetwork).
    pub fn on_own_host(number: usize, nats: &Nats, client: &TestEnv) -> Self {
        let env = with_fake_harness(Backend::Namespace);
        let host = env.command("unshare").args(["--net", "--mount", "sh", "-ec", OWN_HOST, "-"]);
        let host = host.args([&number.to_string(), nats.address.split(':').next().unwrap()]);
        let worker = host.arg(client.root()).arg(binary("dynobox"));
        Self::ready(worker.args(["worker", "--slots", "1", "--fleet", &nats.url()]), env)
    }

    fn ready(command: Cmd, env: TestEnv) -> Self {
        let mut process = command.spawn();
        process.expect(" is ready at ");
        Self { process, env }
    }

    /// How many lines of the worker's log start with this word.
    pub fn count(&self, word: &str) -> usize {
        self.process.output().lines().filter(|line| line.starts_with(word)).count()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("A worker's log:\n{}", self.process.output());
        }
    }
}
