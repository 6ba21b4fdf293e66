//! `make demo`: a few pods, and a map of who got which CPUs.

use std::path::Path;

use anyhow::Result;
use berth_topology::CpuSet;

use crate::berth::Berth;
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::{Started, Workload};

struct Resident<'a> {
    request: String,
    workload: Workload<'a>,
    started: Started<'a>,
}

pub(crate) fn run(node: &Node, image: &Path) -> Result<()> {
    let berth = Berth(node);
    wait::step("installing deploy/berth.yaml", || {
        berth.load(image)?;
        berth.start()
    })?;
    println!("\n$ berth topology\n{}", berth.exec(&["topology"])?);
    let machine = berth.container()?.cpus()?;

    let web = start(node, Pod::burstable("web", "500m"), "Burstable, 500m")?;
    let cache = start(node, Pod::guaranteed("cache", "1"), "Guaranteed, 1 CPU")?;
    let database = start(node, Pod::guaranteed("database", "4"), "Guaranteed, 4 CPUs")?;
    println!("\nGuaranteed pods had their CPUs from their first command, and web has made way:");
    draw(&machine, &[&web, &cache, &database])?;

    wait::step("deleting database", || {
        database.workload.delete()?;
        web.started.container.await_on(&(&machine - cache.started.cpus()).to_string())
    })?;
    println!("\nIts CPUs are shared again:");
    draw(&machine, &[&web, &cache])
}

fn start<'a>(node: &'a Node, pod: Pod, request: &str) -> Result<Resident<'a>> {
    wait::step(&format!("starting {} ({request})", pod.name()), || {
        let workload = Workload::create(node, &pod)?;
        let started = workload.started("main")?;
        Ok(Resident { request: request.to_owned(), workload, started })
    })
}

/// Everything drawn is read from the guest's kernel, not from berth.
fn draw(machine: &CpuSet, residents: &[&Resident]) -> Result<()> {
    let numbers: String = machine.iter().map(|cpu| format!("{:<2}", cpu.0)).collect();
    println!("\n  {:<15} {:<20} {:<10} {:<8} {numbers}", "CONTAINER", "ASKED FOR", "AT START", "NOW");
    for Resident { request, started, .. } in residents {
        let (container, now) = (&started.container, started.container.cpus()?);
        let marks: String = machine.iter().map(|cpu| if now.contains(cpu) { "# " } else { ". " }).collect();
        let (at_start, now) = (started.cpus().to_string(), now.to_string());
        println!("  {container:<15} {request:<20} {at_start:<10} {now:<8} {marks}");
    }
    println!();
    Ok(())
}
