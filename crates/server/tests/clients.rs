//! Clients that are slow, silent or greedy, on a real socket.

#![allow(clippy::unwrap_used)]

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::Request;
use axum::routing::{get, post};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stowage_server::{MetricsAccess, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

const PROBE: &str = "GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n";

async fn start(access: MetricsAccess) -> SocketAddr {
    let server = Server::bind(([127, 0, 0, 1], 0).into(), None).await.unwrap();
    let address = server.address();
    let routes = Router::new()
        .route("/healthz", get("ok"))
        .route(
            "/pods",
            get(async move |request: Request| access.may_see_pods(&request).to_string()),
        )
        .route("/", post(async |body: Bytes| body.len().to_string()));
    tokio::spawn(server.serve(routes));
    address
}

async fn send(address: SocketAddr, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

/// What comes next; empty if the connection is closed.
async fn answer(stream: &mut TcpStream) -> String {
    let mut buffer = [0; 1024];
    let length = timeout(Duration::from_secs(30), stream.read(&mut buffer)).await.unwrap();
    String::from_utf8_lossy(&buffer[..length.unwrap_or(0)]).into_owned()
}

fn head(length: u64) -> String {
    format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n\r\n")
}

#[tokio::test]
async fn a_client_that_does_not_finish_its_request_is_dropped_and_one_that_did_is_kept() {
    let address = start(MetricsAccess::default()).await;
    let mut kept = send(address, PROBE).await;
    assert!(answer(&mut kept).await.ends_with("ok"));
    let mut slow = Vec::new();
    for text in ["", "GET /hea", &(head(10) + "half")] {
        slow.push(send(address, text).await);
    }
    for stream in &mut slow {
        while !answer(stream).await.is_empty() {}
    }
    kept.write_all(PROBE.as_bytes()).await.unwrap();
    assert!(answer(&mut kept).await.ends_with("ok"));
}

#[tokio::test]
async fn a_body_that_is_declared_too_large_is_refused_before_it_comes() {
    let address = start(MetricsAccess::default()).await;
    let mut stream = send(address, &(head(10_000_000_000) + "x")).await;
    assert!(answer(&mut stream).await.starts_with("HTTP/1.1 413"));
    let mut stream = send(address, &(head(4 << 20) + &"x".repeat(4 << 20))).await;
    assert!(answer(&mut stream).await.ends_with("4194304"));
}

#[tokio::test]
async fn one_client_s_unfinished_bodies_hold_up_only_its_own_large_ones() {
    let address = start(MetricsAccess::default()).await;
    let mut unfinished = Vec::new();
    for _ in 0..4 {
        unfinished.push(send(address, &head(4 << 20)).await);
    }
    assert!(answer(&mut send(address, &(head(2) + "ab")).await).await.ends_with('2'));
    let large = head(70_000) + &"x".repeat(70_000);
    let mut own = send(address, &large).await;
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 2], 0).into()).unwrap();
    let mut other = socket.connect(address).await.unwrap();
    other.write_all(large.as_bytes()).await.unwrap();
    assert!(answer(&mut other).await.ends_with("70000"));
    assert!(timeout(Duration::from_millis(500), answer(&mut own)).await.is_err());
    assert!(answer(&mut unfinished[0]).await.starts_with("HTTP/1.1 408"));
    assert!(answer(&mut own).await.ends_with("70000"));
}

#[tokio::test]
async fn probes_answer_while_a_client_holds_more_connections_than_the_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let address = start(MetricsAccess::default()).await;
    let mut in_use = send(address, PROBE).await;
    answer(&mut in_use).await;
    let mut idle = Vec::new();
    for _ in 0..1100 {
        idle.push(send(address, "").await);
    }
    assert!(answer(&mut send(address, PROBE).await).await.ends_with("ok"));
    let closed = idle.iter().filter(|it| it.try_read(&mut [0]).is_ok_and(|length| length == 0));
    assert!(closed.count() >= 1100 - 1024);
    in_use.write_all(PROBE.as_bytes()).await.unwrap();
    assert!(answer(&mut in_use).await.ends_with("ok"));
}

#[tokio::test]
async fn only_loopback_and_the_token_may_see_pods() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("token");
    let address = start(MetricsAccess { token_file: Some(file.clone()) }).await;
    let may_see = async |source: [u8; 4], token: &str| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((source, 0).into()).unwrap();
        let mut stream = socket.connect(address).await.unwrap();
        let request =
            format!("GET /pods HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {token}\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        answer(&mut stream).await.ends_with("true")
    };
    assert!(may_see([127, 0, 0, 1], "").await);
    for (content, token, expected) in [
        ("", "", false),
        ("secret\n", "", false),
        ("secret\n", "secre", false),
        ("secret\n", "secret", true),
    ] {
        std::fs::write(&file, content).unwrap();
        assert_eq!(may_see([127, 0, 0, 6], token).await, expected, "{content:?} {token:?}");
    }
}
