//! Answers the kubelet's probes, and tells nothing else.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, stream};
use http::{Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

const PORT: u16 = 8081;
/// Any pod can connect, and must not use up the descriptors that counting needs.
const MAX_CONNECTIONS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Probes {
    ready: Arc<AtomicBool>,
}

impl Probes {
    /// It answers from the caller's one thread, so `/livez` goes silent if that is stuck.
    pub async fn serve(address: Option<IpAddr>) -> anyhow::Result<Self> {
        let probes = Self::default();
        let Some(address) = address else { return Ok(probes) };
        let listener = (TcpListener::bind((address, PORT)).await)
            .with_context(|| format!("cannot answer probes on {address}, port {PORT}"))?;
        let accepted = stream::poll_fn(move |context| listener.poll_accept(context).map(Some));
        let served = probes.clone();
        tokio::spawn(accepted.for_each_concurrent(MAX_CONNECTIONS, move |connection| {
            let probes = served.clone();
            async move {
                match connection {
                    Ok((socket, _)) => probes.converse(socket).await,
                    Err(_) => tokio::time::sleep(PATIENCE).await,
                }
            }
        }));
        Ok(probes)
    }

    /// For good: a later outage of the API server or the Collector is no fault of this pod.
    pub fn set_ready(&self) {
        self.ready.store(true, Ordering::Relaxed);
    }

    async fn converse(&self, socket: TcpStream) {
        let service = service_fn(|request: Request<_>| {
            let mut response = Response::new(String::new());
            *response.status_mut() = match request.uri().path() {
                "/readyz" if !self.ready.load(Ordering::Relaxed) => StatusCode::SERVICE_UNAVAILABLE,
                "/readyz" | "/livez" => StatusCode::OK,
                _ => StatusCode::NOT_FOUND,
            };
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let serving =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
        tokio::time::timeout(PATIENCE, serving).await.ok();
    }
}
