//! The decision with its checkpoint, against a bare atomic replace of as many bytes on the same disk.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use berth_checkpoint::Store;
use berth_engine::{Container, Controller, Event, Host, KubeletPolicies, Nesting, Sandbox, Saved};
use berth_managers::{
    Allocator, CgroupSettings, ContainerSpec, CpuPolicy, Manifest, MemoryKind, MemoryPolicy, MilliCpu,
    PodEvent, PodSpec, Policy, Requests, Reservation, Role, TopologyPolicy,
};
use berth_topology::{Machine, NodeId};

use crate::common::poll;
use crate::host::Disk;
use crate::{GIB, MIB, Result, SMALL_PAGES, machine, percentile, pod, timed};

const SAMPLES: usize = 1000;

const NRI_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn run() -> Result<()> {
    println!(
        "| NUMA nodes | Containers held | File | Decision and checkpoint | Bare replace | Ratio |\n|--:|--:|--:|--:|--:|--:|"
    );
    measure(machine(2, 1, 1, 8)?, 7, 2, GIB)?;
    measure(machine(2, 4, 2, 8)?, 2, 2, GIB)?;
    measure(machine(2, 4, 2, 8)?, 250, 1, 512 * MIB)
}

/// Admits one more pod beside `held` others, again and again, each time followed by a bare replace.
fn measure(machine: Machine, held: usize, cpus: u64, memory: u64) -> Result<()> {
    // The system's temporary folder may be in memory.
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let store = Store::open(dir.path())?;
    let (state_file, nodes) = (store.path().to_owned(), machine.nodes().len());
    let policy = Policy {
        cpu: CpuPolicy::Static { reserved: Reservation::Count(2), options: [].into() },
        memory: MemoryPolicy::Static { reserved: [((NodeId(0), MemoryKind::Ordinary), 1124 * MIB)].into() },
        topology: TopologyPolicy::Restricted,
        ..Policy::default()
    };
    let (allocator, mut host) = (Allocator::new(machine, &policy)?, Disk::new(store));
    let mut controller = Controller::new(allocator, Nesting::Intersect, Saved::default(), host.now());
    host.send(
        &mut controller,
        Event::KubeletPolicies { answer: Some(KubeletPolicies::None), is_at_work: true },
    );
    poll(controller.synchronize(Vec::new(), host.now() + NRI_TIMEOUT, &mut host));
    host.send(&mut controller, Event::Pods(PodEvent::Listed(Vec::new())));

    let memory = [(MemoryKind::Ordinary, memory), (SMALL_PAGES, 64 * MIB)].into();
    let app = ContainerSpec {
        name: "app".into(),
        role: Role::App,
        cpu: MilliCpu(cpus * 1000),
        memory,
        devices: [].into(),
    };
    let (mut ours, mut bare, mut size) = (Vec::new(), Vec::new(), 0);
    for number in 0..held + SAMPLES {
        let pod = pod(number, vec![app.clone()]);
        let (sandbox, container) = runtime_view(&pod);
        host.send(&mut controller, Event::Pods(PodEvent::Changed(Manifest::new(pod))));
        let deadline = host.now() + NRI_TIMEOUT;
        let (created, time) =
            timed(|| poll(controller.create_container(&sandbox, container, deadline, &mut host)));
        created.ok_or("the controller never answered")??;
        if number >= held {
            let bytes = fs::read(&state_file)?;
            size = bytes.len();
            ours.push(time);
            host.send(&mut controller, Event::Pods(PodEvent::Deleted(sandbox.uid.clone())));
            host.send(&mut controller, Event::SandboxStopped(sandbox));
            while controller.view().ledger().iter().count() > held {
                host.sleep(&mut controller);
            }
            bare.push(replace(dir.path(), &bytes)?);
        }
    }
    let (ours, bare) = (percentile(&mut ours, 50), percentile(&mut bare, 50));
    println!(
        "| {nodes} | {held} | {} kB | {ours:.0?} | {bare:.0?} | {:.2} |",
        size.div_ceil(1000),
        ours.div_duration_f64(bare)
    );
    Ok(())
}

fn runtime_view(pod: &PodSpec) -> (Sandbox, Container) {
    let app = &pod.containers[0];
    let figures = Requests { cpu: app.cpu, memory: app.memory.clone() };
    let cgroup = format!("/kubepods.slice/kubepods-pod{}.slice", pod.uid);
    let container = Container {
        id: pod.uid.as_str().into(),
        name: app.name.clone(),
        cgroup: Some(format!("{cgroup}/cri-containerd-{}.scope", pod.uid).as_str().into()),
        figures: figures.clone(),
        settings: CgroupSettings::default(),
    };
    let sandbox = Sandbox {
        id: pod.uid.as_str().into(),
        uid: pod.uid.clone(),
        name: pod.name.clone(),
        qos: pod.qos,
        is_static: false,
        cgroup: cgroup.as_str().into(),
        tiers: [
            "/kubepods.slice/kubepods-burstable.slice".into(),
            "/kubepods.slice/kubepods-besteffort.slice".into(),
        ],
        totals: figures,
    };
    (sandbox, container)
}

/// Write, sync, rename, and sync the folder.
fn replace(dir: &Path, bytes: &[u8]) -> Result<Duration> {
    let folder = File::open(dir)?;
    let (outcome, time) = timed(|| {
        let mut file = File::create(dir.join("bare.new"))?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(dir.join("bare.new"), dir.join("bare"))?;
        folder.sync_all()
    });
    Ok(outcome.map(|()| time)?)
}
