//! The console's server, seen without a browser.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use stowage_lab::Process;

use crate::*;

/// A console on a free port, started outside the repository.
pub struct Console {
    process: Process,
    address: String,
}

impl Console {
    pub fn start(arguments: &[&str]) -> Self {
        let mut command = Command::new(STOWAGE);
        command.current_dir(std::env::temp_dir()).args(arguments);
        let process = Process::spawn(command.args(["--console-listen", "127.0.0.1:0"]), 10);
        stowage_lab::eventually("the console is served", || process.log().contains("Ctrl-C"));
        let address =
            process.log().split("http://").last().unwrap().split('/').next().unwrap().to_owned();
        Self { process, address }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// The status, the headers and the body.
    fn request(&self, method: &str, path: &str, host: &str) -> (u16, String, String) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n")
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), head.to_owned(), body.to_owned())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let (status, _, body) = self.request("GET", path, &self.address);
        (status, body)
    }
}

#[test]
fn a_foreign_host_name_learns_nothing() {
    let console = Console::start(&["demo", "--console-host", "gpus.example.com"]);
    for path in ["/", "/api/devices", "/console.css", "/no-such-page"] {
        let (status, _, body) = console.request("GET", path, "rebound.example.com");
        assert!(status == 421 && body.contains("--console-host"), "{path}: {status} {body}");
    }
    for host in ["localhost:8080", "gpus.example.com"] {
        let (status, head, _) = console.request("GET", "/", host);
        assert!(status == 200 && head.contains("content-security-policy: default-src 'none';"));
        assert!(!head.contains("unsafe"), "{head}");
    }
}

#[test]
fn odd_requests_get_a_plain_answer_and_a_signal_ends_it() {
    let mut console = Console::start(&["demo"]);
    let too_long = format!("/search?q={}", "a".repeat(3000));
    for (path, status) in [
        ("/?page=0", 200),
        ("/waiting?page=18446744073709551615", 200),
        ("/services?page=9", 200),
        ("/usage?days=0", 200),
        ("/usage.csv?days=65535", 200),
        ("/search?q=", 200),
        ("/search?q=%ff%00", 200),
        ("/?page=last", 400),
        ("/node?name=nowhere", 404),
        ("/pod", 404),
        ("/api/explain?namespace=a&name=b", 404),
        (&too_long, 414),
    ] {
        assert_eq!(console.get(path).0, status, "{path}");
    }
    for (path, words) in [
        ("/?page=abc", "page must be a whole number"),
        ("/nodes", "No page “/nodes”"),
        ("/node?name=old", "No node “old”"),
        ("/team?name=x", "No team"),
        ("/gang", "No gang"),
    ] {
        let (_, page) = console.get(path);
        assert!(page.contains(words) && page.contains("<header>"), "{path}: {page}");
    }
    assert_eq!(console.request("POST", "/", "localhost").0, 405);
    console.process.terminate();
    assert!(console.process.wait_for_exit().success());
}

#[test]
fn the_routes_answer_as_the_commands_do() {
    let (console, demo) =
        (Console::start(&["demo"]), file_with(&stowage(&["demo", "--manifests"]).1));
    let served = |route: &str| serde_json::from_str::<Value>(&console.get(route).1).unwrap();
    for what in ["nodes", "devices", "claims", "quotas", "gangs", "services", "usage"] {
        assert_eq!(served(&format!("/api/{what}")), json_of(&["top", what, "-f", path(&demo)]));
    }
    for (namespace, name) in [("students", "thesis-0"), ("language", "pretrain-0")] {
        let printed = json_of(&["explain", "-n", namespace, name, "-f", path(&demo)]);
        assert_eq!(served(&format!("/api/explain?namespace={namespace}&name={name}")), printed);
    }
}

#[test]
fn a_page_of_a_large_fleet_stays_small() {
    let cards: String =
        (0..8).map(|card| format!("GPU-{card},10,16000,100,NVIDIA T4,0,true:")).collect();
    let annotations = json!({"hami.io/node-nvidia-register": cards});
    let node = |at| json!({"kind": "Node", "metadata": {"name": format!("gpu-{at}"), "annotations": annotations}});
    let fleet = file_with(&(0..5000).map(node).collect::<Value>().to_string());
    let console = Console::start(&["simulate", path(&fleet), "--serve"]);
    let (_, page) = console.get("/?page=2");
    assert!(page.len() < 300_000, "{}", page.len());
    assert_eq!(page.matches("class=\"tile\"").count(), 60);
    assert_eq!(
        console.get("/?view=map").1.matches("<a class=\"h0\" href=\"/node?name=gpu-").count(),
        5000
    );
    assert!(page.contains("/node?name=gpu-60\"") && page.contains("/node?name=gpu-119\""));
}
