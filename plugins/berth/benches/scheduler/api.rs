//! An API server on loopback that lists a cluster, never changes it, and accepts every binding.

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use anyhow::Result;
use serde_json::json;

use crate::cluster::Cluster;
use crate::read_message;

/// Starts to serve, and returns a kubeconfig that leads here.
pub(crate) fn serve(cluster: Cluster) -> Result<String> {
    let (listener, cluster) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(cluster));
    let server =
        json!({"server": format!("http://{}", listener.local_addr()?), "insecure-skip-tls-verify": true});
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let cluster = cluster.clone();
            // A request that fails shows in the extender's log, or in its answer.
            thread::spawn(move || answer(stream, &cluster));
        }
    });
    let (context, user) = (
        json!({"name": "it", "context": {"cluster": "it", "user": "it"}}),
        json!({"name": "it", "user": {}}),
    );
    Ok(json!({"current-context": "it", "contexts": [context], "users": [user], "clusters": [{"name": "it", "cluster": server}]}).to_string())
}

fn answer(stream: TcpStream, cluster: &Cluster) -> Result<()> {
    let mut stream = BufReader::new(stream);
    let (head, _) = read_message(&mut stream)?;
    // Closing the connection ends the body.
    stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n")?;
    if head.contains("watch=true") {
        return Ok(stream.read_to_end(&mut Vec::new()).map(drop)?);
    }
    let items = match head.contains("nodereports") {
        _ if head.starts_with("POST ") => String::new(),
        true => cluster.reports.join(","),
        false => cluster.pods.join(","),
    };
    Ok(write!(stream.get_mut(), r#"{{"metadata":{{"resourceVersion":"1"}},"items":[{items}]}}"#)?)
}
