//! Holds a reply to a grammar, by ruling out before each step the tokens that would break it.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use llguidance::{
    Matcher, ParserFactory,
    api::TopLevelGrammar,
    toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie},
};
use prompt::ChatFormat;
use protocol::{Failure, FailureKind};

/// Compiles grammars for one tokenizer, whose tables are built when they are first needed.
#[derive(Default)]
pub struct Grammars(OnceLock<Result<ParserFactory, String>>);

#[derive(Clone)]
pub struct Grammar {
    matcher: Matcher,
    /// The request's field that it came from.
    field: &'static str,
    /// The tokens that may come next.
    allowed: SimpleVob,
}

impl Grammars {
    pub fn compile(
        &self,
        lark: String,
        field: &'static str,
        format: &ChatFormat,
        vocabulary: usize,
    ) -> Result<Grammar, Failure> {
        let factory = self.0.get_or_init(|| factory(format, vocabulary));
        let factory = factory.as_ref().map_err(|cause| refusal(field, cause))?;
        let mut matcher = Matcher::new(factory.create_parser(TopLevelGrammar::from_lark(lark)));
        let allowed = matcher.compute_mask_or_eos().map_err(|cause| refusal(field, cause))?;
        Ok(Grammar { matcher, field, allowed })
    }
}

impl Grammar {
    /// The tokens that may come next, and then after each of `guesses` up to the first that may not come.
    pub fn allowed_along(&self, guesses: &[u32]) -> Vec<SimpleVob> {
        let (mut masks, mut trial) = (vec![self.allowed.clone()], Cow::Borrowed(self));
        for &guess in guesses {
            if !trial.allowed.is_allowed(guess) || trial.to_mut().follow(guess).is_err() {
                break;
            }
            masks.push(trial.allowed.clone());
        }
        masks
    }

    pub fn follow(&mut self, token: u32) -> Result<(), Failure> {
        let matcher = &mut self.matcher;
        let allowed = matcher.consume_token(token).and_then(|()| matcher.compute_mask_or_eos());
        self.allowed = allowed.map_err(|cause| refusal(self.field, cause))?;
        Ok(())
    }
}

fn factory(format: &ChatFormat, vocabulary: usize) -> Result<ParserFactory, String> {
    let ends: Vec<u32> = format.end_tokens().filter(|&end| (end as usize) < vocabulary).collect();
    let &end = ends.first().ok_or("the model has no end token")?;
    let info = TokRxInfo::new(vocabulary as u32, end);
    let trie = TokTrie::from(&info, &format.token_bytes(vocabulary)).with_eos_tokens(&ends);
    let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    let mut factory = ParserFactory::new_simple(&tokens).map_err(|cause| cause.to_string())?;
    // Its prints and its long errors quote the reply.
    factory.quiet().limits_mut().verbose_errors = false;
    Ok(factory)
}

fn refusal(field: &str, cause: impl ToString) -> Failure {
    // What stands around the reason points into the grammar, which the user has never seen.
    let cause = cause.to_string();
    let line = cause.lines().next().unwrap_or_default();
    let reason = line.split_once("JSON schema: ").map_or(line, |(_, reason)| reason);
    let message = format!("the {field} cannot be enforced: {reason}");
    Failure::new(FailureKind::BadInput, message, "Use a simpler JSON schema.").concerning(field)
}
