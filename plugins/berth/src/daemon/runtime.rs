//! Passes each of the runtime's calls to the controller, and its answer back.

use std::fmt::Display;
use std::path::Path;
use std::time::Instant;

use berth_engine::{Change, Controller, Event, Sandbox};
use berth_managers::ContainerId;
use berth_nri::{self as nri, Created, Reply};
use tracing::info;

use super::host::LinuxHost;
use super::main_loop::Outlets;
use super::quiet::Call;
use super::{cri_o, translate};

/// A reply that is dropped here lets the runtime go on with nothing changed. In strict mode each creation that
/// is allowed is marked for the gate.
pub(super) async fn handle(
    event: nri::Event,
    dev_root: &Path,
    controller: &mut Controller,
    host: &mut LinuxHost,
    Outlets { reporter, gate, exposure, quieting, .. }: &mut Outlets,
) {
    let began = Instant::now();
    let (call, updates) = match event {
        nri::Event::Synchronize { runtime, pods, containers, reply } => {
            controller.expect_fragile(fragile(&reply, dev_root));
            let sandboxes: Vec<_> = pods.iter().map(translate::sandbox).collect();
            let described = sandboxes.iter().zip(pods.iter().zip(reply.labels()));
            controller.expect_metadata(described.filter_map(|(sandbox, (pod, labels))| {
                Some((sandbox.as_ref()?, translate::metadata(pod, labels)))
            }));
            let mut listed = translate::listing(&pods, &containers);
            for pod in &mut listed {
                for container in &mut pod.running {
                    cri_o::correct(container, &pod.sandbox, host.cgroups.hierarchy(), controller.view());
                }
            }
            let updates = controller.synchronize(listed, deadline(&reply), host).await;
            reporter.note_updates(&updates);
            reply.send(translate::updates(&updates));
            info!(
                "synchronized with {:?} {:?}: {} containers",
                runtime.name,
                runtime.version,
                containers.len()
            );
            ("synchronize", updates.len())
        }
        nri::Event::Create { pod, container, reply } => {
            let Some(sandbox) = translate::sandbox(&pod) else { return };
            describe(controller, &sandbox, &pod, &reply);
            let new = translate::container(&container);
            let key = (sandbox.uid.clone(), new.name.clone());
            let created = controller.create_container(&sandbox, new, deadline(&reply), host).await;
            created.iter().for_each(|created| reporter.note_updates(&created.updates));
            let updates = created.as_ref().map_or(0, |created| created.updates.len());
            let created = created.map(|created| Created {
                adjust: translate::adjustment(&created.settings),
                updates: translate::updates(&created.updates),
            });
            let created = match created {
                // A refusal would lose the updates for other containers. The start is checked too.
                Ok(created) if updates == 0 => {
                    let ready = quieting.prepare(
                        Call::Create,
                        controller.view(),
                        (&key.0, &key.1),
                        reply.time_left(),
                    );
                    ready.await.map(|()| created)
                }
                created => created.map_err(|denied| denied.to_string()),
            };
            match created {
                Ok(created) => {
                    let mut additions =
                        exposure.additions(controller.view(), key, reply.time_left() / 2).await;
                    additions.mark = gate.is_strict().then_some(container.id);
                    reply.send_with(created, additions);
                }
                denied => answer(reply, denied),
            }
            ("create", updates)
        }
        nri::Event::Start { pod, container, reply } => {
            let Some(sandbox) = translate::sandbox(&pod) else { return };
            controller.expect_fragile(fragile(&reply, dev_root));
            describe(controller, &sandbox, &pod, &reply);
            let started = translate::container(&container);
            let name = started.name.clone();
            controller.start_container(&sandbox, started, deadline(&reply), host).await;
            let ready = quieting
                .prepare(Call::Start, controller.view(), (&sandbox.uid, &name), reply.time_left())
                .await;
            answer(reply, ready);
            ("start", 0)
        }
        nri::Event::Update { pod, container, requested, reply } => {
            let Some(sandbox) = translate::sandbox(&pod) else { return };
            reporter.note_resize(&sandbox.uid);
            let change = Change {
                figures: translate::requests(&requested),
                settings: translate::settings(&requested),
            };
            let mut resized = translate::container(&container);
            cri_o::recall(&mut resized, controller.view());
            let name = resized.name.clone();
            let updates =
                controller.update_container(&sandbox, resized, &change, deadline(&reply), host).await;
            updates.iter().for_each(|updates| reporter.note_updates(updates));
            // Only a start can be refused for want of isolation.
            let _ = quieting
                .prepare(Call::Update, controller.view(), (&sandbox.uid, &name), reply.time_left())
                .await;
            // The container's own update rides on the kubelet's call, and costs nothing more.
            let others = updates.iter().flatten().filter(|update| update.id.as_str() != container.id).count();
            answer(reply, updates.map(|updates| translate::updates(&updates)));
            ("update", others)
        }
        nri::Event::Stop { container, reply, .. } => {
            let updates =
                controller.stop_container(&container.id.as_str().into(), deadline(&reply), host).await;
            reporter.note_updates(&updates);
            reply.send(translate::updates(&updates));
            ("stop", updates.len())
        }
        other => return notification(other).into_iter().for_each(|event| controller.handle(event, host)),
    };
    reporter.metrics.time_reply(call, began.elapsed());
    reporter.metrics.updates.inc_by(updates as u64);
}

/// An event that the runtime does not wait for, if the controller has a use for it.
fn notification(event: nri::Event) -> Option<Event> {
    Some(match event {
        nri::Event::Started { pod, container } => {
            Event::Started(Box::new((translate::sandbox(&pod)?, translate::container(&container))))
        }
        nri::Event::Updated { container, .. } => Event::Resized(container.id.as_str().into()),
        nri::Event::Remove { container, .. } => Event::Removed(container.id.as_str().into()),
        nri::Event::PodStopped(pod) | nri::Event::PodRemoved(pod) => {
            Event::SandboxStopped(translate::sandbox(&pod)?)
        }
        nri::Event::Disconnected => Event::Disconnected,
        _ => return None,
    })
}

/// CUDA's images set the hook's variable on any node, so it counts only where NVIDIA's driver is.
fn fragile<T>(reply: &Reply<T>, dev_root: &Path) -> impl Iterator<Item = ContainerId> {
    let ids = reply.fragile_containers();
    let has_driver = !ids.is_empty() && dev_root.join("nvidiactl").exists();
    ids.iter().filter(move |_| has_driver).map(|id| id.as_str().into())
}

fn describe<T>(controller: &mut Controller, sandbox: &Sandbox, pod: &nri::Pod, reply: &Reply<T>) {
    controller
        .expect_metadata(reply.labels().first().map(|labels| (sandbox, translate::metadata(pod, labels))));
}

fn deadline<T>(reply: &Reply<T>) -> Instant {
    Instant::now() + reply.time_left()
}

fn answer<T>(reply: Reply<T>, outcome: Result<T, impl Display>) {
    match outcome {
        Ok(value) => reply.send(value),
        Err(denied) => reply.refuse(format!("berth: {denied}")),
    }
}
