//! The folded stacks so far, each once.

use std::collections::BTreeMap;

use podpmu_crds::printable;

/// Beyond this a profile ends early.
const MAX_BYTES: usize = 512 << 20;

#[derive(Default)]
pub struct Stacks {
    totals: BTreeMap<String, u64>,
    bytes: usize,
}

impl Stacks {
    /// Lines of `EVENT;NAMESPACE/POD/CONTAINER;PROCESS;THREAD;OUTERMOST;…;INNERMOST VALUE`.
    pub fn add(&mut self, folded: &str) {
        for (stack, value) in folded.lines().filter_map(|it| it.rsplit_once(' ')) {
            let total = self.totals.entry(stack.into()).or_insert_with(|| {
                self.bytes += stack.len() + 64;
                0
            });
            *total = total.saturating_add(value.parse().unwrap_or(0));
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    pub fn event(&self) -> &str {
        self.totals.keys().next().and_then(|it| it.split(';').next()).unwrap_or_default()
    }

    pub fn folded(&self) -> String {
        self.totals
            .iter()
            .map(|(stack, total)| format!("{} {total}\n", printable(stack, usize::MAX)))
            .collect()
    }

    /// Each from its container inwards. A thread that goes by its process's name gets no frame.
    pub fn iter(&self) -> impl Iterator<Item = (impl Iterator<Item = &str>, u64)> {
        self.totals.iter().map(|(stack, &total)| {
            let mut frames = stack.split(';').skip(1);
            let (container, process) =
                (frames.next().and_then(|it| it.rsplit('/').next()), frames.next());
            let thread = frames.next().filter(|&it| Some(it) != process);
            ([container, process, thread].into_iter().flatten().chain(frames), total)
        })
    }

    /// The functions that were themselves running most often, with their shares.
    pub fn hottest(&self, count: usize) -> Vec<(&str, f64)> {
        // The agent puts where the data was after the innermost function.
        let is_code = |it: &&str| {
            !["[data in ", "[on node ", "[from "].iter().any(|mark| it.starts_with(mark))
        };
        let mut own = BTreeMap::<&str, f64>::new();
        for (frames, total) in self.iter() {
            *own.entry(frames.filter(is_code).last().unwrap_or_default()).or_default() +=
                total as f64;
        }
        let all = own.values().sum::<f64>().max(1.0);
        let mut shares = Vec::from_iter(own.into_iter().map(|(name, total)| (name, total / all)));
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        shares.truncate(count);
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_stack_adds_up_and_a_function_keeps_its_spaces() {
        let mut stacks = Stacks::default();
        stacks.add(
            "cpu;a/b/c;app;app;main;f(int, int) 10\ncpu;a/b/c;app;worker;g;[data in heap] 10\n",
        );
        stacks.add("cpu;a/b/c;app;app;main;f(int, int) 20\n");
        assert_eq!(stacks.hottest(9), [("f(int, int)", 0.75), ("g", 0.25)]);
        let paths = Vec::from_iter(stacks.iter().map(|it| Vec::from_iter(it.0).join(">")));
        assert_eq!(paths, ["c>app>main>f(int, int)", "c>app>worker>g>[data in heap]"]);
    }
}
