//! Stalls a connection in the middle of a transfer, so that a test can cut it exactly there.

use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use crate::DEADLINE;

/// A TCP proxy for one connection. The connection stays open until the proxy is dropped.
pub struct Relay {
    pub address: String,
    stalls: Receiver<(u64, [TcpStream; 2])>,
    held: Option<[TcpStream; 2]>,
    bytes: u64,
}

impl Relay {
    /// Starts a proxy to `address`. Each direction stalls after `bytes`.
    pub fn to(address: &str, bytes: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (own, (stalled, stalls)) = (listener.local_addr().unwrap(), mpsc::channel());
        let server = address.to_owned();
        thread::spawn(move || {
            let (client, server) =
                (listener.accept().unwrap().0, TcpStream::connect(server).unwrap());
            for ends in [[&client, &server], [&server, &client]] {
                let (ends, stalled) = (ends.map(|end| end.try_clone().unwrap()), stalled.clone());
                thread::spawn(move || {
                    let carried = io::copy(&mut (&ends[0]).take(bytes), &mut &ends[1]);
                    stalled.send((carried.unwrap_or(0), ends)).is_ok()
                });
            }
        });
        Self { address: own.to_string(), stalls, held: None, bytes }
    }

    #[track_caller]
    pub fn wait_for_stall(&mut self) {
        let (carried, ends) = self.stalls.recv_timeout(DEADLINE).expect("a transfer");
        assert_eq!(carried, self.bytes, "the connection ended early");
        self.held = Some(ends);
    }
}
