//! Syntax highlighting on a thread of its own: code shows at once and its colours follow.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

use ratatui::style::Style;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use crate::theme::Theme;

/// Grammars can take seconds over a minified line.
const LONGEST_LINE: usize = 1000;
const REMEMBERED_BLOCKS: usize = 512;

/// A document and a place in it. The code there only ever grows.
pub type Origin = (u64, usize);

/// Stretches of code in order, each with the offset of its end.
pub type Marks = Arc<[(usize, Class)]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Plain,
    Comment,
    Keyword,
    String,
    Constant,
    Function,
    Kind,
    Removed,
}

impl Class {
    pub fn style(self, theme: &Theme) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Comment => theme.dim,
            Self::Keyword => theme.keyword,
            Self::String => theme.string,
            Self::Constant => theme.constant,
            Self::Function => theme.function,
            Self::Kind => theme.kind,
            Self::Removed => theme.error,
        }
    }
}

/// The innermost scope that starts with one of these decides.
const CLASSES: &[(&str, Class)] = &[
    ("comment", Class::Comment),
    ("string", Class::String),
    ("markup.inserted", Class::String),
    ("markup.deleted", Class::Removed),
    ("markup.heading", Class::Function),
    ("constant", Class::Constant),
    ("keyword.operator.word", Class::Keyword),
    ("keyword.operator.logical.python", Class::Keyword),
    ("keyword.operator", Class::Plain),
    ("keyword", Class::Keyword),
    ("storage", Class::Keyword),
    ("entity.name.function", Class::Function),
    ("entity.name.tag", Class::Function),
    ("variable.function", Class::Function),
    ("support.function", Class::Function),
    ("support.macro", Class::Function),
    ("entity", Class::Kind),
    ("support", Class::Kind),
];

struct Job {
    origin: Origin,
    language: String,
    code: String,
}

#[derive(Default)]
struct Block {
    /// How much of its code was last sent to be marked.
    asked: usize,
    marks: Marks,
    last_lookup: usize,
}

#[derive(Default)]
struct Known {
    blocks: HashMap<Origin, Block>,
    lookups: usize,
    revision: u64,
    unanswered: usize,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Known>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Highlighter {
    known: Shared,
    jobs: mpsc::Sender<Job>,
}

impl Highlighter {
    /// `wake` is called whenever there are new colours to draw.
    pub fn new(wake: impl Fn() + Send + 'static) -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        let known = Shared::default();
        let shared = known.clone();
        thread::spawn(move || {
            let mut grammars = None;
            for job in queue {
                let wanted = shared
                    .lock()
                    .blocks
                    .get(&job.origin)
                    .is_some_and(|b| b.asked == job.code.len());
                let marks = wanted
                    .then(|| grammars.get_or_insert_with(Grammars::load).mark(&job))
                    .flatten();
                let mut known = shared.lock();
                known.unanswered -= 1;
                if let (Some(marks), Some(block)) = (marks, known.blocks.get_mut(&job.origin)) {
                    block.marks = marks;
                    known.revision += 1;
                    wake();
                }
            }
        });
        Self { known, jobs }
    }

    /// Changes whenever [`Self::marks`] may answer differently.
    pub fn revision(&self) -> u64 {
        self.known.lock().revision
    }

    /// The marks known so far, which may cover only the start of `code`.
    pub fn marks(&self, origin: Origin, language: &str, code: &str) -> Marks {
        let mut known = self.known.lock();
        known.lookups += 1;
        let now = known.lookups;
        if known.blocks.len() >= REMEMBERED_BLOCKS {
            known.blocks.retain(|_, block| now - block.last_lookup < REMEMBERED_BLOCKS / 2);
        }
        let block = known.blocks.entry(origin).or_default();
        let marks = block.marks.clone();
        block.last_lookup = now;
        if block.asked < code.len() && !language.is_empty() {
            block.asked = code.len();
            let job = Job { origin, language: language.to_lowercase(), code: code.to_owned() };
            known.unanswered += usize::from(self.jobs.send(job).is_ok());
        }
        marks
    }

    #[cfg(test)]
    pub fn settle(&self) {
        while self.known.lock().unanswered > 0 {
            thread::sleep(std::time::Duration::from_micros(100));
        }
    }
}

struct Grammars {
    syntaxes: SyntaxSet,
    classes: Vec<(Scope, Class)>,
    /// The last block after its last whole line, since a streaming block comes back longer.
    resume: Option<(Origin, Progress)>,
}

#[derive(Clone)]
struct Progress {
    parser: ParseState,
    scopes: ScopeStack,
    done: usize,
    marks: Vec<(usize, Class)>,
}

impl Grammars {
    fn load() -> Self {
        let scope = |&(name, class)| Some((Scope::new(name).ok()?, class));
        let classes = CLASSES.iter().filter_map(scope).collect();
        Self { syntaxes: two_face::syntax::extra_newlines(), classes, resume: None }
    }

    fn mark(&mut self, job: &Job) -> Option<Marks> {
        let mut progress = match self.resume.take() {
            Some((origin, progress)) if origin == job.origin => progress,
            _ => {
                let token = match &*job.language {
                    "shell" | "console" => "sh",
                    "csharp" => "cs",
                    "golang" => "go",
                    "jsx" => "tsx",
                    other => other,
                };
                let parser = ParseState::new(self.syntaxes.find_syntax_by_token(token)?);
                Progress { parser, scopes: ScopeStack::new(), done: 0, marks: Vec::new() }
            }
        };
        let rest = job.code.get(progress.done..)?;
        let (whole, last) = rest.split_at(rest.rfind('\n').map_or(0, |feed| feed + 1));
        for line in whole.split_inclusive('\n') {
            self.mark_line(&mut progress, line)?;
        }
        self.resume = Some((job.origin, progress.clone()));
        self.mark_line(&mut progress, &format!("{last}\n"))?;
        Some(progress.marks.into())
    }

    fn mark_line(&self, progress: &mut Progress, line: &str) -> Option<()> {
        let Progress { parser, scopes, done, marks } = progress;
        let mut mark = |end: usize, scopes: &ScopeStack| {
            let class_of = |scope: &Scope| self.classes.iter().find(|c| c.0.is_prefix_of(*scope));
            let class =
                scopes.as_slice().iter().rev().find_map(class_of).map_or(Class::Plain, |c| c.1);
            match marks.last_mut() {
                Some(last) if last.1 == class || last.0 == end => last.0 = end,
                _ => marks.push((end, class)),
            }
        };
        if line.len() <= LONGEST_LINE {
            for (at, change) in parser.parse_line(line, &self.syntaxes).ok()? {
                mark(*done + at, scopes);
                scopes.apply(&change).ok()?;
            }
        }
        *done += line.len();
        mark(*done, scopes);
        Some(())
    }
}
