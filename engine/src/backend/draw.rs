use kernels::Sampler;
use mlx_bridge::Array;

/// How to pick the token for one row of logits.
pub struct Draw {
    pub sampler: Sampler,
    /// Of the token to be picked.
    pub position: usize,
    /// The ids that the repetition penalty applies to.
    pub recent: Option<Array>,
    /// What is first added to each logit.
    pub offsets: Option<Array>,
}
