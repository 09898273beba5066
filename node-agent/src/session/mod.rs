//! What `kubectl podpmu` gets from an agent: live readings, threads, profiles and history.
//!
//! A session is one more rule, served last, whose counts go to its own [`Tab`]s and not to the export.

mod history;
mod server;
mod tab;
mod threads;

use podpmu_crds::session::{Container, Samples};

pub use self::history::History;
pub use self::server::{Call, serve};
pub use self::tab::Tab;
pub use self::threads::{MAX_THREADS, ThreadWatch};
use crate::discovery::{Pod, Run};
use crate::export::profile::Pprof;
use crate::plan::{Rule, SessionId};

pub struct Session {
    pub rule: Rule,
    pub threads: ThreadWatch,
    /// Those that have not been asked for yet.
    pub samples: Samples,
    pub pprof: Option<Pprof>,
}

pub fn name_of(pod: &Pod, run: &Run) -> Container {
    Container {
        namespace: pod.namespace.clone(),
        pod: pod.name.clone(),
        pod_uid: pod.uid.clone(),
        container: run.container.clone(),
    }
}
