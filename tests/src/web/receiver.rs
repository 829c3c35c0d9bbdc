//! A server that gives preset responses, and records the requests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

#[derive(Debug)]
pub struct Received {
    /// The request line and headers, in lower case.
    pub head: String,
    pub body: Vec<u8>,
}

pub struct Receiver {
    pub url: String,
    received: mpsc::Receiver<Received>,
}

impl Receiver {
    /// Starts a server that sends these statuses and bodies in order. After the last response, the
    /// server closes connections without answering.
    pub fn start(answers: &[(u16, &'static str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut answers = std::collections::VecDeque::from(answers.to_vec());
        let (sender, received) = mpsc::channel();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let lines = reader.by_ref().lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let head = head.join("\n").to_lowercase();
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
                let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
                reader.read_exact(&mut body).unwrap();
                sender.send(Received { head, body }).ok();
                if let Some((status, body)) = answers.pop_front() {
                    let fields = "connection: close\r\nlocation: /elsewhere\r\ncontent-length";
                    write!(stream, "HTTP/1.1 {status} X\r\n{fields}: {}\r\n\r\n{body}", body.len())
                        .ok();
                }
            }
        });
        Self { url, received }
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Received> {
        self.received.try_iter().collect()
    }
}
