//! What the Collector's answer means, by the OTLP specification.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};
use podpmu_crds::printable;
use prost::Message;
use tonic::Code;
use tonic_types::StatusExt;

const CHECK_ADDRESS: &str = "Check that a Collector listens there, with that protocol (usually grpc on \
    4317 and http/protobuf on 4318), and with TLS only for https. The chart's otlp.endpoint or \
    OTEL_EXPORTER_OTLP_ENDPOINT sets the address.";
const CHECK_CREDENTIALS: &str =
    "Check the credentials in the chart's otlp.headersSecret or OTEL_EXPORTER_OTLP_HEADERS.";
const CHECK_CERTIFICATES: &str = "Check the certificates in the chart's otlp.tls or OTEL_EXPORTER_OTLP_CERTIFICATE, \
    and that they name this host.";
pub const CHECK_COLLECTOR: &str = "Look at the Collector's log.";

#[derive(Debug, PartialEq)]
pub enum Next {
    /// Send it again, and no sooner than this.
    Retry(Duration),
    /// Send it in smaller requests.
    Split,
    Drop,
}

#[derive(Debug)]
pub struct Failure {
    pub next: Next,
    pub cause: String,
    pub remedy: &'static str,
}

impl Failure {
    fn new(next: Next, cause: &str, remedy: &'static str) -> Self {
        Self { next, cause: printable(cause.trim_end_matches(['.', ':', ' ', '\n']), 300), remedy }
    }

    /// Whether a server answered, and has no such service or path.
    pub fn is_unknown_service(&self) -> bool {
        self.next == Next::Drop && self.remedy == CHECK_ADDRESS
    }

    /// No answer came.
    pub fn unreachable(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |it| it.source())
            .last()
            .unwrap_or(error)
            .to_string();
        let remedy = if cause.to_lowercase().contains("certificate") {
            CHECK_CERTIFICATES
        } else {
            CHECK_ADDRESS
        };
        Self::new(Next::Retry(Duration::ZERO), &cause, remedy)
    }

    pub fn timed_out(timeout: Duration) -> Self {
        Self::new(
            Next::Retry(Duration::ZERO),
            &format!("no answer within {timeout:?}"),
            CHECK_ADDRESS,
        )
    }

    /// As from a login page, or from an ingress that sends every path to some application.
    pub fn web_page() -> Self {
        Self::new(Next::Retry(Duration::ZERO), "it answered with a web page", CHECK_ADDRESS)
    }

    pub fn of_grpc(status: &tonic::Status) -> Self {
        // Only a status that tonic made from a connection's error has a source.
        if let Some(error) = std::error::Error::source(status) {
            return Self::unreachable(error);
        }
        let delay =
            status.get_details_retry_info().map(|info| info.retry_delay.unwrap_or_default());
        let too_large =
            ["larger than max", "too large"].iter().any(|words| status.message().contains(words));
        let (next, remedy) = match status.code() {
            Code::ResourceExhausted | Code::OutOfRange if too_large => {
                (Next::Split, CHECK_COLLECTOR)
            }
            Code::ResourceExhausted => (delay.map_or(Next::Drop, Next::Retry), CHECK_COLLECTOR),
            Code::Cancelled
            | Code::DeadlineExceeded
            | Code::Aborted
            | Code::OutOfRange
            | Code::Unavailable
            | Code::DataLoss => (Next::Retry(delay.unwrap_or_default()), CHECK_COLLECTOR),
            Code::Unauthenticated | Code::PermissionDenied => (Next::Drop, CHECK_CREDENTIALS),
            Code::Unimplemented => (Next::Drop, CHECK_ADDRESS),
            _ => (Next::Drop, CHECK_COLLECTOR),
        };
        Self::new(next, &format!("it answered {:?}: {}", status.code(), status.message()), remedy)
    }

    pub fn of_http(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let delay = headers.get(http::header::RETRY_AFTER).and_then(|value| {
            let text = value.to_str().ok()?;
            let until =
                || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
            text.parse().ok().map(Duration::from_secs).or_else(until)
        });
        let (next, remedy) = match status.as_u16() {
            429 | 502..=504 => (Next::Retry(delay.unwrap_or_default()), CHECK_COLLECTOR),
            413 => (Next::Split, CHECK_COLLECTOR),
            401 | 403 => (Next::Drop, CHECK_CREDENTIALS),
            300..=399 | 404 | 405 | 415 => (Next::Drop, CHECK_ADDRESS),
            _ => (Next::Drop, CHECK_COLLECTOR),
        };
        let message = tonic_types::Status::decode(body)
            .map_or_else(|_| String::from_utf8_lossy(body).into(), |it| it.message);
        // The Collector itself answers 400 to a body above its limit.
        let next = if message.contains("body too large") { Next::Split } else { next };
        Self::new(next, &format!("it answered {status}: {message}"), remedy)
    }
}

#[cfg(test)]
mod tests {
    use tonic::Status;
    use tonic_types::ErrorDetails;

    use super::*;

    const NOW: Next = Next::Retry(Duration::ZERO);

    #[test]
    fn only_the_specified_grpc_codes_are_retried() {
        let retried =
            (1..=16).filter(|&code| Failure::of_grpc(&Status::new(code.into(), "")).next == NOW);
        assert_eq!(retried.collect::<Vec<_>>(), [1, 4, 10, 11, 14, 15]);
        let wait = Duration::from_secs(7);
        let throttled = Status::with_error_details(
            Code::ResourceExhausted,
            "",
            ErrorDetails::with_retry_info(Some(wait)),
        );
        assert_eq!(Failure::of_grpc(&throttled).next, Next::Retry(wait));
        let large = Status::resource_exhausted("grpc: received message larger than max (9 vs. 4)");
        assert_eq!(Failure::of_grpc(&large).next, Next::Split);
    }

    #[test]
    fn only_the_specified_http_codes_are_retried() {
        let next = |code, headers: &HeaderMap| {
            Failure::of_http(StatusCode::from_u16(code).unwrap(), headers, b"").next
        };
        let retried = (300..600).filter(|&code| next(code, &HeaderMap::new()) == NOW);
        assert_eq!(retried.collect::<Vec<_>>(), [429, 502, 503, 504]);
        let after =
            |text: &str| HeaderMap::from_iter([(http::header::RETRY_AFTER, text.parse().unwrap())]);
        assert_eq!(next(429, &after("7")), Next::Retry(Duration::from_secs(7)));
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!(matches!(next(503, &after(&date)), Next::Retry(wait) if wait.as_secs() > 3000));
    }
}
