//! Shares a socket's memory traffic out among containers. The kernel cannot scope it to them.

use std::collections::BTreeMap;

use podpmu_pmu::topology::Topology;

use super::probes::CACHE_LINE;
use crate::export::SeriesId;
use crate::sources::books::{Book, Books};
use crate::sources::kinds::ESTIMATED_TRAFFIC;

/// One socket's bytes since the last read.
#[derive(Clone, Copy, Default)]
pub struct Measured {
    pub all: u64,
    pub written: u64,
}

/// What is left is the node's: DMA, the kernel's own work, and containers that are not selected.
pub fn share_out(
    books: &mut Books,
    sockets: &BTreeMap<u32, Measured>,
    topology: &Topology,
    has_misses: bool,
) {
    for (&socket, &measured) in sockets {
        let claim = |book: &Book| match &book.flows {
            Some(_) => Some(("mbm", by_mbm(book, socket, sockets.len(), topology))),
            None if has_misses && !book.misses.is_empty() => {
                Some(("llc_misses", by_misses(book, socket, measured, topology)))
            }
            None => None,
        };
        let wanting = books.workloads.values_mut().filter(|book| book.wants.estimate);
        let claims: Vec<_> = wanting.filter_map(|book| Some((claim(book)?, book))).collect();
        let claimed: f64 = claims.iter().map(|((_, bytes), _)| bytes).sum();
        let (fit, mut rest) = ((measured.all as f64 / claimed).min(1.0), measured.all);
        for ((basis, bytes), book) in claims {
            let part = ((bytes * fit) as u64).min(rest);
            rest -= part;
            book.ledger.write(
                &mut books.metrics,
                SeriesId(&ESTIMATED_TRAFFIC, socket, basis.into()),
                part,
            );
        }
        books.node.write(
            &mut books.metrics,
            SeriesId(&ESTIMATED_TRAFFIC, socket, "rest".into()),
            rest,
        );
    }
}

/// MBM counts at the cache that asks. Remote bytes are served by the other sockets, taken as even.
fn by_mbm(book: &Book, socket: u32, sockets: usize, topology: &Topology) -> f64 {
    let bytes = book.flows.iter().flatten().map(|(domain, flow)| {
        let is_here = topology.socket_of_cache.get(domain) == Some(&socket);
        let [local, remote, anywhere] =
            [flow.local, flow.remote, flow.anywhere].map(|it| it.unwrap_or(0) as f64);
        match sockets {
            1 => local + remote + anywhere,
            _ if is_here => local + anywhere,
            _ => remote / (sockets - 1) as f64,
        }
    });
    bytes.sum()
}

/// A miss reads one line, and the socket's writes are taken to follow its reads.
fn by_misses(book: &Book, socket: u32, measured: Measured, topology: &Topology) -> f64 {
    let here = book
        .misses
        .iter()
        .filter(|(zone, _)| topology.zones.get(**zone).is_some_and(|it| it.socket == socket));
    let read = here.map(|(_, misses)| *misses as f64 * CACHE_LINE).sum::<f64>();
    read * measured.all as f64 / (measured.all - measured.written).max(1) as f64
}
