//! Git over HTTPS and over SSH, on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use dynocap_tests::TestEnv;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Serves each connection on a thread of its own, for as long as the tests run.
fn listen(serve: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    port
}

/// Serves the repositories in `root` to whoever has `token`. Returns the port and the certificate.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
pub fn https(root: &Path, token: &'static str) -> (u16, PathBuf) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let certificate = root.join("server.pem");
    fs::write(&certificate, issued.cert.pem()).unwrap();
    let key = issued.signing_key.serialize_der().try_into().unwrap();
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key);
    let (config, root) = (Arc::new(config.unwrap()), root.to_owned());
    let port = listen(move |stream| {
        let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
        let (head, body) = answer(&mut BufReader::new(&mut tls), &root, token)?;
        let length = body.len();
        write!(tls, "HTTP/1.1 {head}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")?;
        tls.write_all(&body)?;
        tls.conn.send_close_notify();
        tls.flush()
    });
    (port, certificate)
}

/// Has `git http-backend` answer one request. Returns the status with the headers, and the body.
fn answer(request: &mut impl BufRead, root: &Path, token: &str) -> io::Result<(String, Vec<u8>)> {
    let lines = request.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let lines = lines.collect::<io::Result<Vec<_>>>()?;
    let header = |name| lines.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let mut body = Vec::new();
    request.take(header("Content-Length: ").parse().unwrap_or(0)).read_to_end(&mut body)?;
    let credentials = BASE64_STANDARD.decode(header("Authorization: Basic ")).unwrap_or_default();
    if !credentials.ends_with(format!(":{token}").as_bytes()) {
        return Ok(("401 Unauthorized\r\nWWW-Authenticate: Basic realm=git".into(), Vec::new()));
    }
    let words: Vec<_> = lines[0].split(' ').collect();
    let (path, query) = words[1].split_once('?').unwrap_or((words[1], ""));
    let mut backend = Command::new("git")
        .arg("http-backend")
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("GIT_PROJECT_ROOT", root)
        .envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REQUEST_METHOD", words[0]),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", header("Content-Type: ")),
            ("HTTP_CONTENT_ENCODING", header("Content-Encoding: ")),
            ("GIT_PROTOCOL", header("Git-Protocol: ")),
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    backend.stdin.take().unwrap().write_all(&body)?;
    let mut output = backend.wait_with_output()?.stdout;
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
    let body = output.split_off(end + 4);
    let head = String::from_utf8_lossy(&output[..end]);
    Ok((
        head.strip_prefix("Status: ").map_or_else(|| format!("200 OK\r\n{head}"), Into::into),
        body,
    ))
}

/// Makes `host-key`, `user-key` and `other-key` in the test's root, and runs an `sshd` with the
/// first that lets the second run `git-upload-pack`. Returns the port.
pub fn ssh(env: &TestEnv) -> u16 {
    let keys = env.directory(".", &[]);
    keys.sh(r#"
        for name in host user other; do ssh-keygen -qt ed25519 -N '' -f $name-key; done
        echo "restrict,command=\"git-shell -c \\\"\$SSH_ORIGINAL_COMMAND\\\"\" $(cat user-key.pub)" > authorized
        # As root, sshd insists on the directory that its service would make.
        [ "$(id -u)" != 0 ] || mkdir -p /run/sshd"#);
    let root = env.root().display();
    keys.write(
        "sshd.conf",
        format!(
            "HostKey {root}/host-key\nAuthorizedKeysFile {root}/authorized\nStrictModes no\n\
             AuthenticationMethods publickey\nPermitUserRC no\nSetEnv HOME={root}/user\n"
        ),
    );
    let config = env.root().join("sshd.conf");
    listen(move |stream| {
        // In inetd mode it needs no port of its own, and ends with the connection.
        let mut sshd = Command::new("/usr/sbin/sshd");
        sshd.env_clear().args(["-i", "-e", "-f"]).arg(&config).stderr(Stdio::null());
        sshd.stdin(OwnedFd::from(stream.try_clone()?)).stdout(OwnedFd::from(stream));
        sshd.status().map(drop)
    })
}
