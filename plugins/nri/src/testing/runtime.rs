//! The mock's pods and containers, and the operations on them.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use prost::Message;
use tokio::net::{UnixListener, UnixStream};

use super::connection::{Connection, decode};
use super::convert::{encode_event, updates};
use super::{Error, Options};
use crate::proto::{self, Event, EventRequest};
use crate::{Adjustment, Container, ContainerState, Created, Pod, Resources, Update};

/// A container runtime that runs nothing and serves one plugin.
///
/// Operations work with no plugin connected, as they do on a node. That is also how to set up
/// what a plugin finds when it synchronizes.
#[derive(Debug)]
pub struct Runtime {
    socket: PathBuf,
    options: Options,
    listener: UnixListener,
    plugin: Option<Connection>,
    pods: BTreeMap<String, Pod>,
    containers: BTreeMap<String, Container>,
    /// By container id.
    annotations: BTreeMap<String, BTreeMap<String, String>>,
}

impl Runtime {
    /// Listens on `socket`, which must not exist. Needs a tokio runtime.
    pub fn listen(socket: impl Into<PathBuf>, options: Options) -> Result<Self, Error> {
        let socket = socket.into();
        let listener = UnixListener::bind(&socket).map_err(Error::Listen)?;
        Ok(Self {
            socket,
            options,
            listener,
            plugin: None,
            pods: BTreeMap::new(),
            containers: BTreeMap::new(),
            annotations: BTreeMap::new(),
        })
    }

    /// Waits for a plugin, takes it through the handshake, and returns its answer to Synchronize.
    pub async fn accept(&mut self) -> Result<Vec<Update>, Error> {
        let (socket, _) = self.listener.accept().await.map_err(Error::Listen)?;
        let mut plugin = Connection::open(socket, &self.options).await?;
        let updates = self.synchronize(&mut plugin).await?;
        self.apply(&updates)?;
        self.plugin = Some(plugin);
        Ok(updates)
    }

    /// Takes in a plugin that was launched with the other end of `socket`. As in containerd 1.7, it gets no
    /// Synchronize.
    pub async fn adopt(&mut self, socket: UnixStream) -> Result<(), Error> {
        self.plugin = Some(Connection::open(socket, &self.options).await?);
        Ok(())
    }

    /// The annotations of the container with this id, which need not exist yet. Its creation carries them to the
    /// plugin, and adds those of the answer.
    pub fn annotations(&mut self, id: &str) -> &mut BTreeMap<String, String> {
        self.annotations.entry(id.into()).or_default()
    }

    /// Forgets the plugin, as a runtime does once the plugin's process has ended.
    pub fn disconnect(&mut self) {
        self.plugin = None;
    }

    /// Drops the plugin and listens on a new socket file. Pods and containers stay.
    pub fn restart(&mut self) -> Result<(), Error> {
        std::fs::remove_file(&self.socket).map_err(Error::Listen)?;
        self.listener = UnixListener::bind(&self.socket).map_err(Error::Listen)?;
        self.disconnect();
        Ok(())
    }

    /// A container as stored, with all adjustments and updates so far.
    pub fn container(&self, id: &str) -> Option<&Container> {
        self.containers.get(id)
    }

