//! One container's samples from one sampler, until they leave as a profile.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use podpmu_pmu::sampling::{Chain, Rate};

use super::chain::is_whole;
use super::files::Files;
use super::maps::{Image, Maps};
use super::names::{Answer, Names, Question};
use crate::export::profile::{Frame, KERNEL, Labels, Profile, Sample};
use crate::plan::sampling::{Measure, View, serves};

/// What an address is relative to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Space {
    Kernel,
    /// By its serial number.
    Image(u64),
    /// By the process's ID.
    Jit(u32),
    /// The address is a position in `MARKS`.
    Mark,
}

const MARKS: [&str; 3] = ["[truncated]", "[unknown]", "[guest]"];
const TRUNCATED: u64 = 0;
const UNKNOWN: u64 = 1;
const GUEST: u64 = 2;

/// Addresses that still lack their names, each with its position among the frames.
struct Unnamed {
    thread: u32,
    image: Option<Rc<Image>>,
    addresses: Vec<(u64, u32)>,
}

pub struct Recording {
    pub measure: Rc<Measure>,
    /// Each place's position among the frames.
    places: HashMap<(Space, u64), u32>,
    frames: Vec<Frame>,
    unnamed: BTreeMap<Space, Unnamed>,
    /// Innermost first.
    stacks: IndexSet<Box<[u32]>, RandomState>,
    labels: IndexSet<Labels, RandomState>,
    samples: Vec<Sample>,
    /// Roughly what it takes, here and when it is sent.
    pub bytes: usize,
    stack: Vec<u32>,
}

impl Recording {
    pub fn new(measure: Rc<Measure>) -> Self {
        let (places, frames, unnamed, stacks, labels, samples, bytes, stack) = Default::default();
        Self { measure, places, frames, unnamed, stacks, labels, samples, bytes, stack }
    }

    pub fn len(&self) -> usize {
        self.samples.len()
    }

    /// The time is on the monotonic clock.
    pub fn add(
        &mut self,
        chain: &Chain<'_>,
        maps: Option<&Maps>,
        labels: Labels,
        time: u64,
        value: u64,
    ) {
        self.stack.clear();
        if chain.is_in_guest() {
            self.push(Space::Mark, GUEST, 0, None);
        } else {
            self.walk(chain, maps, &labels);
        }
        let stack = self.stacks.get_index_of(&*self.stack).unwrap_or_else(|| {
            self.bytes += 32 + size_of_val(&*self.stack);
            self.stacks.insert_full(self.stack[..].into()).0
        });
        let (labels, is_new) = self.labels.insert_full(labels);
        self.bytes += size_of::<Sample>() + if is_new { size_of::<Labels>() } else { 0 };
        self.samples.push(Sample { stack: stack as u32, labels: labels as u32, time, value });
    }

    fn walk(&mut self, chain: &Chain<'_>, maps: Option<&Maps>, labels: &Labels) {
        chain.kernel().for_each(|address| self.push(Space::Kernel, address, 0, None));
        for (depth, address) in chain.user().enumerate() {
            match maps.and_then(|it| it.at(address)).filter(|it| it.0.executable) {
                Some((area, _)) if area.image.is_jit() => {
                    self.push(Space::Jit(labels.pid), address, labels.pid, None)
                }
                Some((area, offset)) => self.push(
                    Space::Image(area.image.serial),
                    offset,
                    labels.tid,
                    Some(&area.image),
                ),
                None if depth == 0 => return self.push(Space::Mark, UNKNOWN, 0, None),
                // That was no return address, so the register held no frame pointer.
                None => return,
            }
        }
        if chain.is_full() {
            self.push(Space::Mark, TRUNCATED, 0, None);
        }
    }

    fn push(&mut self, space: Space, address: u64, thread: u32, image: Option<&Rc<Image>>) {
        let frame = *self.places.entry((space, address)).or_insert_with(|| {
            let position = self.frames.len() as u32;
            self.frames.push(Frame::unknown());
            self.bytes += 48;
            let new = || Unnamed { thread, image: image.cloned(), addresses: Vec::new() };
            self.unnamed.entry(space).or_insert_with(new).addresses.push((address, position));
            position
        });
        self.stack.push(frame);
    }

    /// Whether a file is yet to be opened for the first time, while its process may still be there.
    pub fn has_new_code(&self) -> bool {
        let is_new = |it: &Unnamed| {
            it.image.as_ref().is_none_or(|it| it.file.inode != 0 && it.content.get().is_none())
        };
        self.unnamed
            .iter()
            .any(|(space, it)| matches!(space, Space::Image(_) | Space::Jit(_)) && is_new(it))
    }

