//! The client that is attached to a session.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use dynocap_guest_protocol::TerminalSize;
use dynocap_guest_protocol::control_request::Action;
use tokio::sync::{mpsc, watch};

use super::{CHUNK_BYTES, Event, QUEUED_EVENTS, Session, State};
use crate::sandbox::Input;

/// A client's attachment to a session. Dropping the viewer detaches the client.
pub struct Viewer {
    pub session: Arc<Session>,
    /// Changes when another viewer replaces this viewer.
    generation: watch::Receiver<u64>,
    backlog: VecDeque<Event>,
    events: mpsc::Receiver<Event>,
    has_sent_start: bool,
}

impl Viewer {
    pub(super) async fn first(session: Arc<Session>) -> Self {
        let mut state = session.state.lock().await;
        Self::register(&session, &mut state)
    }

    fn register(session: &Arc<Session>, state: &mut State) -> Self {
        session.viewer_generation.send_modify(|generation| *generation += 1);
        let (session, generation) = (session.clone(), session.viewer_generation.subscribe());
        let events = state.listen();
        Self { session, generation, backlog: VecDeque::new(), events, has_sent_start: false }
    }

    /// Returns the next event. The last event is `Replaced` or `Ended`. This method is cancel-safe.
    pub async fn next(&mut self) -> Event {
        loop {
            if self.is_replaced() {
                return Event::Replaced;
            }
            let event = match self.backlog.pop_front() {
                Some(event) => Some(event),
                None => self.events.recv().await,
            };
            match event {
                Some(Event::Started(_)) if std::mem::replace(&mut self.has_sent_start, true) => {}
                Some(event) => return event,
                None => {
                    let mut state = self.session.state.lock().await;
                    if !self.is_replaced() {
                        (self.backlog, self.events) = (state.catch_up_events(), state.listen());
                    }
                }
            }
        }
    }

    fn is_replaced(&self) -> bool {
        self.generation.has_changed().unwrap_or(true)
    }
}

impl Session {
    /// Attaches a new viewer, which replaces the current viewer.
    pub async fn attach(self: &Arc<Self>, size: Option<TerminalSize>) -> Viewer {
        let mut state = self.state.lock().await;
        if let Some((screen, size)) = state.screen.as_mut().zip(size) {
            screen.resize(size);
            // A full queue means that the command is not reading its terminal, so skip the resize.
            let _ = self.input.try_send(Input::Control(Action::Resize(size)));
        }
        Viewer { backlog: state.catch_up_events(), ..Viewer::register(self, &mut state) }
    }

    pub async fn type_keys(&self, keys: Bytes) {
        // The queue closes when the command ends.
        let _ = self.input.send(Input::Stdin(keys)).await;
    }

    pub async fn resize(&self, size: TerminalSize) {
        self.state.lock().await.screen.iter_mut().for_each(|screen| screen.resize(size));
        let _ = self.input.send(Input::Control(Action::Resize(size))).await;
    }
}

impl State {
    /// Creates a new event queue, and closes the previous viewer's queue.
    fn listen(&mut self) -> mpsc::Receiver<Event> {
        let (viewer, events) = mpsc::channel(QUEUED_EVENTS);
        self.viewer = Some(viewer);
        events
    }

    /// Returns the events that bring a viewer up to date.
    fn catch_up_events(&self) -> VecDeque<Event> {
        let paint = self.screen.as_ref().map(|screen| screen.repaint()).unwrap_or_default();
        let pieces = paint.as_bytes().chunks(CHUNK_BYTES).map(Bytes::copy_from_slice);
        let started = self.index.map(Event::Started).into_iter();
        started.chain(pieces.map(Event::Output)).chain(self.end.clone().map(Event::Ended)).collect()
    }
}