    /// All containers that have not been removed, by id.
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.values()
    }

    /// Starts a sandbox.
    pub async fn run_pod(&mut self, pod: &Pod) -> Result<(), Error> {
        self.pods.insert(pod.id.clone(), pod.clone());
        self.send(Event::RunPodSandbox, self.about_pod(&pod.id)).await
    }

    /// Stops a sandbox, but not its containers: their events can come later on a node too.
    pub async fn stop_pod(&mut self, id: &str) -> Result<(), Error> {
        self.send(Event::StopPodSandbox, self.about_pod(id)).await
    }

    /// Removes a sandbox, but not its containers.
    pub async fn remove_pod(&mut self, id: &str) -> Result<(), Error> {
        let request = self.about_pod(id);
        self.pods.remove(id);
        self.send(Event::RemovePodSandbox, request).await
    }

    /// Creates a container in the pod it names. If that fails, Stop and Remove follow.
    pub async fn create(&mut self, container: &Container) -> Result<Created, Error> {
        let id = &container.id;
        self.containers.insert(id.clone(), Container { state: ContainerState::Unknown, ..container.clone() });
        let result = self.try_create(id).await;
        if matches!(result, Err(Error::Refused { .. } | Error::Invalid(_))) {
            self.remove(id).await?;
        } else {
            self.stored(id)?.state = ContainerState::Created;
        }
        result
    }

    /// Starts a container, with Start and PostStart. If the plugin refuses, Stop follows.
    pub async fn start(&mut self, id: &str) -> Result<(), Error> {
        let result = self.send(Event::StartContainer, self.about(id)?).await;
        if let Err(Error::Refused { .. }) = result {
            self.stop(id).await?;
            return result;
        }
        self.stored(id)?.state = ContainerState::Running;
        result.and(self.send(Event::PostStartContainer, self.about(id)?).await)
    }

    /// Changes a container's resources as the kubelet would, with Update and PostUpdate. The plugin's
    /// values win.
    pub async fn update(&mut self, id: &str, requested: &Resources) -> Result<Vec<Update>, Error> {
        let result = self.propose_update(id, requested).await;
        if !matches!(result, Ok(_) | Err(Error::Dropped(_))) {
            return result;
        }
        overlay(&mut self.stored(id)?.resources, requested.clone());
        let updates = result?;
        self.apply(&updates)?;
        self.send::<()>(Event::PostUpdateContainer, self.about(id)?).await?;
        Ok(updates)
    }

    /// Sends Update alone and applies nothing, as when a later plugin fails the change.
    pub async fn propose_update(&mut self, id: &str, requested: &Resources) -> Result<Vec<Update>, Error> {
        let request = EventRequest { linux_resources: Some(requested.into()), ..self.about(id)? };
        let response: proto::UpdatesResponse = self.send(Event::UpdateContainer, request).await?;
        let updates = updates(response.update);
        check_claims(&updates)?;
        Ok(updates)
    }

    /// Ends a container.
    pub async fn stop(&mut self, id: &str) -> Result<Vec<Update>, Error> {
        self.stored(id)?.state = ContainerState::Stopped;
        let response: proto::UpdatesResponse = self.send(Event::StopContainer, self.about(id)?).await?;
        let updates = updates(response.update);
        self.apply(&updates)?;
        Ok(updates)
    }

    /// Removes a container, stopping it first if need be.
    pub async fn remove(&mut self, id: &str) -> Result<(), Error> {
        let stopped = match self.stored(id)?.state {
            ContainerState::Stopped => Ok(()),
            _ => self.stop(id).await.map(drop),
        };
        let request = self.about(id)?;
        self.containers.remove(id);
        self.annotations.remove(id);
        stopped.and(self.send(Event::RemoveContainer, request).await)
    }

    /// Calls any method of the Plugin service with an encoded message, and returns the encoded answer.
    pub async fn call(&mut self, method: &str, payload: Vec<u8>) -> Result<Vec<u8>, Error> {
        let result = self.connected()?.call(method, payload).await;
        if let Err(Error::Dropped(_)) = result {
            self.disconnect();
        }
        result.map(Vec::from)
    }

    /// Writes bytes to the plugin as they are, with no framing.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.connected()?.write(bytes).await
    }

    async fn synchronize(&self, plugin: &mut Connection) -> Result<Vec<Update>, Error> {
        let mut pods = self.pods.values().peekable();
        let mut containers = self.containers().filter(|c| c.state != ContainerState::Stopped).peekable();
        let size = self.options.chunk_size.max(1);
        loop {
            // Containers go first, since a plugin must not count on having seen their pods.
            let mut chunk = proto::SynchronizeRequest::default();
            chunk.containers.extend(containers.by_ref().take(size).map(Into::into));
            chunk.pods.extend(pods.by_ref().take(size - chunk.containers.len()).map(Into::into));
            chunk.more = containers.peek().is_some() || pods.peek().is_some();
            let response: proto::SynchronizeResponse =
                decode(plugin.call("Synchronize", chunk.encode_to_vec()).await?)?;
            if !chunk.more {
                return Ok(updates(response.update));
            }
            if !response.more || !response.update.is_empty() {
                return Err(Error::dropped("a chunk of Synchronize was answered as if it were the last"));
            }
        }
    }

    async fn try_create(&mut self, id: &str) -> Result<Created, Error> {
        let response: proto::CreateContainerResponse =
            self.send(Event::CreateContainer, self.about(id)?).await?;
        if let Some(adjust) = response.adjust.as_ref().filter(|adjust| !adjust.annotations.is_empty()) {
            self.annotations(id).extend(adjust.annotations.clone());
        }
        let created = Created::from(response);
        if created.updates.iter().any(|update| update.container_id == id) {
            return Err(Error::Invalid(format!("an update names {id:?}, which is being created")));
        }
        self.apply(&created.updates)?;
        adjust(&mut self.stored(id)?.resources, &created.adjust);
        Ok(created)
    }

    /// The answer is empty if no plugin has subscribed to the event.
    async fn send<R: Message + Default>(&mut self, event: Event, request: EventRequest) -> Result<R, Error> {
        if self.plugin.as_ref().is_none_or(|plugin| plugin.mask & event.bit() == 0) {
            return Ok(R::default());
        }
        let created = request.container.as_ref().filter(|_| event == Event::CreateContainer);
        let annotations = created.and_then(|container| self.annotations.get(&container.id)).cloned();
        let (method, mut payload) = encode_event(event, request, &self.options);
        // Protobuf merges a message field that occurs twice.
        let container = annotations
            .map(|annotations| proto::annotated_request::Container { id: String::new(), annotations });
        payload.extend(proto::AnnotatedRequest { container }.encode_to_vec());
        decode(self.call(method, payload).await?.into())
    }

    /// Skips unknown containers without an error, as real runtimes do.
    fn apply(&mut self, updates: &[Update]) -> Result<(), Error> {
        check_claims(updates)?;
        for update in updates {
            if let Some(container) = self.containers.get_mut(&update.container_id) {
                adjust(&mut container.resources, &update.adjust);
            }
        }
        Ok(())
    }

    fn about_pod(&self, id: &str) -> EventRequest {
        EventRequest { pod: self.pods.get(id).map(Into::into), ..EventRequest::default() }
    }

    fn about(&self, id: &str) -> Result<EventRequest, Error> {
        let container = self.container(id).ok_or_else(|| Error::NoSuchContainer(id.to_owned()))?;
        Ok(EventRequest { container: Some(container.into()), ..self.about_pod(&container.pod_id) })
    }

    fn stored(&mut self, id: &str) -> Result<&mut Container, Error> {
        self.containers.get_mut(id).ok_or_else(|| Error::NoSuchContainer(id.to_owned()))
    }

    fn connected(&mut self) -> Result<&mut Connection, Error> {
        self.plugin.as_mut().ok_or_else(|| Error::dropped("it is not connected"))
    }
}

