//! A small HTTP server for this crate's tests.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

pub(crate) enum Answer {
    Body(Vec<u8>),
    Redirect(String),
    Missing,
    /// An empty response with this status line, such as `429 Too Many Requests`.
    Status(&'static str),
    /// Announces this body, and ends the connection after half of it.
    Cut(Vec<u8>),
}

/// Serves each path with the result of `answer`, until the test ends. Returns `host:port`.
pub(crate) async fn serve(answer: impl Fn(&str) -> Answer + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut stream, mut request) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut request).await.is_ok_and(|length| length > 2) {}
            let answer = answer(request.split(' ').nth(1).unwrap_or(""));
            let is_cut = matches!(answer, Answer::Cut(_));
            let (status, body) = match answer {
                Answer::Status(status) => (status.to_owned(), Vec::new()),
                Answer::Body(body) | Answer::Cut(body) => ("200 OK".to_owned(), body),
                Answer::Redirect(to) => (format!("302 Found\r\nlocation: {to}"), Vec::new()),
                Answer::Missing => ("404 Not Found".to_owned(), Vec::new()),
            };
            let length = body.len();
            let head = format!(
                "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n"
            );
            let sent = &body[..if is_cut { length / 2 } else { length }];
            let _ = stream.write_all(&[head.as_bytes(), sent].concat()).await;
        }
    });
    address
}
