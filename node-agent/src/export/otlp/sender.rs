//! Empties the outbox, with the specification's retries.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use podpmu_crds::{Gap, printable};
use podpmu_telemetry::otlp::Signal;
use tokio::sync::Notify;

use super::outbox::{Line, Outbox};
use super::reply::{CHECK_COLLECTOR, Next};
use super::transport::Transport;
use super::{EXPORT_FAILING, PROFILES_REFUSED};
use crate::export::Health;

/// Well under gRPC's usual 4 MiB, and under the 1 MiB of a stock nginx.
const MAX_REQUEST_BYTES: usize = 256 << 10;
/// How many containers that have ended may wait. Like the live ones, each has a first and a last report.
const MAX_ENDED: usize = 2048;
/// Nothing makes up for the last totals.
const LAST_TRIES: usize = 4;
const PROFILES_BACKLOG_BYTES: usize = 8 << 20;
const ENABLE_PROFILES: &str = "Give the Collector a pipeline for profiles, and the feature gate \
    service.profilesSupport, or point OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT elsewhere. Metrics go on.";
/// A Collector cannot ask for a longer pause than this.
const MAX_PAUSE: Duration = Duration::from_secs(300);

struct Shared {
    outbox: RefCell<Outbox>,
    wake: Notify,
    gap: RefCell<Option<Gap>>,
    gap_changed: Notify,
    closing: Cell<bool>,
    /// A later request that arrives does not undo that.
    lost_while_closing: Cell<bool>,
    health: Health,
}

/// The engine's end.
#[derive(Clone)]
pub struct Queue(Rc<Shared>);

pub struct Sender {
    shared: Rc<Shared>,
    transport: Transport,
    request_limit: usize,
}

pub fn pair(transport: Transport) -> (Queue, Sender) {
    let shared = Rc::new(Shared {
        outbox: RefCell::default(),
        wake: Notify::new(),
        gap: RefCell::default(),
        gap_changed: Notify::new(),
        closing: Cell::new(false),
        lost_while_closing: Cell::new(false),
        health: Health::new(),
    });
    // Requests of profiles cannot be joined, since each has its own dictionary.
    let request_limit =
        if transport.0.settings.signal == Signal::Metrics { MAX_REQUEST_BYTES } else { 0 };
    (Queue(Rc::clone(&shared)), Sender { shared, transport, request_limit })
}

impl Queue {
    pub fn put(&self, line: Line, request: Vec<u8>, irreplaceable: bool) {
        self.0.outbox.borrow_mut().put(line, request, irreplaceable);
        self.0.wake.notify_one();
    }

    /// For a request that no later one makes up for.
    pub fn put_whole(&self, request: Vec<u8>) {
        self.put(Line { workload: 0, is_partial: false }, request, true);
        let room = self.0.outbox.borrow().newest_within(PROFILES_BACKLOG_BYTES);
        self.truncate(room);
    }

    pub fn limit(&self, live_workloads: usize) {
        self.truncate(2 * (live_workloads + MAX_ENDED));
    }

    fn truncate(&self, limit: usize) {
        let dropped = self.0.outbox.borrow_mut().truncate(limit);
        if dropped > 0 {
            self.0.health.dropped("backlog", dropped);
        }
    }

    /// Why the last request did not arrive whole.
    pub fn gap(&self) -> Option<Gap> {
        self.0.gap.borrow().clone()
    }

    pub fn is_failing(&self) -> bool {
        self.0.lost_while_closing.get() || self.gap().is_some_and(|it| it.reason == EXPORT_FAILING)
    }

    pub async fn gap_changed(&self) {
        self.0.gap_changed.notified().await;
    }

    /// Makes the sender try what is left a few times, and return.
    pub fn close(&self) {
        self.0.closing.set(true);
        self.0.wake.notify_one();
    }
}

fn backoff() -> ExponentialBackoff {
    let builder = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(250))
        .with_max_delay(Duration::from_secs(5));
    builder.with_jitter().without_max_times().build()
}

