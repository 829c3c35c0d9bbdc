//! The calls into Virtualization.framework. The project uses Objective-C nowhere else.
//!
//! A machine may be used only on its serial dispatch queue, where its callbacks also run. The
//! machine lives as long as the process, so the machine and the objects that must outlive a call
//! are leaked. As a result, nothing can be freed too early or on the wrong thread.
#![allow(unsafe_code)]

mod configuration;
mod delegate;

use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, mem};

use block2::RcBlock;
use dispatch2::{DispatchQueue, DispatchQueueAttr, DispatchRetained};
use objc2::rc::{Retained, autoreleasepool};
use objc2::runtime::ProtocolObject;
use objc2::{AnyThread, Message, available};
use objc2_foundation::NSError;
use objc2_virtualization::{VZVirtioSocketConnection, VZVirtioSocketDevice, VZVirtualMachine};

use self::configuration::ConfigurationError;
use self::delegate::Delegate;
use crate::Settings;
use crate::supervisor::{Event, Events, ExitReason};

const STOP_WAIT: Duration = Duration::from_secs(2);

/// Returns the reason why this Mac cannot run machines, or `None` if it can.
pub fn unsupported_reason() -> Option<&'static str> {
    if !cfg!(target_arch = "aarch64") {
        return Some("it needs Apple silicon, and a build for it");
    }
    // The newest API in use, which sets the network's MTU, came with macOS 13.
    if !available!(macos = 13.0) {
        return Some("it needs macOS 13 or later");
    }
    // SAFETY: reading this class property has no preconditions.
    let supported = unsafe { VZVirtualMachine::isSupported() };
    (!supported).then_some("this Mac offers no virtualization; it may be a virtual machine itself")
}

pub struct VirtualMachine {
    queue: DispatchRetained<DispatchQueue>,
    machine: QueueBound,
    events: Events,
    connected: Arc<AtomicBool>,
}

/// Wraps the reference to a machine so that it can be sent to the machine's dispatch queue.
#[derive(Clone, Copy)]
struct QueueBound(&'static VZVirtualMachine);

// SAFETY: only `VirtualMachine::on_queue` uses the reference, and does so on the machine's queue.
unsafe impl Send for QueueBound {}

impl QueueBound {
    // Calling a method makes a closure capture the whole wrapper instead of the inner reference.
    fn get(self) -> &'static VZVirtualMachine {
        self.0
    }
}

impl VirtualMachine {
    /// Starts booting the machine. The outcome is reported to `events`.
    pub fn start(settings: &Settings, events: Events) -> Result<Self, ConfigurationError> {
        let queue = DispatchQueue::new("dynocap.machine", DispatchQueueAttr::SERIAL);
        let machine = autoreleasepool(|_| {
            let configuration = configuration::validated(settings)?;
            // SAFETY: the configuration is valid and the queue is serial. The initialiser is the
            // only call that may be made outside the queue.
            Ok::<_, ConfigurationError>(unsafe {
                VZVirtualMachine::initWithConfiguration_queue(
                    VZVirtualMachine::alloc(),
                    &configuration,
                    &queue,
                )
            })
        })?;
        let machine = QueueBound(leak(machine));
        let this = Self { queue, machine, events: events.clone(), connected: Arc::default() };

        this.on_queue(move |machine| {
            // The machine keeps only a weak reference to its delegate, so the delegate is leaked.
            let delegate = leak(Delegate::new(events.clone()));
            let started = RcBlock::new(move |error: *mut NSError| {
                // SAFETY: the error is null, or valid during this call.
                events.report(match unsafe { error.as_ref() } {
                    None => Event::Started,
                    Some(error) => Event::Ended(ExitReason::Failed(describe(error))),
                });
            });
            // SAFETY: this code runs on the queue, and a new machine can be started. The block
            // holds only values that any thread may use and drop.
            unsafe {
                machine.setDelegate(Some(ProtocolObject::from_ref(delegate)));
                machine.startWithCompletionHandler(&started);
            }
        });
        Ok(this)
    }

    /// Starts connecting to a vsock port of the running guest. If several attempts succeed, only
    /// the first connection is kept.
    pub fn dial(&self, port: u32) {
        let (events, connected) = (self.events.clone(), self.connected.clone());
        self.on_queue(move |machine| {
            // SAFETY: this code runs on the queue.
            let device = unsafe { machine.socketDevices() }.firstObject();
            let Some(Ok(device)) = device.map(Retained::downcast::<VZVirtioSocketDevice>) else {
                let failure = ExitReason::Failed("the machine has no vsock device".to_owned());
                return events.report(Event::Ended(failure));
            };
            let answered =
                RcBlock::new(move |connection: *mut VZVirtioSocketConnection, _: *mut NSError| {
                    // SAFETY: the connection is null, or valid during this call.
                    match unsafe { connection.as_ref() }.map(stream_of) {
                        Some(Ok((stream, owner))) => {
                            if !connected.swap(true, Ordering::Relaxed) {
                                // The framework may close a connection once its object is released.
                                mem::forget(owner);
                                events.report(Event::Connected(stream));
                            }
                        }
                        Some(Err(_)) | None => events.report(Event::Refused),
                    }
                });
            // SAFETY: this code runs on the queue. The block holds only values that any thread may
            // use.
            unsafe { device.connectToPort_completionHandler(port, &answered) };
        });
    }

    /// Stops the machine without a guest shutdown, and waits briefly for the framework to release
    /// the disks.
    pub fn stop(self) {
        let (done, wait) = mpsc::channel();
        self.on_queue(move |machine| {
            let stopped = RcBlock::new(move |_: *mut NSError| {
                let _ = done.send(());
            });
            // SAFETY: this code runs on the queue, so the state cannot change between the two
            // calls.
            unsafe {
                if machine.canStop() {
                    machine.stopWithCompletionHandler(&stopped);
                }
            }
        });
        // A timeout is harmless, because the machine also ends when this process exits.
        let _ = wait.recv_timeout(STOP_WAIT);
    }

    fn on_queue(&self, work: impl FnOnce(&VZVirtualMachine) + Send + 'static) {
        let machine = self.machine;
        self.queue.exec_async(move || autoreleasepool(|_| work(machine.get())));
    }
}

/// Returns a blocking stream for the connection, and the object that keeps the connection open.
fn stream_of(
    connection: &VZVirtioSocketConnection,
) -> io::Result<(UnixStream, Retained<VZVirtioSocketConnection>)> {
    // SAFETY: this reads a property of a live object, in the callback that delivered the object.
    let descriptor = unsafe { connection.fileDescriptor() };
    if descriptor < 0 {
        return Err(io::ErrorKind::NotConnected.into());
    }
    // SAFETY: the connection owns the descriptor, and outlives this borrow.
    let borrowed = unsafe { BorrowedFd::borrow_raw(descriptor) };
    let stream = UnixStream::from(borrowed.try_clone_to_owned()?);
    stream.set_nonblocking(false)?;
    Ok((stream, connection.retain()))
}

fn leak<T: Message>(object: Retained<T>) -> &'static T {
    Box::leak(Box::new(object))
}

/// Formats an error with its causes, because the error's own description is often only "Internal
/// Virtualization error".
fn describe(error: &NSError) -> String {
    let mut text = error.localizedDescription().to_string();
    let reason = error.localizedFailureReason().map(|reason| reason.to_string());
    let causes = error.underlyingErrors().to_vec();
    for detail in reason.into_iter().chain(causes.iter().map(|cause| describe(cause))) {
        if !text.contains(&detail) {
            text = format!("{text} {detail}");
        }
    }
    text
}
