//! Sends one encoded request, over gRPC or HTTP.

use bytes::{BufMut, Bytes};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderValue, Request};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceResponse as Answer;
use podpmu_telemetry::otlp::{self, Collector, Connection, HttpClient};
use prost::Message;
use tonic::Status;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;

use super::reply::Failure;
use crate::export::gzip;

/// The answer to profiles has the same fields as that to metrics.
pub struct Transport(pub Collector);

impl Transport {
    pub async fn send(&self, request: Bytes) -> Result<Answer, Failure> {
        let sending = async {
            match &self.0.connection {
                Connection::Grpc(channel) => self.send_grpc(channel, request).await,
                Connection::Http(client) => self.send_http(client, request).await,
            }
        };
        let timeout = self.0.settings.timeout;
        tokio::time::timeout(timeout, sending)
            .await
            .unwrap_or_else(|_| Err(Failure::timed_out(timeout)))
    }

    async fn send_grpc(&self, channel: &Channel, body: Bytes) -> Result<Answer, Failure> {
        let mut client =
            tonic::client::Grpc::new(channel.clone()).accept_compressed(CompressionEncoding::Gzip);
        if self.0.settings.gzip {
            client = client.send_compressed(CompressionEncoding::Gzip);
        }
        client.ready().await.map_err(|error| Failure::unreachable(&error))?;
        let mut request = tonic::Request::new(body);
        *request.metadata_mut() = MetadataMap::from_headers(self.0.settings.headers.clone());
        let answer = client
            .unary(
                request,
                PathAndQuery::from_static(self.0.settings.signal.grpc_method()),
                Preencoded,
            )
            .await;
        answer.map(tonic::Response::into_inner).map_err(|status| Failure::of_grpc(&status))
    }

    async fn send_http(&self, client: &HttpClient, body: Bytes) -> Result<Answer, Failure> {
        let mut request = Request::new(body);
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = self.0.settings.url.clone();
        *request.headers_mut() = self.0.settings.headers.clone();
        request
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(otlp::USER_AGENT));
        if self.0.settings.gzip {
            request.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            *request.body_mut() =
                gzip(request.body()).map_err(|error| Failure::unreachable(&error))?.into();
        }
        let response = client.send(request).await.map_err(|error| Failure::unreachable(&*error))?;
        if !response.status().is_success() {
            return Err(Failure::of_http(response.status(), response.headers(), response.body()));
        }
        // Some servers that take OTLP answer with nothing, or in JSON.
        let kind = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        if kind.is_some_and(|it| it.starts_with(b"text/html")) && !response.body().is_empty() {
            return Err(Failure::web_page());
        }
        Ok(Answer::decode(response.into_body()).unwrap_or_default())
    }
}

/// A gRPC codec for requests that are encoded already.
struct Preencoded;

impl Codec for Preencoded {
    type Encode = Bytes;
    type Decode = Answer;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Preencoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, request: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&request);
        Ok(())
    }
}

impl Decoder for Preencoded {
    type Item = Answer;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<Answer>, Status> {
        Answer::decode(bytes).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}
