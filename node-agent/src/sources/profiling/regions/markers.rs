//! Finds a region's two functions in a process, and keeps probes on them.

use std::rc::Rc;
use std::sync::{Arc, LazyLock, Mutex};

use foldhash::HashMap;
use podpmu_crds::Marker as Function;
use podpmu_pmu::inspector::lock;
use podpmu_pmu::regions::{Marker, Probe};
use podpmu_pmu::{Problem, Reason};

use crate::sources::profiling::bin::Bin;
use crate::sources::profiling::files::{Door, Files, Visit, content_of};
use crate::sources::profiling::maps::{Image, Maps};

const MAX_PROBES: usize = 1024;
/// Of one name in one process: static functions and generic ones can share theirs.
const MAX_FUNCTIONS: usize = 16;
const MAX_REMEMBERED: usize = 4096;

/// A function, as its file and its offset there.
#[derive(Clone)]
pub struct Place(Rc<Image>, u64);

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        (self.0.content.get(), self.1) == (other.0.content.get(), other.1)
    }
}

static PROBES: LazyLock<Bin> = LazyLock::new(|| Bin::new("probes"));

/// One region's probes in one process, the end's first.
pub struct Probes(Vec<(Probe, Arc<()>)>);

impl Drop for Probes {
    fn drop(&mut self) {
        // The start goes first, so that few threads are left within the region.
        self.0.drain(..).rev().for_each(|it| PROBES.put(it));
    }
}

/// By a file's content and a symbol.
type Offsets = HashMap<(u64, String), Vec<u64>>;

pub struct Markers {
    /// The type of the PMU.
    uprobe: u32,
    /// The job fills it in, so that a search that takes too long still serves the next try.
    offsets: Arc<Mutex<Offsets>>,
    /// Each probe holds a clone until it is out.
    census: Arc<()>,
}

impl Markers {
    pub fn new(uprobe: u32) -> Self {
        Self { uprobe, offsets: Arc::default(), census: Arc::default() }
    }

    pub fn find(
        &mut self,
        function: &Function,
        pid: u32,
        maps: &Maps,
        files: &mut Files,
        door: &mut Door,
    ) -> Vec<Place> {
        let is_meant = |image: &&Rc<Image>| {
            let names = [&*image.label, image.label.rsplit('/').next().unwrap_or_default()];
            image.file.inode != 0 && function.binary.as_deref().is_none_or(|it| names.contains(&it))
        };
        let mut places = Vec::new();
        for image in maps.code().filter(is_meant) {
            for offset in
                self.offsets_in(image, &function.symbol, pid, files, door).unwrap_or_default()
            {
                let place = Place(Rc::clone(image), offset);
                places.extend(
                    (!places.contains(&place) && places.len() <= MAX_FUNCTIONS).then_some(place),
                );
            }
        }
        places
    }

    fn offsets_in(
        &mut self,
        image: &Image,
        symbol: &str,
        pid: u32,
        files: &mut Files,
        door: &mut Door,
    ) -> Option<Vec<u64>> {
        let mapped = image.file.clone();
        let identify =
            move |visit: &mut Visit<'_>| content_of(&visit.open(pid, &mapped)?, &mapped.path).ok();
        let content = image.content.get().or_else(|| files.run(door, identify))?;
        image.content.set(Some(content));
        let key = (content, symbol.to_owned());
        let known = lock(&self.offsets).get(&key).cloned();
        known.or_else(|| {
            let (mapped, all) = (image.file.clone(), Arc::clone(&self.offsets));
            files.run(door, move |visit| {
                let file = visit.open(pid, &mapped)?;
                let found =
                    visit.shelf.with_table(&file, &mapped.path, |it| it.offsets_of(&file, &key.1));
                let offsets =
                    Vec::from_iter(visit.note(found)?.1.into_iter().take(MAX_FUNCTIONS + 1));
                let mut all = lock(&all);
                if all.len() >= MAX_REMEMBERED {
                    all.clear();
                }
                all.insert(key, offsets.clone());
                Some(offsets)
            })
        })
    }

    /// All or none. Gives nothing if the process or its file could not be reached.
    pub fn attach(
        &self,
        places: &[Vec<Place>; 2],
        markers: &[Marker; 2],
        pid: u32,
        files: &mut Files,
        door: &mut Door,
    ) -> Result<Option<Probes>, Problem> {
        let refusal =
            |message: String, remedy| Err(Problem::new(Reason::LimitReached, message, remedy));
        if places.iter().any(|it| it.len() > MAX_FUNCTIONS) {
            return refusal(
                format!("more than {MAX_FUNCTIONS} functions have a marker's name"),
                "Give its exact symbol, or its binary.",
            );
        } else if Arc::strong_count(&self.census) + places[0].len() + places[1].len()
            > MAX_PROBES + 1
        {
            return refusal(
                format!("the node has its {MAX_PROBES} markers, so some processes have none"),
                "Select fewer containers.",
            );
        } else if places[0].iter().any(|it| places[1].contains(it)) {
            let remedy = "The compiler may have merged them; give them bodies that differ.";
            return Err(Problem::new(
                Reason::InvalidEvent,
                "its start and its end are one function",
                remedy,
            ));
        }
        let mut probes = Probes(Vec::new());
        // The end first: a start that was missed leaves nothing open.
        for (places, marker) in places.iter().zip(markers).rev() {
            for Place(image, offset) in places {
                let (uprobe, marker, offset) = (self.uprobe, marker.clone(), *offset);
                let mapped = image.file.clone();
                let attach = move |visit: &mut Visit<'_>| {
                    Some(Probe::attach(uprobe, &marker, &visit.open(pid, &mapped)?, offset, pid))
                };
                let Some(probe) = files.run(door, attach).transpose()?.flatten() else {
                    return Ok(None);
                };
                probes.0.push((probe, Arc::clone(&self.census)));
            }
        }
        Ok(Some(probes))
    }
}
