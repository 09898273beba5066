//! An OTLP receiver for gRPC and HTTP, which answers as the test tells it to.

use std::convert::Infallible;
use std::io::Read;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsPartialSuccess, ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use prost::Message;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;
use tonic::Code;
use tonic_types::{ErrorDetails, StatusExt};

use crate::{Profiles, Samples};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Answer {
    #[default]
    Accept,
    /// Accepts, and keeps only the size.
    Discard,
    Unavailable,
    /// Asks for a second's pause.
    TooMany,
    /// As a login page would.
    WebPage,
    Unauthorized,
    Hang,
    RejectSome,
    /// As a Collector does that has no pipeline for them.
    NoProfiles,
    /// Refuses requests of more bytes than this.
    Limit(usize),
}

#[derive(Clone, Debug)]
pub struct Received {
    pub path: String,
    pub headers: HeaderMap,
    pub bytes: usize,
    pub accepted: bool,
    /// And not only a program's own metrics.
    pub has_containers: bool,
    pub time: Instant,
}

#[derive(Default)]
struct State {
    answer: Answer,
    requests: Vec<Received>,
    samples: Samples,
    profiles: Profiles,
}

/// An authority, and a certificate from it that serves both the server and the client.
pub struct Tls {
    pub authority: String,
    pub certificate: String,
    pub key: String,
    acceptor: TlsAcceptor,
}

impl Tls {
    /// The server demands a client certificate.
    pub fn for_host(host: &str) -> Self {
        let mut params = rcgen::CertificateParams::default();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
        let authority =
            rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap())
                .unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = rcgen::CertificateParams::new([host.into()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();

        #[expect(deprecated, reason = "it is the provider that the agent has")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut roots = rustls::RootCertStore::empty();
        roots.add(authority.der().clone()).unwrap();
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
                .build()
                .unwrap();
        let mut config = (rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap())
        .with_client_cert_verifier(verifier)
        .with_single_cert(
            vec![certificate.der().clone()],
            PrivateKeyDer::try_from(key.serialize_der()).unwrap(),
        )
        .unwrap();
        config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
        Self {
            authority: authority.pem(),
            certificate: certificate.pem(),
            key: key.serialize_pem(),
            acceptor: Arc::new(config).into(),
        }
    }
}

pub struct Collector {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    running: Option<(oneshot::Sender<()>, std::thread::JoinHandle<()>)>,
}

impl Collector {
    pub fn start(ip: impl Into<IpAddr>, tls: Option<&Tls>) -> Self {
        let mut collector =
            Self { address: (ip.into(), 0).into(), state: Arc::default(), running: None };
        collector.come_back(tls);
        collector
    }

    /// Closes the port and every connection.
    pub fn go_down(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().ok();
        }
    }

    pub fn come_back(&mut self, tls: Option<&Tls>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind(self.address)).unwrap();
        self.address = listener.local_addr().unwrap();
        runtime.spawn(serve(listener, tls.map(|it| it.acceptor.clone()), Arc::clone(&self.state)));
        let (stop, stopped) = oneshot::channel();
        self.running = Some((stop, std::thread::spawn(move || drop(runtime.block_on(stopped)))));
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Gives what has come, and forgets it.
    pub fn take_samples(&self) -> Samples {
        std::mem::take(&mut self.state.lock().unwrap().samples)
    }

    pub fn answer(&self, answer: Answer) {
        self.state.lock().unwrap().answer = answer;
    }

    pub fn requests(&self) -> Vec<Received> {
        self.state.lock().unwrap().requests.clone()
    }

    pub fn samples(&self) -> Samples {
        self.state.lock().unwrap().samples.clone()
    }

    pub fn profiles(&self) -> Profiles {
        self.state.lock().unwrap().profiles.clone()
    }

    pub fn samples_with(&self, key: &str, value: &str) -> Samples {
        self.state.lock().unwrap().samples.with(key, value)
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.go_down();
    }
}

