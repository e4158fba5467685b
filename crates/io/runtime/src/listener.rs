use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Keeps only so many connections open. Further callers wait in the kernel's queue.
pub struct Listener {
    socket: TcpListener,
    slots: Arc<Semaphore>,
}

impl Listener {
    pub fn new(socket: TcpListener, most_connections: usize) -> Self {
        Self { socket, slots: Arc::new(Semaphore::new(most_connections)) }
    }

    /// The connection counts as open until its slot is dropped.
    pub async fn accept(&self) -> (TcpStream, OwnedSemaphorePermit) {
        loop {
            if let Ok(slot) = self.slots.clone().acquire_owned().await
                && let Ok((stream, _)) = self.socket.accept().await
            {
                stream.set_nodelay(true).ok();
                return (stream, slot);
            }
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
