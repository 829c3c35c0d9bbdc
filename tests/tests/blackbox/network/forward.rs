//! `dynocap forward`, both ways, with the network off.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use dynocap_tests::network::Origin;
use dynocap_tests::{Running, TestEnv};
use serde_json::Value;

use super::{CANARY, PLACEHOLDER};

/// Answers only once the client has closed its half, and only on the guest's loopback.
const SERVER: &str = "require('net').createServer({allowHalfOpen: true}, (client) => {
    const chunks = [];
    client.on('data', (chunk) => chunks.push(chunk)).on('end', () => client.end(Buffer.concat(chunks)));
}).listen(3000, '127.0.0.1', () => console.log('listening'))";

/// Also returns the line that it printed.
fn forward(env: &TestEnv, args: &[&str]) -> (Running, Value) {
    let mut forward = env.dynocap(["forward", "t", "--json"]).args(args).spawn();
    forward.expect("\n");
    let line = serde_json::from_str(&forward.output());
    let line = line.unwrap_or_else(|_| panic!("{}", forward.output()));
    (forward, line)
}

fn round_trip(port: u16, bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.write_all(bytes)?;
    stream.shutdown(Shutdown::Write)?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).map(|_| reply)
}

#[test]
fn ports_are_forwarded_both_ways_while_offline() {
    let env = TestEnv::new();
    let run = ["run", "--name", "t", "--runtime", "node:24", "--secret", "KEY@localhost:8765"];
    assert_eq!(env.dynocap(run).arg("--json").env("KEY", CANARY).json()["network"], "none");

    let (mut outward, line) = forward(&env, &["0:3000"]);
    let port = line["hostPort"].as_u64().unwrap() as u16;
    assert!(round_trip(port, b"too early").is_err());
    outward.expect("cannot connect to port 3000");
    let mut server = env.exec("t", ["node", "-e", SERVER]).spawn();
    server.expect("listening");
    let bytes: Vec<u8> = (0..2_000_000).map(|_| rand::random()).collect();
    assert!(round_trip(port, &bytes).unwrap() == bytes);
    env.dynocap(["forward", "t", &format!("{port}:3000")]).run().assert_fails(1, "Cannot listen");
    env.dynocap(["forward", "t", "--reverse", "3000"]).run().assert_fails(1, "already in use");

    let origin = Origin::new(env.root(), &["localhost"]);
    let port = origin.listen("127.0.0.1:0");
    let (keyed, _) = forward(&env, &["--reverse", &format!("{port}:8765")]);
    let (plain, line) = forward(&env, &["--reverse", &format!("{port}:0")]);
    let other = &line["guestPort"];
    let script = format!(
        "curl -sS -H \"Authorization: $KEY\" 127.0.0.1:8765/echo localhost:{other}/echo
         curl -sS 127.0.0.1:{other}/bytes/2000000 | wc -c
         curl -sSZ --parallel-immediate '127.0.0.1:8765/crowd/20?[1-20]' | grep -c together"
    );
    assert_eq!(
        env.sh("t", &script),
        format!("key={PLACEHOLDER}\nkey={PLACEHOLDER}\n2000000\n20\n")
    );
    let seen = origin.take_seen();
    assert_eq!(seen[0].headers["authorization"], CANARY);
    assert_eq!(seen[1].headers["authorization"], PLACEHOLDER);

    // Only the connection's end marks the end of these answers, so it must not be a reset.
    let closing = "for n in $(seq 10); do curl -sS --http1.0 127.0.0.1:8765/echo; done";
    assert_eq!(env.sh("t", closing), "key=\n".repeat(10));

    drop(keyed);
    env.sh("t", "while curl -s 127.0.0.1:8765 >/dev/null; [ $? != 7 ]; do sleep 0.1; done");
    env.dynocap(["rm", "t", "--force"]).ok();
    assert_eq!((outward.wait().code, plain.wait().code), (1, 1));
}
