//! What follows every reply, however it ended. All cleanups run, and the first cause is the one reported.

use mlx_bridge::{Array, try_matmul, try_synchronize};
use protocol::{FinishReason, Stats};

use super::{Decoder, Outcome, run::Run};
use crate::{
    Error, Result,
    backend::Backend,
    panics::{contain, kernel_failure},
};

pub struct Causes {
    ending: Result<FinishReason>,
    later_errors: Vec<Error>,
}

impl Causes {
    pub fn after(ending: Result<FinishReason>) -> Self {
        Self { ending, later_errors: Vec::new() }
    }

    pub fn outcome(self, stats: Stats, broken: bool) -> Outcome {
        Outcome { ending: self.ending, later_errors: self.later_errors, stats, broken }
    }

    /// Runs a cleanup, and says whether it succeeded.
    fn attempt(&mut self, cleanup: impl FnOnce() -> Result<()>) -> bool {
        let Err(error) = contain(cleanup) else { return true };
        match self.ending {
            Ok(_) => self.ending = Err(error),
            Err(_) => self.later_errors.push(error),
        }
        false
    }
}

impl<B: Backend> Run<'_, B> {
    pub fn recover(mut self, mut causes: Causes) -> Outcome {
        let harmless = match &causes.ending {
            Ok(_) => true,
            Err(error) => self.building && matches!(error, Error::Thrown(_)),
        };
        let waited = causes.attempt(|| Ok(try_synchronize()?));
        let failed_kernel = kernel_failure();
        let mut spoilt = !harmless || !waited || failed_kernel.is_some();
        if let Some(origin) = failed_kernel {
            // What MLX threw, or the garbage that was read, was only the echo of this.
            let is_echo =
                |error: &Error| error.cause() == origin.cause() || matches!(error, Error::Known(_));
            match &causes.ending {
                Err(error) if !is_echo(error) => causes.later_errors.push(origin),
                _ => causes.ending = Err(origin),
            }
        }
        spoilt |= !causes.attempt(|| Ok(self.drill.cleanup()?));

        causes.attempt(|| {
            let Decoder { backend, cache, tokens, drafter, .. } = &mut *self.decoder;
            if spoilt && !B::FAILURE_SPARES_CACHE {
                *cache = backend.new_cache();
            }
            if spoilt {
                drafter.forget();
            }
            let sound = if spoilt { self.confirmed } else { self.scheduled };
            cache.rollback(sound.min(cache.checkpoint_within(tokens.len())));
            Ok(())
        });
        causes.attempt(|| {
            self.reply.flush();
            Ok(())
        });
        let broken = spoilt && !causes.attempt(probe);
        causes
            .outcome(Stats { draft_gain: self.decoder.drafter.gain(), ..self.reply.stats }, broken)
    }
}

/// Asks the backend something whose answer is known.
fn probe() -> Result<()> {
    let square = Array::try_from_slice(&[1.0, 2.0, 3.0, 4.0], &[2, 2])?;
    match try_matmul(&square, &square)?.try_to_vec::<f32>()?[..] {
        [7.0, 10.0, 15.0, 22.0] => Ok(()),
        _ => Err(mlx_bridge::Error::new("it multiplies wrongly since the last failure").into()),
    }
}
