//! What the test server answers.
//!
//! | Request | Answer |
//! |---|---|
//! | `/echo` | Its `Authorization`, in a header and in the body |
//! | `/bytes/N` | N zero bytes |
//! | `/crowd/N` | Nothing until N such requests are waiting |
//! | `/events` | An event and half of its `Authorization`; the rest after `/release` |
//! | `/upload` | The body's length. `/uploading` returns once some of it has arrived |
//! | `/socket` | A WebSocket that repeats one short message, with the `Authorization` before it |
//! | `/repo.git/…` | A Git repository with one branch, for those who send credentials |
//! | `CONNECT` | A tunnel to the same port of this loopback, as a proxy would give |
//! | Others | `v1.0.0`, which will do for a Go module proxy too |

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::header::{AUTHORIZATION, CONTENT_LENGTH, SEC_WEBSOCKET_KEY};
use http::{Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use sha1::{Digest, Sha1};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};

use super::Seen;

type Body = UnsyncBoxBody<Bytes, Infallible>;

static ZEROES: [u8; 1 << 18] = [0; _];

#[derive(Default)]
pub struct Site {
    pub seen: Mutex<Vec<Seen>>,
    released: Notify,
    uploading: Notify,
    crowd: watch::Sender<usize>,
}

impl Site {
    pub async fn respond(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> http::Result<Response<Body>> {
        let line = format!("{} {}", request.method(), request.uri());
        self.seen.lock().unwrap().push(Seen { line, headers: request.headers().clone() });
        let key = request.headers().get(AUTHORIZATION).map(|key| key.to_str().unwrap().to_owned());
        let (key, reply) = (key.unwrap_or_default(), Response::builder());
        if request.method() == Method::CONNECT {
            tokio::spawn(tunnel(
                request.uri().port_u16().unwrap(),
                hyper::upgrade::on(&mut request),
            ));
            return reply.body(text(""));
        }
        let path = request.uri().path().to_owned();
        match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["echo"] => reply.header("x-echo", &key).body(text(format!("key={key}\n"))),
            ["bytes", length] => {
                let length: usize = length.parse().unwrap();
                let chunk = move |at: usize| Bytes::from(&ZEROES[..ZEROES.len().min(length - at)]);
                let chunks = stream::iter((0..length).step_by(ZEROES.len()).map(chunk));
                reply.header(CONTENT_LENGTH, length).body(streamed(chunks))
            }
            ["crowd", size] => {
                self.crowd.send_modify(|waiting| *waiting += 1);
                let size: usize = size.parse().unwrap();
                self.crowd.subscribe().wait_for(|&waiting| waiting >= size).await.unwrap();
                reply.body(text("together\n"))
            }
            ["events"] => {
                let (start, end) = key.split_at(key.len() - 4);
                let (first, rest) = (format!("data: one\n\ndata: {start}"), format!("{end}\n\n"));
                let rest = stream::once(async move {
                    self.released.notified().await;
                    rest.into()
                });
                let events = streamed(stream::iter([first.into()]).chain(rest));
                reply.header("content-type", "text/event-stream").body(events)
            }
            ["release"] => {
                self.released.notify_one();
                reply.body(text(""))
            }
            ["upload"] => {
                let mut length = 0;
                while let Some(Ok(frame)) = request.frame().await {
                    length += frame.data_ref().map_or(0, Bytes::len);
                    self.uploading.notify_one();
                }
                reply.body(text(length.to_string()))
            }
            ["uploading"] => {
                self.uploading.notified().await;
                reply.body(text(""))
            }
            ["socket"] => {
                let nonce = request.headers()[SEC_WEBSOCKET_KEY].as_bytes();
                let proof = Sha1::digest([nonce, b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"].concat());
                tokio::spawn(repeat_message(key, hyper::upgrade::on(&mut request)));
                let reply = reply.status(101).header("connection", "upgrade");
                let reply = reply.header("upgrade", "websocket");
                reply.header("sec-websocket-accept", STANDARD.encode(proof)).body(text(""))
            }
            ["repo.git", ..] if key.is_empty() => {
                reply.status(401).header("www-authenticate", "Basic").body(text(""))
            }
            ["repo.git", "HEAD"] => reply.body(text("ref: refs/heads/main\n")),
            ["repo.git", ..] => reply.body(text(format!("{}\trefs/heads/main\n", "1".repeat(40)))),
            _ => reply.body(text("v1.0.0\n")),
        }
    }
}

fn text(text: impl Into<Bytes>) -> Body {
    Full::new(text.into()).boxed_unsync()
}

fn streamed(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync()
}

async fn tunnel(port: u16, client: OnUpgrade) -> io::Result<(u64, u64)> {
    let mut client = TokioIo::new(client.await.map_err(io::Error::other)?);
    copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await?).await
}

async fn repeat_message(key: String, client: OnUpgrade) -> io::Result<()> {
    let mut client = TokioIo::new(client.await.map_err(io::Error::other)?);
    let mut head = [0; 6];
    client.read_exact(&mut head).await?;
    let mut masked = vec![0; usize::from(head[1] & 0x7f)];
    client.read_exact(&mut masked).await?;
    let unmasked = masked.iter().zip(head[2..].iter().cycle()).map(|(byte, mask)| byte ^ mask);
    let message: Vec<u8> = key.bytes().chain(unmasked).collect();
    client.write_all(&[&[0x81, message.len() as u8], &message[..]].concat()).await?;
    client.flush().await?;
    client.read_u8().await.map(drop)
}
