//! The way to the Collector.

mod connector;
mod sdk;
mod settings;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
pub use sdk::OwnMetrics;
pub use settings::{Settings, Signal};
use tonic::transport::{Channel, Endpoint};
use tower::BoxError;

use self::connector::Connector;
use self::settings::Protocol;

pub const USER_AGENT: &str = concat!("podpmu/", env!("CARGO_PKG_VERSION"));
const MAX_ANSWER_BYTES: usize = 4 << 20;

pub struct Collector {
    pub settings: Settings,
    pub connection: Connection,
}

pub enum Connection {
    Grpc(Channel),
    Http(HttpClient),
}

#[derive(Clone, Debug)]
pub struct HttpClient(Box<Client<Connector, Full<Bytes>>>);

impl HttpClient {
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        let (head, body) = self.0.request(request.map(Full::new)).await?.into_parts();
        Ok(Response::from_parts(
            head,
            Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes(),
        ))
    }
}

impl Collector {
    /// Checks the settings. It connects only when something is first sent.
    pub fn from_environment(signal: Signal) -> anyhow::Result<Self> {
        let settings = Settings::from_environment(signal)?;
        let connector = Connector::new(&settings)?;
        let connection = match settings.protocol {
            Protocol::Grpc => Connection::Grpc(
                Endpoint::from(settings.url.clone())
                    .user_agent(USER_AGENT)?
                    // The SDK leaves that to the channel, and would wait for an answer for ever.
                    .timeout(settings.timeout)
                    .connect_with_connector_lazy(connector),
            ),
            Protocol::Http => Connection::Http(HttpClient(Box::new(
                Client::builder(TokioExecutor::new()).build(connector),
            ))),
        };
        Ok(Self { settings, connection })
    }
}
