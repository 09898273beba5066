# An OpenTelemetry Collector that passes podpmu's metrics on to Prometheus or Mimir:
#   METRICS_URL=http://prometheus.monitoring:9090/api/v1/otlp otelcol --config config.yaml
# For Mimir the URL ends in /otlp.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "0.0.0.0:4317"}
      http: {endpoint: "0.0.0.0:4318"}

processors:
  batch: {send_batch_max_size: 8192}

exporters:
  otlphttp:
    endpoint: ${env:METRICS_URL}
    # One request at a time, since by default both stores refuse a point that is out of order.
    sending_queue: {num_consumers: 1}

service:
  pipelines:
    metrics: {receivers: [otlp], processors: [batch], exporters: [otlphttp]}
