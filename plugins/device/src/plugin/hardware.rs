//! A resource from the settings, whose devices are real.

use berth_managers::ResourceName;
use itertools::Itertools;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tonic::Status;

use super::proto::{
    CdiDevice, ContainerAllocateResponse, ContainerPreferredAllocationRequest, Device, DeviceSpec, Mount,
};
use super::service::{Plugin, listed};
use super::stock::Stock;
use super::{Question, preference};
use crate::Resource;
use crate::discovery::Unit;

pub(super) struct Hardware {
    pub(super) resource: Resource,
    pub(super) stock: watch::Receiver<Stock>,
    pub(super) questions: mpsc::Sender<Question>,
}

impl Plugin for Hardware {
    type Stock = Stock;
    const ADVISES: bool = true;

    fn name(&self) -> &ResourceName {
        &self.resource.name
    }

    fn stock(&self) -> watch::Receiver<Stock> {
        self.stock.clone()
    }

    fn list(stock: &Stock) -> Vec<Device> {
        stock.iter().map(|(id, unit)| listed(id, unit.fault.is_none(), unit.nodes.iter())).collect()
    }

    async fn advise(&self, request: ContainerPreferredAllocationRequest, deadline: Instant) -> Vec<String> {
        preference::advise(self, request, deadline).await
    }

    /// Records nothing: the kubelet knows who holds what, and never says when a device is free again.
    fn allocate(&self, ids: &[String]) -> Result<ContainerAllocateResponse, Status> {
        let (stock, resource) = (self.stock.borrow(), &self.resource);
        let unit = |id: &String| match stock.get(&id.as_str().into()) {
            None => Err(Status::not_found(format!("{} has no device \"{id:.70}\"", resource.name))),
            Some(Unit { fault: Some(fault), .. }) => {
                Err(Status::failed_precondition(format!("{} {id} is unhealthy: {fault}", resource.name)))
            }
            Some(unit) => Ok(unit),
        };
        let mut units: Vec<&Unit> = ids.iter().map(unit).try_collect()?;
        units.sort_by_key(|unit| &unit.name);
        units.dedup();
        Ok(access(resource, &units))
    }
}

/// What a container needs in order to use `units`.
fn access(resource: &Resource, units: &[&Unit]) -> ContainerAllocateResponse {
    let files = units.iter().flat_map(|unit| unit.files.iter().chain(&unit.helpers)).unique();
    let devices = files.map(|file| format!("/dev/{file}")).map(|path| DeviceSpec {
        container_path: path.clone(),
        host_path: path,
        permissions: resource.permissions.clone(),
    });
    let mounts = resource.mounts.iter().map(|mount| Mount {
        container_path: mount.container_path.clone(),
        host_path: mount.host_path.clone(),
        read_only: mount.read_only,
    });
    let cdi_devices = resource.cdi.iter().cartesian_product(units).map(|(kind, unit)| {
        let name = unit.name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.:".contains(c), "_");
        CdiDevice { name: format!("{kind}={name}") }
    });
    let list = units.iter().map(|unit| resource.selector.spell(&unit.name)).join(",");
    ContainerAllocateResponse {
        envs: resource.env.clone().into_iter().chain([(resource.variable(), list)]).collect(),
        mounts: mounts.collect(),
        devices: devices.collect(),
        cdi_devices: cdi_devices.collect(),
    }
}
