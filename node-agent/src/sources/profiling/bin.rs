//! Drops in the background what the kernel takes long to close.

use std::sync::mpsc::{Sender, channel};

type Rubbish = Box<dyn Send>;

pub struct Bin(Sender<Rubbish>);

impl Bin {
    pub fn new(name: &str) -> Self {
        let (bin, rubbish) = channel();
        // Without the thread, sending fails, and drops it there and then.
        std::thread::Builder::new()
            .name(name.into())
            .spawn(|| rubbish.into_iter().for_each(drop))
            .ok();
        Self(bin)
    }

    pub fn put(&self, rubbish: impl Send + 'static) {
        self.0.send(Box::new(rubbish)).ok();
    }
}
