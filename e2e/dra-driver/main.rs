//! The node's half of DRA drivers that know nothing of berth, for the `alignment` suite to run in the guest. The suite
//! publishes their slices.
//!
//! Like dranet, they prepare a claim without naming a device, so the kubelet cannot tell who has which.

mod registration {
    #![allow(unreachable_pub, reason = "generated")]
    tonic::include_proto!("pluginregistration");
}

mod dra {
    #![allow(unreachable_pub, reason = "generated")]
    tonic::include_proto!("k8s.io.kubelet.pkg.apis.dra.v1");
}

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tonic::codegen::tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use crate::dra::dra_plugin_server::{DraPlugin, DraPluginServer};
use crate::dra::{Claims, Outcomes, Success};
use crate::registration::registration_server::{Registration, RegistrationServer};
use crate::registration::{Empty, PluginInfo};

/// Lets the kubelet prepare claims for imaginary devices.
#[derive(Parser)]
struct Cli {
    /// The folder in which the kubelet looks for plugins.
    #[arg(long, default_value = "/var/lib/kubelet/plugins_registry")]
    folder: PathBuf,
    /// The drivers' names.
    #[arg(required = true)]
    drivers: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Cli { folder, drivers } = Cli::parse();
    let mut servers = JoinSet::new();
    for name in drivers {
        // The kubelet sends the escaped path as the authority, which the HTTP library accepts only as a user name.
        let socket = folder.join(format!("{name}@driver.sock"));
        servers.spawn(async move {
            serve(Driver(name), &socket).await.with_context(|| format!("cannot serve {}", socket.display()))
        });
    }
    servers.join_next().await.context("there is no driver")??
}

async fn serve(driver: Driver, socket: &Path) -> Result<()> {
    if socket.exists() {
        fs::remove_file(socket)?;
    }
    let connections = UnixListenerStream::new(UnixListener::bind(socket)?);
    let services = Server::builder().add_service(RegistrationServer::new(driver.clone()));
    Ok(services.add_service(DraPluginServer::new(driver)).serve_with_incoming(connections).await?)
}

#[derive(Clone)]
struct Driver(String);

#[tonic::async_trait]
impl Registration for Driver {
    async fn get_info(&self, _: Request<Empty>) -> Result<Response<PluginInfo>, Status> {
        let supported_versions = vec!["v1.DRAPlugin".into()];
        Ok(Response::new(PluginInfo { r#type: "DRAPlugin".into(), name: self.0.clone(), supported_versions }))
    }

    async fn notify_registration_status(&self, _: Request<Empty>) -> Result<Response<Empty>, Status> {
        Ok(Response::new(Empty {}))
    }
}

#[tonic::async_trait]
impl DraPlugin for Driver {
    async fn node_prepare_resources(&self, request: Request<Claims>) -> Result<Response<Outcomes>, Status> {
        Ok(succeed(request))
    }

    async fn node_unprepare_resources(&self, request: Request<Claims>) -> Result<Response<Outcomes>, Status> {
        Ok(succeed(request))
    }
}

fn succeed(request: Request<Claims>) -> Response<Outcomes> {
    let claims = request.into_inner().claims.into_iter().map(|claim| (claim.uid, Success {}));
    Response::new(Outcomes { claims: claims.collect() })
}
