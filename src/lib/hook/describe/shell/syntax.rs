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

impl SimpleCommand {
    /// zsh does not run a command if a wildcard matches no file, or if `=name` names no program.
    pub fn may_fail_to_expand(&self) -> bool {
        self.words.iter().flatten().any(|part| {
            !part.is_quoted
                && matches!(&part.content, Content::Text(text) if text.contains(['*', '?', '[', '=']))
        })
    }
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
    /// Opening a file can fail, and then the command does not run and prints nothing.
    pub fn leaves_output_alone(&self) -> bool {
        match self {
            Self::Text(_) => true,
            Self::Write { target, is_error: true } => {
                matches!(&target[..], [Part { content: Content::Text(path), .. }] if path == "/dev/null")
            }
            Self::Read(_) | Self::Write { .. } | Self::Duplicate => false,
        }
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
