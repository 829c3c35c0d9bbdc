//! Clients that watch a sandbox's HTTP exchanges, or answer them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::host::{Destination, Host};
use crate::{HostPattern, lock};

/// How far a client may fall behind before the guest waits for it.
const MAX_QUEUED_EVENTS: usize = 64;
const MAX_QUEUED_ANSWER_PARTS: usize = 16;

pub struct Interest {
    pub watch: Vec<HostPattern>,
    pub answer: Vec<HostPattern>,
    /// Report the bodies of watched exchanges too.
    pub bodies: bool,
}

/// An end carries the reason why its message broke off, if it did.
#[derive(Clone, Debug)]
pub enum Event {
    Request { method: Method, url: String, headers: HeaderMap, needs_answer: bool },
    RequestBody(Bytes),
    RequestEnd(Option<String>),
    Response { status: StatusCode, headers: HeaderMap },
    ResponseBody(Bytes),
    ResponseEnd(Option<String>),
}

pub enum Answer {
    Head { status: StatusCode, headers: HeaderMap },
    Body(Bytes),
    End(Option<String>),
}

/// `None` marks the end. The permit is the event's place in the queue.
type Queued = Option<(u64, Event, Option<OwnedSemaphorePermit>)>;

struct Interceptor {
    interest: Interest,
    /// Bounded by `room`, which an end may skip, since it is sent from a destructor.
    events: mpsc::UnboundedSender<Queued>,
    /// Closed once the client is gone.
    room: Arc<Semaphore>,
    awaiting: Mutex<HashMap<u64, mpsc::Sender<Answer>>>,
}

impl Interceptor {
    fn answers(&self, to: &Destination) -> bool {
        self.interest.answer.iter().any(|pattern| pattern.matches(to))
    }

    fn wants(&self, to: &Destination) -> bool {
        self.answers(to) || self.interest.watch.iter().any(|pattern| pattern.matches(to))
    }

    fn await_answer(&self, exchange: u64) -> mpsc::Receiver<Answer> {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_ANSWER_PARTS);
        let mut awaiting = lock(&self.awaiting);
        awaiting.retain(|_, sender| !sender.is_closed());
        if !self.room.is_closed() {
            awaiting.insert(exchange, sender);
        }
        receiver
    }

    fn close(&self) {
        self.room.close();
        let _ = self.events.send(None);
        lock(&self.awaiting).clear();
    }
}

/// What a client is told. Dropping it ends the interception.
pub struct Events {
    queue: mpsc::UnboundedReceiver<Queued>,
    interceptor: Arc<Interceptor>,
}

impl Events {
    /// The next event and its exchange; `None` after those queued when the interception ended.
    pub async fn next(&mut self) -> Option<(u64, Event)> {
        self.queue.recv().await?.map(|(exchange, event, _)| (exchange, event))
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.interceptor.close();
    }
}

/// Where a client puts its answers. Dropping it ends the interception.
pub struct Answers(Arc<Interceptor>);

impl Answers {
    /// Waits for the guest to make room. A part for an exchange that is over is dropped.
    pub async fn send(&self, exchange: u64, part: Answer) {
        let sender = lock(&self.0.awaiting).get(&exchange).cloned();
        if let Some(sender) = sender {
            let _ = sender.send(part).await;
        }
    }
}

impl Drop for Answers {
    fn drop(&mut self) {
        self.0.close();
    }
}

#[derive(Default)]
pub struct Interceptors {
    all: Mutex<Vec<Arc<Interceptor>>>,
    exchanges: AtomicU64,
}

impl Interceptors {
    pub fn add(&self, interest: Interest) -> (Events, Answers) {
        let (events, queue) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(MAX_QUEUED_EVENTS));
        let interceptor =
            Arc::new(Interceptor { interest, events, room, awaiting: Mutex::default() });
        lock(&self.all).push(interceptor.clone());
        (Events { queue, interceptor: interceptor.clone() }, Answers(interceptor))
    }

    pub fn close(&self) {
        self.live().iter().for_each(|each| each.close());
    }

    pub fn want(&self, to: &Destination) -> bool {
        self.live().iter().any(|each| each.wants(to))
    }

    pub fn answer(&self, to: &Destination) -> bool {
        self.live().iter().any(|each| each.answers(to))
    }

    pub fn answer_some_port_of(&self, host: &Host) -> bool {
        self.live().iter().flat_map(|each| &each.interest.answer).any(|p| p.covers(host))
    }

    /// Opens an exchange. Of several clients that would answer it, the earliest does.
    pub fn begin(&self, to: &Destination) -> (Audience, Option<mpsc::Receiver<Answer>>) {
        let exchange = self.exchanges.fetch_add(1, Ordering::Relaxed) + 1;
        let mut answer = None;
        let mut members = Vec::new();
        for interceptor in self.live().into_iter().filter(|each| each.wants(to)) {
            let is_answering = answer.is_none() && interceptor.answers(to);
            if is_answering {
                answer = Some(interceptor.await_answer(exchange));
            }
            members.push(Member { interceptor, is_answering });
        }
        (Audience { exchange, members }, answer)
    }

    fn live(&self) -> Vec<Arc<Interceptor>> {
        let mut all = lock(&self.all);
        all.retain(|each| !each.room.is_closed());
        all.clone()
    }
}

/// The clients that hear of one exchange.
#[derive(Clone)]
pub struct Audience {
    exchange: u64,
    members: Vec<Member>,
}

#[derive(Clone)]
struct Member {
    interceptor: Arc<Interceptor>,
    is_answering: bool,
}

impl Audience {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub async fn tell(&self, event: Event) {
        for Member { interceptor, is_answering } in &self.members {
            let mut event = event.clone();
            match &mut event {
                Event::Request { needs_answer, .. } => *needs_answer = *is_answering,
                Event::RequestBody(_) if *is_answering => {}
                Event::RequestBody(_) | Event::ResponseBody(_) if !interceptor.interest.bodies => {
                    continue;
                }
                _ => {}
            }
            if let Ok(place) = interceptor.room.clone().acquire_owned().await {
                let _ = interceptor.events.send(Some((self.exchange, event, Some(place))));
            }
        }
    }

    pub fn tell_end(&self, end: &Event) {
        for member in &self.members {
            let _ = member.interceptor.events.send(Some((self.exchange, end.clone(), None)));
        }
    }
}
