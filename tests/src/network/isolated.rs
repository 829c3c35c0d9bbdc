//! Runs a test inside a network namespace of its own, from which no packet or look-up can leave.

use std::net::UdpSocket;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::{RData, Record, RecordType};

use crate::{Cmd, TestEnv};

/// The variable that holds the test's original network namespace.
const MARKER: &str = "DYNOCAP_TEST_LEFT";

/// `$1` is a directory for the files that replace the resolver's; the rest is the test's command.
const SET_UP: &str = r#"
    PATH=$PATH:/usr/sbin:/sbin
    ip link set lo up
    ip address add 203.0.113.10/32 dev lo
    ip address add 10.9.9.9/32 dev lo
    echo '127.0.0.1 localhost' > "$1/hosts"
    echo 'nameserver 127.0.0.1' > "$1/resolv.conf"
    echo 'hosts: files dns' > "$1/nsswitch.conf"
    for file in hosts resolv.conf nsswitch.conf; do mount --bind "$1/$file" "/etc/$file"; done
    shift
    exec "$@"
"#;

/// A handle for use inside the namespace. The only interface is the loopback, which has two extra
/// addresses.
pub struct IsolatedNetwork {
    look_ups: Arc<Mutex<Vec<String>>>,
}

impl IsolatedNetwork {
    /// An address that is reserved for documentation, and that the gateway's policy treats as
    /// public.
    pub const PUBLIC: &str = "203.0.113.10";
    pub const PRIVATE: &str = "10.9.9.9";

    /// Runs `test` in a new network namespace, and must be the whole body of the test. It prepares
    /// the runtimes while there is still a network, and then runs the same test again in a new
    /// process inside the namespace.
    pub fn run(runtimes: &[&str], test: impl FnOnce(Self)) {
        let namespace = fs::read_link("/proc/self/ns/net").expect("network namespaces need Linux");
        if let Some(left) = env::var_os(MARKER) {
            assert_ne!(namespace, Path::new(&left), "still in the host's network namespace");
            return test(Self::start_name_server());
        }
        let outside = TestEnv::new();
        for runtime in runtimes {
            outside.dynocap(["runtime", "prepare", "--runtime", runtime]).ok();
        }
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "--mount", "sh", "-ec", SET_UP, "-"]);
        command.arg(outside.root()).arg(env::current_exe().unwrap());
        command.args([
            "--exact",
            "--nocapture",
            thread::current().name().expect("a test's thread"),
        ]);
        command.env(MARKER, namespace);
        for proxy in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
            command.env_remove(proxy).env_remove(proxy.to_lowercase());
        }
        let inside = Cmd::new(command).ok();
        assert!(inside.stdout().contains("1 passed"), "{inside}");
    }

    /// Makes the namespace's resolver return this address for a name, replacing any earlier
    /// address.
    pub fn point(&self, name: &str, address: &str) {
        let hosts = fs::read_to_string("/etc/hosts").unwrap();
        let others = hosts.lines().filter(|line| line.split(' ').nth(1) != Some(name));
        let others: String = others.flat_map(|line| [line, "\n"]).collect();
        fs::write("/etc/hosts", format!("{others}{address} {name}\n")).unwrap();
    }

    /// The names that the name server was asked for. The server knows no addresses, and gives the
    /// same TXT record for every name.
    pub fn look_ups(&self) -> Vec<String> {
        self.look_ups.lock().unwrap().clone()
    }

    fn start_name_server() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
        let look_ups = Arc::<Mutex<Vec<String>>>::default();
        let seen = look_ups.clone();
        thread::spawn(move || {
            let mut buffer = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut buffer) {
                let mut message = Message::from_vec(&buffer[..length]).unwrap().into_response();
                let question = message.queries[0].clone();
                seen.lock().unwrap().push(question.name.to_ascii());
                message.metadata.recursion_available = true;
                if question.query_type == RecordType::TXT {
                    let text =
                        RData::TXT(TXT::try_new([&b"from the island"[..]].into_iter()).unwrap());
                    message.add_answer(Record::from_rdata(question.name, 1, text));
                } else {
                    message.metadata.response_code = ResponseCode::NXDomain;
                }
                socket.send_to(&message.to_vec().unwrap(), client).unwrap();
            }
        });
        Self { look_ups }
    }
}
