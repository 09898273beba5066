//! Opens an event for sampling on every CPU.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use memmap2::MmapOptions;
use perf_event_open_sys::bindings as sys;
use rustix::event::epoll;
use rustix::io::Errno;

use super::{Layout, MAX_FRAMES, Ring};
use crate::cpus::Cpu;
use crate::events::{Encoding, Mode};
use crate::perf::{self, Target};
use crate::{Problem, Reason};

const SMALLEST_RING: usize = 16 << 10;
/// Half of what the kernel lets any user lock for each CPU.
const LARGEST_RING: usize = 256 << 10;
const USUAL_SAMPLE_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    Frequency(u32),
    Period(u64),
}

/// What a sample says of the memory that was touched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Nothing,
    Address,
    /// The address, the latency and the data's source.
    Load,
}

/// When to take a sample.
#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    /// Each event, with one that must lead it. Each samples on its own PMU's CPUs.
    pub events: Vec<(Encoding, Option<Encoding>)>,
    pub rate: Rate,
    pub access: Access,
}

/// Becomes readable when a ring is half full. Asking it clears that.
pub struct Waker(OwnedFd);

impl Waker {
    pub fn new() -> Result<Self, Problem> {
        let created = epoll::create(epoll::CreateFlags::CLOEXEC);
        created.map(Self).map_err(|error| Problem::kernel("create an epoll instance", error))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct Sampler {
    pub rings: Vec<Ring>,
    /// Each ring's event, and that one's leader.
    events: Vec<(OwnedFd, Option<OwnedFd>)>,
}

impl Sampler {
    pub fn open(trigger: &Trigger, cpus: &[Cpu], waker: &Waker) -> Result<Self, Problem> {
        let mut fields = sys::PERF_SAMPLE_IP
            | sys::PERF_SAMPLE_TID
            | sys::PERF_SAMPLE_TIME
            | sys::PERF_SAMPLE_CPU
            | sys::PERF_SAMPLE_CALLCHAIN
            | sys::PERF_SAMPLE_CGROUP;
        if trigger.access != Access::Nothing {
            fields |= sys::PERF_SAMPLE_ADDR | sys::PERF_SAMPLE_PHYS_ADDR;
        }
        if trigger.access == Access::Load {
            fields |= sys::PERF_SAMPLE_WEIGHT | sys::PERF_SAMPLE_DATA_SRC;
        }
        let (number, bytes) = match trigger.rate {
            Rate::Frequency(hertz) => {
                // Only here: asked for its period, a software event ignores a fixed one.
                fields |= sys::PERF_SAMPLE_PERIOD;
                (hertz.into(), (hertz as usize * USUAL_SAMPLE_BYTES).next_power_of_two())
            }
            Rate::Period(period) => (period, LARGEST_RING),
        };
        let mut sampler = Self { rings: Vec::new(), events: Vec::new() };
        for (event, leader) in &trigger.events {
            let mut attr = perf::attributes(event.attr_type, event.config, event.mode);
            attr.sample_type = fields.into();
            attr.__bindgen_anon_1.sample_period = number;
            attr.set_freq(matches!(trigger.rate, Rate::Frequency(_)).into());
            attr.set_exclude_idle(event.is_timer().into());
            // IBS is always precise, and takes no such setting.
            attr.set_precise_ip(if trigger.access == Access::Load && event.needs_counter() {
                2
            } else {
                0
            });
            let cpus = cpus.iter().filter(|cpu| event.pmu.covers(cpu.id));
            sampler.add(attr, leader.as_ref(), cpus, bytes, waker).map_err(
                |problem| match trigger.rate {
                    Rate::Frequency(hertz) => too_frequent(hertz).unwrap_or(problem),
                    Rate::Period(_) => problem,
                },
            )?;
        }
        Ok(sampler)
    }

    /// Takes no samples, and tells of processes and of what they map: code, and perhaps `data`.
    pub fn of_processes(data: bool, cpus: &[Cpu], waker: &Waker) -> Result<Self, Problem> {
        let config = [sys::PERF_COUNT_SW_DUMMY.into(), 0, 0];
        let mut attr = perf::attributes(sys::PERF_TYPE_SOFTWARE, config, Mode::All);
        attr.sample_type = sys::PERF_SAMPLE_TIME.into();
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_mmap_data(data.into());
        attr.set_comm(1);
        attr.set_task(1);
        let mut sampler = Self { rings: Vec::new(), events: Vec::new() };
        sampler.add(
            attr,
            None,
            cpus.iter(),
            if data { LARGEST_RING / 2 } else { LARGEST_RING / 4 },
            waker,
        )?;
        Ok(sampler)
    }

    fn add<'a>(
        &mut self,
        mut attr: sys::perf_event_attr,
        leader: Option<&Encoding>,
        cpus: impl Iterator<Item = &'a Cpu>,
        bytes: usize,
        waker: &Waker,
    ) -> Result<(), Problem> {
        let page = rustix::param::page_size();
        let bytes = bytes.clamp(SMALLEST_RING, LARGEST_RING).max(page);
        attr.set_sample_id_all(1);
        attr.set_watermark(1);
        attr.__bindgen_anon_2.wakeup_watermark = bytes as u32 / 2;
        attr.sample_max_stack = max_stack();
        // SAFETY: both members of the union are plain words.
        let layout = Layout::new(attr.sample_type, unsafe { attr.__bindgen_anon_1.sample_period });
        for cpu in cpus {
            let (event, leader) = match open_on(cpu.id, attr, leader) {
                Err(error) if perf::is_offline(&error) => continue,
                opened => opened.map_err(|error| perf::explain(&error))?,
            };
            let memory = MmapOptions::new()
                .len(page + bytes)
                .map_raw(&event)
                .map_err(|it| unmappable(&it))?;
            (epoll::add(&waker.0, &event, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
                .map_err(io::Error::from))
            .and_then(|()| perf::enable(leader.as_ref().unwrap_or(&event)))
            .map_err(|error| Problem::kernel("start sampling", error))?;
            self.rings.extend(Ring::new(memory, layout));
            self.events.push((event, leader));
        }
        Ok(())
    }

    /// Nanoseconds for which it has been enabled, and has had a counter, over all CPUs.
    pub fn times(&self) -> (u64, u64) {
        let times = self.events.iter().filter_map(|(event, _)| {
            let mut words = [[0; 8]; 3];
            rustix::io::read(event, words.as_flattened_mut()).ok()?;
            Some((u64::from_ne_bytes(words[1]), u64::from_ne_bytes(words[2])))
        });
        times.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
    }
}

fn open_on(
    cpu: u32,
    mut attr: sys::perf_event_attr,
    leader: Option<&Encoding>,
) -> io::Result<(OwnedFd, Option<OwnedFd>)> {
    let open = |attr: &mut sys::perf_event_attr, leader: Option<&OwnedFd>| {
        attr.set_disabled(leader.is_none().into());
        // Records of different CPUs are put in order by this clock. A group shares one.
        attr.set_use_clockid(1);
        attr.clockid = rustix::time::ClockId::Monotonic as i32;
        perf::open(*attr, Target::Cpu(cpu), leader)
    };
    let leader = leader
        .map(|it| open(&mut perf::attributes(it.attr_type, it.config, it.mode), None))
        .transpose()?;
    Ok((open(&mut attr, leader.as_ref())?, leader))
}

fn sysctl(name: &str) -> Option<u32> {
    crate::read_trimmed(format!("/proc/sys/kernel/{name}"))?.parse().ok()
}

/// The kernel refuses more than its own limit.
fn max_stack() -> u16 {
    sysctl("perf_event_max_stack").unwrap_or(0).min(MAX_FRAMES as u32) as u16
}

fn too_frequent(hertz: u32) -> Option<Problem> {
    let most = sysctl("perf_event_max_sample_rate").filter(|&most| hertz > most)?;
    let message =
        format!("this kernel allows {most} samples a second (kernel.perf_event_max_sample_rate)");
    Some(Problem::new(Reason::LimitReached, message, "Lower the frequency."))
}

fn unmappable(error: &io::Error) -> Problem {
    if Errno::from_io_error(error) != Some(Errno::PERM) {
        return Problem::kernel("map a buffer for samples", error);
    }
    let message = "the buffers for samples would pass the limit on locked memory";
    Problem::new(Reason::LimitReached, message, "Add the capability IPC_LOCK.")
}
