//! How a series is made from counters.

use std::rc::Rc;

use podpmu_pmu::events::{Encoding, Event, Mode, Origin};

use super::sets::{SETS, Set};

/// Series with equal names are one series.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Name {
    pub event: String,
    /// Whether it means the same on every CPU, and so has a metric of its own.
    pub portable: bool,
    pub mode: Mode,
    /// What a custom event stands for, since two policies can give one name different meanings.
    pub definition: String,
}

impl Name {
    /// As perf writes it.
    pub fn label(&self) -> String {
        format!("{}{}", self.event, self.mode.suffix())
    }

    /// Whose coverage it shares: its set's, or else its own. That does not depend on who asked for
    /// it and how, or one policy could rename another's series.
    pub fn coverage_group(&self) -> String {
        let label = self.label();
        if !self.definition.is_empty() {
            // Its name may be that of a set, or of another event.
            return format!("custom {label}");
        }
        let has_it = |set: &&Set| self.portable && set.members().any(|it| it.name == label);
        SETS.iter().find(has_it).map_or(label.clone(), |set| set.name.into())
    }
}

/// Takes one interval's counts, in the order of the inputs.
pub type Formula = Rc<dyn Fn(&[f64]) -> f64>;

/// What one PMU adds to a series.
#[derive(Clone)]
pub struct Part<Input> {
    pub inputs: Vec<Input>,
    /// Without one, the inputs add up.
    pub formula: Option<Formula>,
}

impl<Input> Part<Input> {
    pub fn sum(inputs: impl Into<Vec<Input>>) -> Self {
        Self { inputs: inputs.into(), formula: None }
    }

    pub fn formula(
        inputs: impl Into<Vec<Input>>,
        formula: impl Fn(&[f64]) -> f64 + 'static,
    ) -> Self {
        Self { inputs: inputs.into(), formula: Some(Rc::new(formula)) }
    }

    pub fn try_map<Other>(
        &self,
        convert: impl FnMut(&Input) -> Option<Other>,
    ) -> Option<Part<Other>> {
        let inputs = self.inputs.iter().map(convert).collect::<Option<_>>()?;
        Some(Part { inputs, formula: self.formula.clone() })
    }

    /// A difference of counters can come out below zero, and a total never falls.
    pub fn value(&self, counts: impl Iterator<Item = u64>) -> u64 {
        match &self.formula {
            Some(formula) => formula(&Vec::from_iter(counts.map(|it| it as f64))).round() as u64,
            None => counts.fold(0, u64::saturating_add),
        }
    }
}

#[derive(Clone)]
pub struct Recipe<Input = Encoding> {
    pub name: Name,
    /// What to multiply a total by.
    pub scale: f64,
    pub parts: Vec<Part<Input>>,
}

impl<Input> Recipe<Input> {
    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.parts.iter().flat_map(|part| &part.inputs)
    }
}

impl From<Event> for Recipe {
    fn from(event: Event) -> Self {
        let name = Name {
            event: event.name,
            portable: event.origin == Origin::Generic,
            mode: event.encodings.first().map_or(Mode::All, |it| it.mode),
            definition: String::new(),
        };
        let parts = event.encodings.into_iter().map(|it| Part::sum([it])).collect();
        Self { name, scale: event.scale, parts }
    }
}
