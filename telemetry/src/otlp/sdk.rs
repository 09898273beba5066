//! Exports a component's own metrics with the OpenTelemetry SDK.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use opentelemetry::KeyValue;
use opentelemetry_http::HttpError;
use opentelemetry_otlp::{
    MetricExporter, Protocol, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use tokio::runtime::Handle;

use super::{Collector, Connection, HttpClient};

impl Collector {
    /// From here on, the global meter's instruments are exported.
    pub fn export_own_metrics(
        &self,
        service: &'static str,
        instance: String,
        attributes: Vec<KeyValue>,
    ) -> anyhow::Result<OwnMetrics> {
        // The exporter reads the headers and the compression from the environment by itself.
        let builder = MetricExporter::builder();
        let exporter = match &self.connection {
            Connection::Grpc(channel) => {
                builder.with_tonic().with_channel(channel.clone()).build()?
            }
            Connection::Http(client) => builder
                .with_http()
                .with_protocol(Protocol::HttpBinary)
                .with_endpoint(self.settings.url.to_string())
                .with_http_client(OnRuntime {
                    client: client.clone(),
                    runtime: Handle::current(),
                    timeout: self.settings.timeout,
                })
                .build()?,
        };
        let resource = Resource::builder_empty()
            .with_attributes(attributes)
            .with_service_name(service)
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
            .with_attribute(KeyValue::new("service.instance.id", instance))
            .build();
        let provider =
            SdkMeterProvider::builder().with_resource(resource).with_periodic_exporter(exporter);
        let provider = provider.build();
        opentelemetry::global::set_meter_provider(provider.clone());
        Ok(OwnMetrics(provider))
    }
}

pub struct OwnMetrics(SdkMeterProvider);

impl OwnMetrics {
    /// Sends their last values, unless that takes long.
    pub async fn finish(self) {
        // It blocks, and the sending needs this thread.
        let flush = tokio::task::spawn_blocking(move || self.0.force_flush());
        tokio::time::timeout(Duration::from_secs(1), flush).await.ok();
    }
}

/// The SDK exports from a thread of its own, which has no tokio runtime.
#[derive(Debug)]
struct OnRuntime {
    client: HttpClient,
    runtime: Handle,
    timeout: Duration,
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for OnRuntime {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (client, timeout) = (self.client.clone(), self.timeout);
        self.runtime
            .spawn(async move { tokio::time::timeout(timeout, client.send(request)).await? })
            .await?
    }
}
