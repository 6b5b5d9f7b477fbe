use kernels::{Isa, Sampler};

use crate::values;

fn draw(
    isa: Isa,
    sampler: &Sampler,
    position: usize,
    recent: &[u32],
    logits: &[f32],
) -> Option<u32> {
    isa.sample(sampler, position, recent, logits).map(|pick| pick.token)
}

const PLAIN: Sampler = Sampler {
    temperature: 1.0,
    top_k: 0,
    top_p: 1.0,
    min_p: 0.0,
    repetition_penalty: 1.0,
    seed: 7,
};

#[test]
fn tokens_come_up_as_often_as_the_filters_leave_them_likely() {
    const DRAWS: usize = 8000;
    let places = [130, 3, 64, 17];
    let mut logits = vec![-40.0; 131];
    places
        .into_iter()
        .zip([0.4f32, 0.3, 0.2, 0.1])
        .for_each(|(token, chance)| logits[token] = chance.ln());
    let cases = [
        (PLAIN, [4.0, 3.0, 2.0, 1.0]),
        (Sampler { temperature: 0.5, ..PLAIN }, [16.0, 9.0, 4.0, 1.0]),
        (Sampler { temperature: 0.0, ..PLAIN }, [1.0, 0.0, 0.0, 0.0]),
        (Sampler { top_k: 3, ..PLAIN }, [4.0, 3.0, 2.0, 0.0]),
        (Sampler { top_k: 1000, top_p: 0.75, ..PLAIN }, [4.0, 3.0, 2.0, 0.0]),
        (Sampler { top_k: 3, top_p: 0.75, ..PLAIN }, [4.0, 3.0, 0.0, 0.0]),
        (Sampler { min_p: 0.6, ..PLAIN }, [4.0, 3.0, 0.0, 0.0]),
        // The filters never remove every token.
        (Sampler { top_k: 1, top_p: 0.5, ..PLAIN }, [1.0, 0.0, 0.0, 0.0]),
        (Sampler { top_p: 0.0, min_p: 1.0, ..PLAIN }, [1.0, 0.0, 0.0, 0.0]),
    ];
    for isa in Isa::available() {
        for (sampler, weights) in cases {
            let draws: Vec<u32> =
                (0..DRAWS).map(|at| draw(isa, &sampler, at, &[], &logits).unwrap()).collect();
            for (token, weight) in places.into_iter().zip(weights) {
                let got = draws.iter().filter(|&&drawn| drawn as usize == token).count() as f32
                    / DRAWS as f32;
                let want = weight / weights.iter().sum::<f32>();
                assert!(
                    (got - want).abs() <= if want == 0.0 { 0.0 } else { 0.02 },
                    "{isa:?} {sampler:?}: {got}"
                );
            }
        }
    }
}

#[test]
fn a_draw_depends_on_seed_and_position_alone() {
    let logits = values(1, 1000);
    for isa in Isa::available() {
        let draws = |seed| {
            (0..20)
                .map(|at| draw(isa, &Sampler { seed, ..PLAIN }, at, &[], &logits))
                .collect::<Vec<_>>()
        };
        assert_eq!(draws(7), draws(7));
        assert_ne!(draws(7), draws(8));
    }
}

#[test]
fn the_penalty_lowers_a_recent_token_once_whatever_its_sign() {
    let sampler = Sampler { temperature: 0.0, repetition_penalty: 2.0, ..PLAIN };
    for isa in Isa::available() {
        assert_eq!(draw(isa, &sampler, 0, &[0], &[4.0, 3.0]), Some(1));
        assert_eq!(draw(isa, &sampler, 0, &[0], &[-2.0, -3.0]), Some(1));
        assert_eq!(draw(isa, &sampler, 0, &[0, 0, u32::MAX], &[4.0, 1.5]), Some(0));
    }
}

#[test]
fn a_logit_that_is_not_a_number_gives_no_token() {
    for isa in Isa::available() {
        for (at, broken) in [(0, f32::NAN), (20, f32::INFINITY), (34, f32::NAN)] {
            let mut logits = values(2, 35);
            logits[at] = broken;
            assert_eq!(draw(isa, &PLAIN, 0, &[], &logits), None, "{isa:?}");
        }
    }
}

#[test]
fn the_margin_is_the_lead_over_the_runner_up() {
    for isa in Isa::available() {
        let margin = |temperature| {
            isa.sample(&Sampler { temperature, ..PLAIN }, 0, &[], &[1.0, 4.0, 2.5]).unwrap().margin
        };
        assert_eq!(margin(0.0), 1.5);
        assert!(margin(1.0) > 0.0 && margin(1.0) < margin(0.01));
    }
}