impl Sender {
    pub async fn run(mut self) {
        let mut delays = backoff();
        while !self.shared.closing.get() {
            match self.send_waiting().await {
                None => {
                    delays = backoff();
                    self.shared.wake.notified().await;
                }
                Some(asked) => self.pause(asked, delays.next().unwrap_or(MAX_PAUSE)).await,
            }
        }
        let mut delays = backoff().take(LAST_TRIES - 1);
        while let Some((asked, own)) = self.send_waiting().await.zip(delays.next()) {
            tokio::time::sleep(asked.max(own)).await;
        }
    }

    /// Closing cuts our own delay short, but not one that the Collector asked for.
    async fn pause(&self, asked: Duration, own: Duration) {
        let closed = async {
            while !self.shared.closing.get() {
                self.shared.wake.notified().await;
            }
        };
        let (_closed_or_waited, ()) = tokio::join!(
            tokio::time::timeout(own, closed),
            tokio::time::sleep(asked.min(MAX_PAUSE))
        );
    }

    /// Sends until nothing waits, or returns the pause that a failure asks for.
    async fn send_waiting(&mut self) -> Option<Duration> {
        loop {
            let batch = self.shared.outbox.borrow_mut().take(self.request_limit);
            if batch.is_empty() {
                return None;
            }
            let request = Vec::from_iter(batch.iter().map(|entry| entry.bytes.as_slice())).concat();
            let size = request.len();
            let result = self.transport.send(request.into()).await;
            let mut outbox = self.shared.outbox.borrow_mut();
            let failure = match result {
                Ok(answer) => {
                    outbox.finish(&batch);
                    let rejection = answer.partial_success.filter(|it| it.rejected_data_points > 0);
                    let cause = rejection.map(|it| {
                        self.shared.health.rejected(it.rejected_data_points.unsigned_abs());
                        self.note_loss();
                        format!("it rejected some data: {}", printable(&it.error_message, 300))
                    });
                    self.set_gap(cause.map(|cause| (cause, CHECK_COLLECTOR)));
                    continue;
                }
                Err(failure) => failure,
            };
            self.shared.health.export_failed();
            if failure.next == Next::Split && batch.len() > 1 {
                self.request_limit = size / 2;
                outbox.put_back(batch);
                continue;
            }
            let lacks_profiles = self.transport.0.settings.signal == Signal::Profiles
                && failure.is_unknown_service();
            self.set_gap(Some((
                failure.cause,
                if lacks_profiles { ENABLE_PROFILES } else { failure.remedy },
            )));
            if let Next::Retry(pause) = failure.next {
                outbox.put_back(batch);
                return Some(pause);
            }
            outbox.finish(&batch);
            self.shared.health.dropped("refused", batch.len());
            if !lacks_profiles {
                self.note_loss();
            }
        }
    }

    fn note_loss(&self) {
        self.shared.lost_while_closing.set(self.shared.closing.get());
    }

    /// The first cause stands for as long as the remedy is the same, since causes can hold
    /// numbers that differ each time, and every change is logged and written to the cluster.
    fn set_gap(&self, trouble: Option<(String, &str)>) {
        let mut gap = self.shared.gap.borrow_mut();
        if gap.as_ref().map(|gap| gap.remedy.as_str()) == trouble.as_ref().map(|it| it.1) {
            return;
        }
        let destination = self.transport.0.settings.destination();
        let what =
            if self.transport.0.settings.signal == Signal::Profiles { "profiles " } else { "" };
        *gap = trouble.map(|(cause, remedy)| {
            let reason = if remedy == ENABLE_PROFILES { PROFILES_REFUSED } else { EXPORT_FAILING };
            Gap::new(reason, format!("cannot export {what}to {destination}: {cause}"), remedy)
        });
        match &*gap {
            Some(gap) => tracing::warn!("{gap}"),
            None => tracing::info!("exporting {what}to {destination} again"),
        }
        self.shared.gap_changed.notify_one();
    }
}
