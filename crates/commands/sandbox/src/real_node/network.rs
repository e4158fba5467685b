//! The sandbox's own network, and the one way into it from the host.

use std::os::fd::AsFd;
use std::os::unix::process::parent_id;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use crate::programs::NodePrograms;

/// Of the node and of the API server.
pub(crate) const ADDRESS: &str = "10.99.0.1";
/// The first address of the range of Services, which is the API server's.
pub(crate) const API_SERVICE: &str = "10.96.0.1";
pub(super) const DNS: &str = "10.96.0.10";
pub(super) const PODS: &str = "10.244.0.0/24";

/// Nothing leads out of it: its default route ends at a spare interface.
pub(crate) async fn prepare(programs: &NodePrograms) -> Result<()> {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/net"));
    ensure!(namespace("self")? != namespace(&parent_id().to_string())?, "a real node has to be started by sandbox up");
    for arguments in [
        "link set lo up",
        "link add node type veth peer name spare",
        &format!("address add {ADDRESS}/24 dev node"),
        "link set node up",
        "link set spare up",
        "route add default dev node",
    ] {
        let output = Command::new("ip").args(arguments.split(' ')).envs(programs.environment()).output().await?;
        ensure!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    fs::write("/proc/sys/net/ipv4/ip_forward", "1").context("cannot let the node route its pods' packets")
}

/// A socket stays in the namespace where it was made. `up` makes this one on the host's loopback, and
/// hands it over as standard input.
pub(crate) fn hosts_listener() -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// Passes each connection to the same address in here, so that one kubeconfig serves on both sides.
pub(crate) async fn relay(listener: TcpListener) -> io::Result<()> {
    let address = listener.local_addr()?;
    loop {
        let (mut outer, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut inner = TcpStream::connect(address).await?;
            outer.set_nodelay(true).and_then(|()| inner.set_nodelay(true))?;
            copy_bidirectional(&mut outer, &mut inner).await
        });
    }
}

/// The network that `up` was run in.
pub(crate) struct Outside(fs::File);

impl Outside {
    /// Only while `up` waits for the supervisor.
    pub(crate) fn open() -> Result<Self> {
        Ok(Self(fs::File::open(format!("/proc/{}/ns/net", parent_id())).context("cannot find the host's network")?))
    }

    /// On a free port of its loopback, for `relay`.
    pub(crate) fn listen(&self) -> io::Result<TcpListener> {
        let bind = || {
            enter(&self.0)?;
            std::net::TcpListener::bind("127.0.0.1:0")
        };
        let listener = std::thread::scope(|scope| scope.spawn(bind).join()).map_err(|_| io::ErrorKind::Other)??;
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    }
}

/// Moves only the calling thread.
#[cfg(target_os = "linux")]
fn enter(network: &fs::File) -> io::Result<()> {
    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
    Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
}

#[cfg(not(target_os = "linux"))]
fn enter(_: &fs::File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
