//! A small HTTP server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};

/// Answers with the body that `body_of` gives for a request's path and header lines, or with 404,
/// until the process ends.
pub fn serve(body_of: impl Fn(&str, &[String]) -> Option<Vec<u8>> + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let body =
                request.first().and_then(|line| body_of(line.split(' ').nth(1)?, &request[1..]));
            let status = if body.is_some() { "200 OK" } else { "404 Not Found" };
            let body = body.unwrap_or_default();
            let fields = format!("connection: close\r\ncontent-length: {}", body.len());
            let head = format!("HTTP/1.1 {status}\r\n{fields}\r\n\r\n");
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    address
}