async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<Mutex<State>>) {
    while let Ok((stream, _)) = listener.accept().await {
        let (tls, state) = (tls.clone(), Arc::clone(&state));
        stream.set_nodelay(true).ok();
        tokio::spawn(async move {
            let service =
                hyper::service::service_fn(|request| receive(request, Arc::clone(&state)));
            let server = auto::Builder::new(TokioExecutor::new());
            match tls {
                Some(tls) => {
                    server.serve_connection(TokioIo::new(tls.accept(stream).await?), service).await
                }
                None => server.serve_connection(TokioIo::new(stream), service).await,
            }
        });
    }
}

async fn receive(
    request: Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> hyper::Result<Response<BoxBody<Bytes, Infallible>>> {
    let (head, body) = request.into_parts();
    let mut body = body.collect().await?.to_bytes();
    let grpc = head.headers["content-type"] == "application/grpc";
    let gzip =
        if grpc { body.split_to(5)[0] == 1 } else { head.headers.contains_key("content-encoding") };
    if gzip {
        let mut plain = Vec::new();
        flate2::read::GzDecoder::new(&*body).read_to_end(&mut plain).unwrap();
        body = plain.into();
    }
    let answer = state.lock().unwrap().answer;
    let is_profile = head.uri.path().contains("v1development");
    let (status, code, message) = match answer {
        Answer::NoProfiles if is_profile => (404, Code::Unimplemented, "unknown service"),
        Answer::Unavailable | Answer::Hang => (503, Code::Unavailable, "busy"),
        Answer::TooMany => (429, Code::ResourceExhausted, "slow down"),
        Answer::WebPage => (203, Code::Unavailable, "log in"),
        Answer::Unauthorized => (401, Code::Unauthenticated, "who are you"),
        Answer::Limit(limit) if body.len() > limit => {
            (413, Code::ResourceExhausted, "received message larger than max")
        }
        _ => (200, Code::Ok, ""),
    };
    {
        let mut state = state.lock().unwrap();
        state.requests.push(Received {
            path: head.uri.path().into(),
            headers: head.headers,
            bytes: body.len(),
            accepted: status == 200,
            has_containers: body.windows(12).take(2000).any(|it| it == b"container.id"),
            time: Instant::now(),
        });
        match is_profile {
            _ if status != 200 || answer == Answer::Discard => {}
            true => state.profiles.add(Message::decode(body).unwrap()),
            false => state.samples.add(ExportMetricsServiceRequest::decode(body).unwrap()),
        }
    }
    if answer == Answer::Hang {
        std::future::pending::<()>().await;
    }
    let rejection =
        ExportMetricsPartialSuccess { rejected_data_points: 1, error_message: "too old".into() };
    let reply = ExportMetricsServiceResponse {
        partial_success: (answer == Answer::RejectSome).then_some(rejection),
    }
    .encode_to_vec();
    let pause = (answer == Answer::TooMany).then_some(Duration::from_secs(1));
    if !grpc {
        let response = Response::builder().status(status);
        let (response, reply) = match pause {
            Some(pause) => (response.header("retry-after", pause.as_secs()), reply),
            None if answer == Answer::WebPage => {
                (response.header("content-type", "text/html"), message.into())
            }
            None => (response, reply),
        };
        return Ok(response.body(Full::from(reply).boxed()).unwrap());
    }
    let framed = [&[0][..], &(reply.len() as u32).to_be_bytes(), &reply].concat();
    let mut trailers = HeaderMap::new();
    let details = pause.map_or_else(ErrorDetails::new, |_| ErrorDetails::with_retry_info(pause));
    tonic::Status::with_error_details(code, message, details).add_header(&mut trailers).unwrap();
    let body = Full::from(if status == 200 { framed } else { Vec::new() })
        .with_trailers(std::future::ready(Some(Ok(trailers))));
    Ok(Response::builder().header("content-type", "application/grpc").body(body.boxed()).unwrap())
}
