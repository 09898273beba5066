//! The leader's three loops. They are apart so that thousands of statuses or nodes to write do not
//! delay a config.

use std::time::Duration;

use futures_util::future::select_all;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::watch::Sender;

use crate::cluster::watches::Watches;
use crate::cluster::writer::Writer;
use crate::decide::{Settings, Statuses, Write, config_writes, node_writes};
use crate::health::Health;

/// The least time between two passes, in which the world catches up with the last one's writes.
const CONFIG_PAUSE: Duration = Duration::from_millis(100);
/// This one also turns a burst of reports into one pass.
const FLEET_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);
/// Policies expire and agents overstay their start with no event to tell of it.
const IDLE_PAUSE: Duration = Duration::from_secs(10);

/// Runs for ever.
pub async fn lead(watches: &Watches, writer: &Writer, settings: &Settings, health: &Health) {
    let (specs, fleet) = (&watches.specs_changed, &watches.fleet_changed);
    let mut statuses = Statuses::default();
    let both = [specs, fleet];
    tokio::join!(
        repeat(writer, &both[..1], CONFIG_PAUSE, || (
            config_writes(&watches.world(), settings),
            IDLE_PAUSE
        )),
        repeat(writer, &both, FLEET_PAUSE, || (
            node_writes(&watches.world(), settings, Timestamp::now()),
            IDLE_PAUSE
        )),
        repeat(writer, &both, FLEET_PAUSE, || {
            let writes = statuses.writes(&watches.world(), settings, Timestamp::now());
            health.set(Some(&statuses.census));
            (writes, if statuses.is_waiting { FLEET_PAUSE } else { IDLE_PAUSE })
        }),
    );
}

/// Runs a pass now and after each change. The pass gives its writes, and the longest to wait.
async fn repeat(
    writer: &Writer,
    changes: &[&Sender<()>],
    pause: Duration,
    mut pass: impl FnMut() -> (Vec<Write>, Duration),
) {
    loop {
        let mut changes: Vec<_> = changes.iter().map(|it| it.subscribe()).collect();
        let (writes, patience) = pass();
        let patience = if writer.write_all(writes).await { patience } else { PAUSE_AFTER_ERROR };
        tokio::time::sleep(pause).await;
        let any = select_all(changes.iter_mut().map(|it| Box::pin(it.changed())));
        tokio::time::timeout(patience, any).await.ok();
    }
}
