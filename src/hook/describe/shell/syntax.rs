//! The part of the shell's grammar that the hook can follow.

pub type Script = Vec<Job>;

/// Pipelines that are joined by `&&` and `||`.
pub struct Job {
    pub steps: Vec<(Condition, Pipeline)>,
    pub is_background: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    IfSucceeded,
    IfFailed,
}

pub struct Pipeline {
    pub is_negated: bool,
    pub commands: Vec<Command>,
}

pub struct Command {
    pub body: Body,
    pub redirections: Vec<Redirection>,
}

pub enum Body {
    Simple(SimpleCommand),
    Subshell(Script),
    Group(Script),
    /// Scripts that each may or may not run, in this order, such as the parts of an `if`.
    Branches(Vec<Script>),
    For {
        variable: String,
        values: Vec<Word>,
        body: Script,
    },
}

#[derive(Default)]
pub struct SimpleCommand {
    pub text: String,
    pub assignments: Vec<(String, Word)>,
    pub words: Vec<Word>,
}

pub enum Redirection {
    Read(Word),
    /// `is_error` means that only standard error is redirected.
    Write {
        target: Word,
        is_error: bool,
    },
    /// A here-document or a here-string.
    Text(Word),
    /// Such as `2>&1`.
    Duplicate,
}

impl Redirection {
    pub fn leaves_output_alone(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Text(_) | Self::Write { is_error: true, .. })
    }
}

pub type Word = Vec<Part>;

pub struct Part {
    pub content: Content,
    pub is_quoted: bool,
}

pub enum Content {
    Text(String),
    Variable(String),
    /// `$(…)` or backticks.
    Substitution(Script),
    /// `<(…)`.
    Process(Script),
    Unknown,
}
