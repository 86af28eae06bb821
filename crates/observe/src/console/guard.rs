//! Keeps other web sites away from the console, which has no login.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];
const LONGEST_QUERY: usize = 2048;

pub(super) async fn guard(
    State(names): State<Arc<[String]>>,
    request: Request,
    next: Next,
) -> Response {
    let host = request.headers().get(header::HOST).map(HeaderValue::as_bytes);
    let mut response = if !host.is_some_and(|host| is_ours(host, &names)) {
        let refusal = "The console answers to localhost and to IP addresses. To reach it by \
            another name, start the scheduler with --console-host NAME.\n";
        (StatusCode::MISDIRECTED_REQUEST, refusal).into_response()
    } else if request.uri().query().is_some_and(|query| query.len() > LONGEST_QUERY) {
        let refusal = format!("The query is longer than the limit of {LONGEST_QUERY} bytes.\n");
        (StatusCode::URI_TOO_LONG, refusal).into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Guards against DNS rebinding: another site can point its own host name at our address, but its
/// `Host` header then has that name, and not an IP address.
fn is_ours(host: &[u8], names: &[String]) -> bool {
    let Ok(authority) = Authority::try_from(host) else { return false };
    let host = authority.host().trim_end_matches('.');
    let is_named = |name: &str| name.eq_ignore_ascii_case(host);
    !authority.as_str().contains('@')
        && (host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || is_named("localhost")
            || names.iter().any(|name| is_named(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_and_known_names_are_ours() {
        let is_ours = |host: &str| is_ours(host.as_bytes(), &["gpus.example.com".to_owned()]);
        for host in ["localhost:80", "LocalHost.", "127.0.0.1:1", "[::1]:1", "GPUs.example.com"] {
            assert!(is_ours(host), "{host}");
        }
        for host in ["", "example.com", "localhost.example.com", "127.0.0.1.example.com:1"] {
            assert!(!is_ours(host), "{host}");
        }
        assert!(!is_ours("example.com@localhost") && !is_ours("local host"));
    }
}
