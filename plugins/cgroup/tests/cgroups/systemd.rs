//! A bus with systemd on it, on a socket of its own. The test answers each call, or does not.

use berth_cgroup::Bus;
use futures::StreamExt;
use tempfile::TempDir;
use tokio::net::UnixListener;
use zbus::connection::Builder;
use zbus::zvariant::OwnedValue;
use zbus::{Connection, Guid, Message, MessageStream};

pub(crate) struct FakeSystemd {
    folder: TempDir,
    listener: UnixListener,
    client: Option<MessageStream>,
}

/// A call of `SetUnitProperties` that waits for its answer.
pub(crate) struct Call {
    pub(crate) unit: String,
    pub(crate) properties: Vec<(String, OwnedValue)>,
    message: Message,
    connection: Connection,
}

impl FakeSystemd {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { listener: UnixListener::bind(folder.path().join("bus")).unwrap(), folder, client: None }
    }

    pub(crate) fn bus(&self) -> Bus {
        Bus::Socket(self.folder.path().join("bus"))
    }

    /// Waits for the next call, over a new connection if the last one has ended.
    pub(crate) async fn next_call(&mut self) -> Call {
        loop {
            let mut client = match self.client.take() {
                Some(client) => client,
                None => self.accept().await,
            };
            let Some(Ok(message)) = client.next().await else { continue };
            let connection = Connection::from(&client);
            self.client = Some(client);
            assert_eq!(message.header().member().unwrap(), "SetUnitProperties");
            let (unit, runtime_only, properties): (_, bool, _) = message.body().deserialize().unwrap();
            assert!(runtime_only);
            return Call { unit, properties, message, connection };
        }
    }

    pub(crate) fn hang_up(&mut self) {
        self.client = None;
    }

    async fn accept(&self) -> MessageStream {
        let (stream, _) = self.listener.accept().await.unwrap();
        let server = Builder::unix_stream(stream).server(Guid::generate()).unwrap().p2p();
        let mut client = server.build_message_stream().await.unwrap();
        let hello = client.next().await.unwrap().unwrap();
        Connection::from(&client).reply(&hello.header(), &":1.1").await.unwrap();
        client
    }
}

impl Call {
    /// The unit and the mask of CPUs 0 to 7, from a call that sets nothing else.
    pub(crate) fn cpus(&self) -> (&str, u8) {
        let [(name, mask)] = &self.properties[..] else { panic!("{:?}", self.properties) };
        assert_eq!(name, "AllowedCPUs");
        (&self.unit, Vec::<u8>::try_from(mask.clone()).unwrap()[0])
    }

    pub(crate) async fn accept(self) {
        self.connection.reply(&self.message.header(), &()).await.unwrap();
    }

    pub(crate) async fn fail(self, error: &str) {
        self.connection.reply_error(&self.message.header(), error, &"no").await.unwrap();
    }
}