/// One reply may set a container's field only once, even to the same value.
fn check_claims(updates: &[Update]) -> Result<(), Error> {
    let mut claimed = HashSet::new();
    for Update { container_id, adjust: Adjustment { cpus, mems, cpu_quota } } in updates {
        for (field, set) in
            [("cpus", cpus.is_some()), ("mems", mems.is_some()), ("quota", cpu_quota.is_some())]
        {
            if set && !claimed.insert((container_id, field)) {
                return Err(Error::Invalid(format!("it sets the {field} of {container_id:?} twice")));
            }
        }
    }
    Ok(())
}

fn adjust(resources: &mut Resources, adjustment: &Adjustment) {
    let Adjustment { cpus, mems, cpu_quota } = adjustment.clone();
    let (cpus, mems) = (cpus.unwrap_or_default(), mems.unwrap_or_default());
    overlay(resources, Resources { cpus, mems, cpu_quota, ..Resources::default() });
}

fn overlay(resources: &mut Resources, changes: Resources) {
    resources.cpu_shares = changes.cpu_shares.or(resources.cpu_shares);
    resources.cpu_quota = changes.cpu_quota.or(resources.cpu_quota);
    resources.cpu_period = changes.cpu_period.or(resources.cpu_period);
    resources.memory_limit = changes.memory_limit.or(resources.memory_limit);
    resources.hugepages.extend(changes.hugepages);
    for (list, change) in [(&mut resources.cpus, changes.cpus), (&mut resources.mems, changes.mems)] {
        if !change.is_empty() {
            *list = change;
        }
    }
}
