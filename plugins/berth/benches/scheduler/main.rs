//! What `berth scheduler` takes to filter and prioritize a pod, as the cluster grows. See `docs/performance.md`.

mod api;
mod cluster;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::cluster::{Cluster, SIZES};

const PODS: u64 = 200;
const TARGET: Duration = Duration::from_millis(25);
const TARGET_MIB: f64 = 200.0;

struct Figures {
    pods: usize,
    start: Duration,
    replicas: Duration,
    unlike: Duration,
    hopeless: Duration,
    peak_mib: f64,
}

fn main() -> Result<()> {
    let (small, large) = (measure(500)?, measure(5000)?);
    let millis = |time: Duration| time.as_secs_f64() * 1000.0;
    println!(
        "\n| Measure | 500 nodes, {} pods | 5,000 nodes, {} pods | Target | Met | Growth |",
        small.pods, large.pods
    );
    println!("|---|--:|--:|--:|---|--:|");
    for (measure, unit, small, large, target) in [
        (
            "A replica of an earlier pod",
            "ms",
            millis(small.replicas),
            millis(large.replicas),
            Some(millis(TARGET)),
        ),
        ("A pod unlike any before", "ms", millis(small.unlike), millis(large.unlike), Some(millis(TARGET))),
        ("One that also fits nowhere", "ms", millis(small.hopeless), millis(large.hopeless), None),
        ("Peak resident memory", "MiB", small.peak_mib, large.peak_mib, Some(TARGET_MIB)),
        ("Start to synchronized", "ms", millis(small.start), millis(large.start), None),
    ] {
        let verdict =
            |target| format!("{target} {unit} | {}", if large <= target { "met" } else { "**missed**" });
        let verdict = target.map_or(" | ".into(), verdict);
        println!("| {measure} | {small:.1} {unit} | {large:.1} {unit} | {verdict} | {:.1}x |", large / small);
    }
    Ok(())
}

fn measure(nodes: usize) -> Result<Figures> {
    let (cluster, folder, mut random) =
        (Cluster::new(nodes)?, tempfile::tempdir()?, fastrand::Rng::with_seed(2));
    let (names, pods, kubeconfig) =
        (cluster.names.clone(), cluster.pods.len(), folder.path().join("kubeconfig"));
    fs::write(&kubeconfig, api::serve(cluster)?)?;

    let began = Instant::now();
    let mut extender = Extender::start(
        Command::new(env!("CARGO_BIN_EXE_berth")).arg("scheduler").arg("--kubeconfig").arg(kubeconfig),
    )?;
    let start = began.elapsed();
    let mut of_kind = |kind: &str, extra_mib: fn(u64) -> u64| {
        median(|number| {
            let cpus = SIZES[random.usize(..SIZES.len())];
            let pod = cluster::pod(
                &format!("{kind}-{number}"),
                cpus,
                (cpus << (10 + random.u32(..3))) + extra_mib(number),
            );
            extender.schedule(&pod, &names)
        })
    };
    let (replicas, unlike) = (of_kind("replica", |_| 0)?, of_kind("unlike", |number| number + 1)?);
    // No NUMA node has as many CPUs.
    let hopeless = median(|number| extender.reject(&cluster::pod("wide", 34, number + 1), &names))?;
    let status = fs::read_to_string(format!("/proc/{}/status", extender.process.id()))?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    Ok(Figures {
        pods,
        start,
        replicas,
        unlike,
        hopeless,
        peak_mib: peak.context("the process has no VmHWM")? / 1024.0,
    })
}

fn median(time: impl FnMut(u64) -> Result<Duration>) -> Result<Duration> {
    let mut times = (0..PODS).map(time).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[times.len() / 2])
}

struct Extender {
    process: Child,
    link: BufReader<TcpStream>,
}

impl Extender {
    /// Returns once it is synchronized.
    fn start(command: &mut Command) -> Result<Self> {
        let mut process = command
            .args(["--listen=127.0.0.1:0", "--extender=127.0.0.1:0"])
            .stderr(Stdio::piped())
            .spawn()?;
        let mut log = BufReader::new(process.stderr.take().context("there is no log")?).lines();
        let mut next = |phrase| -> Result<String> {
            let line = log.next().context("berth has ended")??;
            Ok(line.split_once(phrase).with_context(|| format!("berth logs {line}"))?.1.to_owned())
        };
        let link = TcpStream::connect(next("serving kube-scheduler on ")?)?;
        link.set_nodelay(true)?;
        let extender = Self { process, link: BufReader::new(link) };
        next("synchronized").map(|_| extender)
    }

    /// Offers every node, binds the pod to the best, and returns the time that filter and prioritize took.
    fn schedule(&mut self, pod: &Value, nodes: &[String]) -> Result<Duration> {
        let (filtered, filtering) = self.call("filter", &json!({"Pod": pod, "NodeNames": nodes}))?;
        let (scores, scoring) =
            self.call("prioritize", &json!({"Pod": pod, "NodeNames": filtered["NodeNames"]}))?;
        let best = scores.as_array().into_iter().flatten().max_by_key(|score| score["Score"].as_u64());
        let (node, name) = (&best.context("no node has room")?["Host"], &pod["metadata"]["name"]);
        let binding = json!({"PodName": name, "PodNamespace": "default", "PodUID": pod["metadata"]["uid"], "Node": node});
        let (bound, _) = self.call("bind", &binding)?;
        ensure!(bound == json!({}), "the binding failed: {bound}");
        Ok(filtering + scoring)
    }

    /// The time that the filter takes to turn down every node.
    fn reject(&mut self, pod: &Value, nodes: &[String]) -> Result<Duration> {
        let (filtered, filtering) = self.call("filter", &json!({"Pod": pod, "NodeNames": nodes}))?;
        ensure!(filtered["NodeNames"] == json!([]), "some nodes have passed");
        Ok(filtering)
    }

    /// The time is from the first byte sent to the last received.
    fn call(&mut self, verb: &str, body: &Value) -> Result<(Value, Duration)> {
        let body = body.to_string();
        let request =
            format!("POST /{verb} HTTP/1.1\r\nhost: berth\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        let began = Instant::now();
        self.link.get_mut().write_all(request.as_bytes())?;
        let (_, answer) = read_message(&mut self.link)?;
        let took = began.elapsed();
        Ok((
            serde_json::from_slice(&answer).with_context(|| String::from_utf8_lossy(&answer).into_owned())?,
            took,
        ))
    }
}

impl Drop for Extender {
    fn drop(&mut self) {
        // Either fails only if it is already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The head and the body of a request or an answer.
fn read_message(stream: &mut BufReader<TcpStream>) -> Result<(String, Vec<u8>)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(stream.read_line(&mut head)? > 0, "the message was cut short");
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(Ok(0), str::parse)?];
    stream.read_exact(&mut body)?;
    Ok((head, body))
}
