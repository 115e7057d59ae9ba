//! Compiles PATTERN's regular expression into the instructions that a job runs.

use datafusion::sql::sqlparser::ast::{
    MatchRecognizePattern as Syntax, MatchRecognizeSymbol, RepetitionQuantifier as Quantifier,
};
use logmill_types::{Error, ErrorKind, Result};

use crate::streaming::Instruction;

/// The size limit of a program. A counted quantifier repeats the instructions of its operand.
const MAX_INSTRUCTIONS: usize = 2000;

#[derive(Default)]
pub(super) struct Program {
    pub instructions: Vec<Instruction>,
    /// The pattern variables, in order of first use.
    pub variables: Vec<String>,
}

fn counts(quantifier: &Quantifier) -> (u32, Option<u32>) {
    match *quantifier {
        Quantifier::ZeroOrMore => (0, None),
        Quantifier::OneOrMore => (1, None),
        Quantifier::AtMostOne => (0, Some(1)),
        Quantifier::Exactly(count) => (count, Some(count)),
        Quantifier::AtLeast(least) => (least, None),
        Quantifier::AtMost(most) => (0, Some(most)),
        Quantifier::Range(least, most) => (least, Some(most)),
    }
}

impl Program {
    pub fn of(pattern: &Syntax) -> Result<Self> {
        let mut program = Self::default();
        if !program.add(pattern)? {
            return Err(Error::invalid("the pattern can match no rows at all")
                .with_help("make one of its variables take at least one row"));
        }
        program.push(Instruction::Accept).map(|_| program)
    }

    fn push(&mut self, instruction: Instruction) -> Result<usize> {
        self.instructions.push(instruction);
        if self.instructions.len() > MAX_INSTRUCTIONS {
            let problem = format!("with its counts written out, the pattern has more than {MAX_INSTRUCTIONS} parts");
            return Err(Error::new(ErrorKind::TooLarge, problem)
                .with_help("use + with count(…) in DEFINE instead of a large count"));
        }
        Ok(self.instructions.len() - 1)
    }

    /// Compiles `pattern`, and returns whether it always consumes at least one row.
    fn add(&mut self, pattern: &Syntax) -> Result<bool> {
        match pattern {
            Syntax::Symbol(MatchRecognizeSymbol::Named(name)) => {
                let known = self.variables.iter().position(|known| super::relation::same_name(known, &name.value));
                self.variables.extend(known.is_none().then(|| name.value.clone()));
                self.push(Instruction::Row(known.unwrap_or(self.variables.len() - 1))).map(|_| true)
            }
            Syntax::Group(inner) => self.add(inner),
            Syntax::Concat(parts) => parts.iter().try_fold(false, |takes, part| Ok(self.add(part)? || takes)),
            Syntax::Alternation(choices) => {
                let (mut exits, mut takes) = (Vec::new(), true);
                for (choice, left) in choices.iter().zip((0..choices.len()).rev()) {
                    let fork = (left > 0).then(|| self.push(Instruction::Accept)).transpose()?;
                    takes &= self.add(choice)?;
                    if let Some(fork) = fork {
                        exits.push(self.push(Instruction::Accept)?);
                        self.instructions[fork] = Instruction::Split(fork + 1, self.instructions.len());
                    }
                }
                exits.into_iter().for_each(|exit| self.instructions[exit] = Instruction::Jump(self.instructions.len()));
                Ok(takes)
            }
            // The parser reads the `?` that makes a quantifier reluctant as a second quantifier.
            Syntax::Repetition(inner, Quantifier::AtMostOne) if let Syntax::Repetition(part, quantifier) = &**inner => {
                self.repeat(part, counts(quantifier), false)
            }
            Syntax::Repetition(part, quantifier) => self.repeat(part, counts(quantifier), true),
            other => Err(Error::invalid(format!("a pattern cannot use `{other}`"))
                .with_help("it has variables, brackets, | and quantifiers")),
        }
    }

    fn repeat(&mut self, part: &Syntax, (least, most): (u32, Option<u32>), is_greedy: bool) -> Result<bool> {
        if most.is_some_and(|most| most < least.max(1)) {
            return Err(Error::invalid(format!("the quantifier after `{part}` allows no row")));
        }
        let (takes, mut forks) = ((0..least).try_fold(false, |_, _| self.add(part))?, Vec::new());
        for _ in least..most.unwrap_or(least.saturating_add(1)) {
            forks.push(self.push(Instruction::Accept)?);
            self.add(part)?;
        }
        if let (None, [fork]) = (most, &forks[..]) {
            self.push(Instruction::Jump(*fork))?;
        }
        let exit = self.instructions.len();
        for fork in forks {
            self.instructions[fork] =
                if is_greedy { Instruction::Split(fork + 1, exit) } else { Instruction::Split(exit, fork + 1) };
        }
        Ok(takes)
    }
}