    /// Names what needs no file, and gives a question for each file that has the rest.
    pub fn questions(
        &mut self,
        names: &mut Names,
        files: &mut Files,
        with_kernel: bool,
    ) -> Vec<Question> {
        let mut questions = Vec::new();
        self.unnamed.retain(|&space, Unnamed { thread, image, addresses }| {
            let label = label_of(space, image.as_deref());
            addresses.retain(|&(address, at)| {
                let frame = match (space, &*image) {
                    (Space::Kernel, _) => {
                        let symbols = with_kernel.then(|| names.read_kernel(files));
                        Some(Frame::new(
                            symbols.and_then(|it| it.function_at(address)).map(Into::into),
                            &label,
                        ))
                    }
                    (Space::Mark, _) => Some(Frame::new(None, &MARKS[address as usize].into())),
                    (_, Some(image)) if image.file.inode == 0 => Some(Frame::new(None, &label)),
                    (_, image) => image.as_ref().and_then(|it| names.known(it, address)).cloned(),
                };
                self.bytes += frame.as_ref().map_or(0, |it| it.name().len());
                frame.map(|it| self.frames[at as usize] = it).is_none()
            });
            addresses.sort_unstable();
            if !addresses.is_empty() {
                let (file, addresses) = (
                    image.as_ref().map(|it| it.file.clone()),
                    addresses.iter().map(|it| it.0).collect(),
                );
                questions.push(Question { thread: *thread, file, label, addresses });
            }
            !addresses.is_empty()
        });
        questions
    }

    /// Takes one answer for each of the last questions. Code without one goes by its file.
    pub fn settle(
        &mut self,
        answers: &mut impl Iterator<Item = Option<Answer>>,
        names: &mut Names,
    ) {
        for (space, Unnamed { image, addresses, .. }) in std::mem::take(&mut self.unnamed) {
            let (answer, label) = (answers.next().flatten(), label_of(space, image.as_deref()));
            image.iter().zip(&answer).for_each(|(image, answer)| names.learn(image, answer));
            let mut cursor = 0;
            for (address, at) in addresses {
                let frame = answer.as_ref().and_then(|it| it.frame_at(address, &mut cursor));
                let frame = frame.cloned().unwrap_or_else(|| Frame::new(None, &label));
                self.bytes += frame.name().len();
                self.frames[at as usize] = frame;
                if image.is_none() {
                    // A JIT puts other code in the same place.
                    self.places.remove(&(space, address));
                }
            }
        }
    }

    /// Keeps only what the views allow, which may be less than when the samples were taken.
    /// `offset` turns the monotonic clock into Unix time.
    pub fn into_profile(
        self,
        views: &[Rc<View>],
        start: u64,
        end: u64,
        offset: u64,
    ) -> Option<Profile> {
        let allowed = Vec::from_iter(
            self.labels.iter().map(|it| serves(views, &self.measure, it.process, it.thread)),
        );
        let mut frames = IndexSet::<Frame, RandomState>::default();
        let mut stacks = IndexSet::<Vec<u32>, RandomState>::default();
        let (mut frame_at, mut stack_at) =
            (vec![None; self.frames.len()], vec![[None; 2]; self.stacks.len()]);
        let [kernel, truncated] =
            [KERNEL, MARKS[TRUNCATED as usize]].map(|it| Frame::new(None, &it.into()));
        let mut samples = self.samples;
        samples.retain_mut(|sample| {
            let Some(with_kernel) = allowed[sample.labels as usize] else { return false };
            sample.time = sample.time.wrapping_add(offset);
            sample.stack = *stack_at[sample.stack as usize][usize::from(with_kernel)]
                .get_or_insert_with(|| {
                    let (places, frame) = (&self.stacks[sample.stack as usize], |at: &u32| {
                        &self.frames[*at as usize]
                    });
                    let in_kernel =
                        places.iter().take_while(|it| frame(it).file() == KERNEL).count();
                    let hidden = if with_kernel
                        && places[..in_kernel].iter().any(|it| frame(it).is_named())
                    {
                        0
                    } else {
                        in_kernel
                    };
                    let mut intern = |frame: &Frame| frames.insert_full(frame.clone()).0 as u32;
                    let mut stack = Vec::from_iter((hidden > 0).then(|| intern(&kernel)));
                    stack.extend(places[hidden..].iter().map(|at| {
                        *frame_at[*at as usize].get_or_insert_with(|| intern(frame(at)))
                    }));
                    let is_marked = places.last().is_some_and(|it| *frame(it) == truncated);
                    if !is_marked && !is_whole(places[in_kernel..].iter().rev().map(frame)) {
                        stack.push(intern(&truncated));
                    }
                    stacks.insert_full(stack).0 as u32
                });
            true
        });
        let (name, unit) = match &*self.measure {
            it if it.is_timer() => (format!("cpu{}", it.name.mode.suffix()), "nanoseconds"),
            it => (it.name.label(), if it.is_latency() { "cycles" } else { "count" }),
        };
        let period = match self.measure.trigger.rate {
            _ if self.measure.is_latency() => None,
            Rate::Period(period) => Some(period),
            Rate::Frequency(hertz) => {
                self.measure.is_timer().then(|| 1_000_000_000 / u64::from(hertz.max(1)))
            }
        };
        let (first, last) = (samples.first()?.time, samples.last()?.time);
        let (start, end) = (start.min(first), end.max(last + 1));
        let (frames, stacks, labels) =
            (Vec::from_iter(frames), Vec::from_iter(stacks), Vec::from_iter(self.labels));
        Some(Profile { name, unit, period, start, end, frames, stacks, labels, samples })
    }
}

fn label_of(space: Space, image: Option<&Image>) -> Arc<str> {
    image.map_or_else(
        || if space == Space::Kernel { KERNEL } else { "[jit]" }.into(),
        |it| Arc::clone(&it.label),
    )
}
