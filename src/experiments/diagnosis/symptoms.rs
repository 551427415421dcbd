//! The rows of docs/troubleshooting.md, each as a test of a run's logs.

use toml::{Table, Value};

use super::Finding;
use super::history::{Curve, History};
use crate::experiments::status::TestSummary;
use crate::logging::significant;

pub(super) struct Evidence<'a> {
    pub history: &'a History,
    pub settings: &'a Table,
    /// The last test, if it was on the training environment.
    pub test: Option<TestSummary>,
    /// Such a run starts well, so a return that stays flat is no fault.
    pub is_fine_tuning: bool,
    /// The returns of self-play say nothing of progress, and those of `auto` are of several agents.
    pub has_one_learning_curve: bool,
}

/// Its name, a test that gives the evidence, and what to try.
type Symptom = (&'static str, fn(&Evidence) -> Option<String>, &'static str);

/// What can be seen in the returns.
const OUTCOMES: [Symptom; 5] = [
    (
        "no_episodes",
        no_episodes,
        "a time limit, such as the option `max_episode_steps=1000`, so that there is a return to see",
    ),
    ("constant_return", constant_return, "`novelty`, a shaped reward, a curriculum or demonstrations"),
    (
        "flat_return",
        flat_return,
        "more steps, `recurrent=gru` if one observation does not show all, or a higher `discount_factor`",
    ),
    ("collapse", collapse, "evaluations during training, which keep the best model, or a lower `learning_rate`"),
    (
        "test_gap",
        test_gap,
        "`test_sampling=true`, since the greedy action can get stuck where the policy that was trained does not",
    ),
];

/// Runs that learn show some of these too, so they are looked for only where the return is flat or has collapsed.
const CAUSES: [Symptom; 11] = [
    ("few_updates", few_updates, "more steps, or an off-policy agent"),
    ("early_certainty", early_certainty, "a higher `entropy_coefficient`, or a lower `learning_rate`"),
    ("constant_entropy", constant_entropy, "a lower `entropy_coefficient`, or more `n_envs`"),
    ("large_steps", large_steps, "a lower `learning_rate`, or fewer `epochs`"),
    ("blind_critic", blind_critic, "`recurrent=gru`, or a lower `discount_factor`"),
    ("overestimation", overestimation, "`layer_norm=true`, or a lower `learning_rate`"),
    ("dead_units", dead_units, "`orthogonal_init=true`, `layer_norm=true` or a lower `learning_rate`"),
    ("large_loss", large_loss, "`normalize_rewards=true`, and look for an outlier in monitor.csv"),
    ("clipped_gradients", clipped_gradients, "a lower `return_scale`, or `shared_layers=false`"),
    ("saturation", saturation, "a cost on actions, a lower `initial_log_std`, or wider bounds"),
    ("stalling", stalling, "`novelty`, a few demonstrations, or another seed"),
];

const EARLY_FLOOR: Symptom = ("early_greed", early_greed, "a longer `exploration` schedule");

impl Evidence<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let find = |&(symptom, test, advice): &Symptom| Some(Finding { symptom, evidence: test(self)?, advice });
        let mut findings = Vec::from_iter(OUTCOMES.iter().filter(|_| self.has_one_learning_curve).filter_map(find));
        let has = |name: &str| findings.iter().any(|finding| finding.symptom == name);
        let (is_unexplored, is_failing) = (has("constant_return"), has("flat_return") || has("collapse"));
        findings.extend(CAUSES.iter().filter(|_| is_failing).filter_map(find));
        findings.extend(find(&EARLY_FLOOR).filter(|_| is_unexplored || is_failing));
        findings
    }

    fn curve(&self, name: &str) -> Option<Curve<'_>> {
        self.history.curve(name)
    }

    fn returns(&self) -> Option<Curve<'_>> {
        self.curve("rollout/ep_rew_mean")
    }

    fn number(&self, setting: &str) -> Option<f64> {
        self.settings.get(setting).and_then(Value::as_float)
    }

    fn is_on(&self, setting: &str) -> Option<bool> {
        self.settings.get(setting).and_then(Value::as_bool)
    }
}

/// The first logged return rests on few episodes, and a quick learner has left its start within a twentieth of its run.
fn start(returns: Curve) -> f64 {
    returns.first().min(returns.mean(0.0, 0.05))
}

fn no_episodes(run: &Evidence) -> Option<String> {
    let is_online = run.is_on("offline") != Some(true);
    (is_online && run.curve("time/episodes")?.last() == 0.0).then(|| "no episode has ended".to_owned())
}

fn constant_return(run: &Evidence) -> Option<String> {
    let returns = run.returns().filter(|returns| returns.first_change().is_none() && !run.is_fine_tuning)?;
    Some(format!(
        "every episode has returned {}, so nothing that the agent tried made a difference",
        significant(returns.first())
    ))
}

fn flat_return(run: &Evidence) -> Option<String> {
    let returns = run.returns().filter(|returns| returns.first_change().is_some() && !run.is_fine_tuning)?;
    // The first episodes to end are the short ones, so the first logged return is biased, and only a large gain on it counts.
    let (start, end, noise) = (returns.mean(0.0, 0.1), returns.late(), returns.noise());
    (end - start <= 3.0 * noise && end - returns.first() <= 10.0 * noise && collapse(run).is_none())
        .then(|| format!("the return went from {} to {}, which is no clear gain", significant(start), significant(end)))
}

fn collapse(run: &Evidence) -> Option<String> {
    let returns = run.returns()?;
    let tenths = (0..10).map(|tenth| returns.mean(f64::from(tenth) / 10.0, f64::from(tenth + 1) / 10.0));
    let (peak, end) = (tenths.fold(f64::MIN, f64::max), returns.late());
    let lowest = returns.between(0.0, 1.0).fold(f64::MAX, f64::min);
    // Noise alone moves the mean of a tenth far less than it moves one point.
    let is_clear = peak - end > 0.5 * (peak - lowest)
        && peak - end > (0.1 * peak.abs()).max(3.0 * returns.noise())
        && peak - start(returns) > 0.25 * (peak - lowest);
    is_clear.then(|| format!("the return rose to {} and fell back to {}", significant(peak), significant(end)))
}

fn test_gap(run: &Evidence) -> Option<String> {
    let (returns, test) = (run.returns()?, run.test.filter(|_| run.is_on("test_sampling") == Some(false))?);
    let (training, error) = (returns.late().min(returns.last()), test.std / (test.episodes as f64).sqrt());
    let least =
        (0.5 * (training - start(returns)).abs()).max(0.2 * training.abs()).max(3.0 * (error + returns.noise()));
    (training - test.mean > least).then(|| {
        format!("the test's mean return is {}, and training's was {}", significant(test.mean), significant(training))
    })
}

fn few_updates(run: &Evidence) -> Option<String> {
    let updates = run.curve("train/n_updates")?.last();
    (updates < 1000.0).then(|| format!("the agent has made only {updates} updates"))
}

fn early_certainty(run: &Evidence) -> Option<String> {
    let entropy = run.curve("train/entropy").filter(|_| run.number("entropy_coefficient").is_some())?;
    let (first, soon) = (entropy.first(), entropy.mean(0.2, 0.3));
    (first > 0.0 && soon < 0.1 * first).then(|| {
        format!(
            "the entropy fell from {} to {} in a quarter of the run, so the policy stopped exploring",
            significant(first),
            significant(soon)
        )
    })
}

fn constant_entropy(run: &Evidence) -> Option<String> {
    let entropy = run.curve("train/entropy").filter(|_| run.number("entropy_coefficient").is_some())?;
    (entropy.late() >= entropy.first() - 0.03 * entropy.first().abs())
        .then(|| "the entropy never fell, so its bonus outweighs the advantages, or they are noise".to_owned())
}

fn large_steps(run: &Evidence) -> Option<String> {
    let (divergence, clipped) =
        (run.curve("train/approx_kl")?.mean(0.0, 0.5), run.curve("train/clip_fraction")?.mean(0.0, 0.5));
    (divergence > 0.05 || clipped > 0.3).then(|| {
        format!(
            "an update moves the policy by a KL divergence of {}, and {:.0}% of its ratios are clipped",
            significant(divergence),
            100.0 * clipped
        )
    })
}

fn blind_critic(run: &Evidence) -> Option<String> {
    let explained = run.curve("train/explained_variance")?.mean(0.5, 1.0);
    (explained < 0.1)
        .then(|| format!("the critic's explained variance is {}, so the advantages are noise", significant(explained)))
}

fn overestimation(run: &Evidence) -> Option<String> {
    let largest = run.number("return_scale").filter(|_| run.is_on("normalize_rewards") == Some(true))?;
    let value = run.curve("train/q_value")?.late();
    (value > 2.0 * largest)
        .then(|| format!("Q-values have grown to {}, and no scaled return is over {largest}", significant(value)))
}

fn dead_units(run: &Evidence) -> Option<String> {
    let norms = run.curve("train/q_value").and(run.curve("train/gradient_norm"))?;
    (norms.mean(0.5, 1.0) < 0.01 * norms.mean(0.0, 0.1))
        .then(|| "the gradient has vanished, as it does when a layer's ReLUs have all died".to_owned())
}

fn large_loss(run: &Evidence) -> Option<String> {
    let loss = run.curve("train/loss").or(run.curve("train/critic_loss"))?.mean(0.5, 1.0);
    (loss > 1000.0).then(|| format!("the loss is {}, so the rewards are large or one is an outlier", significant(loss)))
}

fn clipped_gradients(run: &Evidence) -> Option<String> {
    let most = run.number("max_gradient_norm").filter(|_| run.is_on("shared_layers") == Some(true))?;
    let is_always = run.curve("train/gradient_norm")?.between(0.0, 1.0).all(|norm| norm > most);
    is_always.then(|| "every gradient is over `max_gradient_norm`, as a rule because of the value loss".to_owned())
}

fn saturation(run: &Evidence) -> Option<String> {
    let share = run.curve("rollout/action_saturation")?.late();
    (share > 0.9).then(|| format!("{:.0}% of the actions are at their bounds", 100.0 * share))
}

fn stalling(run: &Evidence) -> Option<String> {
    let lengths = run.curve("rollout/ep_len_mean")?;
    (lengths.first() < lengths.last() && lengths.between(0.5, 1.0).all(|length| length == lengths.last())).then(|| {
        format!(
            "every episode now lasts {} steps, so the agent may avoid failure and never reach the goal",
            lengths.last()
        )
    })
}

fn early_greed(run: &Evidence) -> Option<String> {
    let rates = run.curve("rollout/exploration_rate").filter(|rates| rates.last() < rates.first())?;
    let (floor, _) = *rates.0.iter().find(|&&(_, rate)| rate == rates.last())?;
    (floor < run.returns()?.first_change().unwrap_or(u64::MAX))
        .then(|| format!("ε was at its lowest by step {floor}, before any episode had a different return"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::logging::Scalars;
    use crate::random::Random;

    /// A logged number as a function of the share of the run that has passed.
    type Logged = (&'static str, fn(f64) -> f64);

    const RETURN: &str = "rollout/ep_rew_mean";

    /// Returns get a noise with a deviation of 1, unless they are always 0.
    fn symptoms(logged: &[Logged], test: Option<f64>) -> Vec<&'static str> {
        let (mut history, mut random) = (History::default(), Random::new(0));
        for row in 1..=100 {
            let mut scalars = Scalars::default();
            for &(name, at) in logged {
                let value = at(row as f64 / 100.0);
                scalars
                    .set(name, if name == RETURN && value != 0.0 { value + f64::from(random.normal()) } else { value });
            }
            history.add(row * 1000, &scalars);
        }
        let settings = "test_sampling = false\nentropy_coefficient = 0.0\nnormalize_rewards = true\nreturn_scale = 10.0\n\
                        max_gradient_norm = 0.5\nshared_layers = true";
        let test = test.map(|mean| TestSummary { episodes: 100, mean, std: 5.0, cut: false, breaks_limits: false });
        let run = Evidence {
            history: &history,
            settings: &settings.parse().unwrap(),
            test,
            is_fine_tuning: false,
            has_one_learning_curve: true,
        };
        run.findings().into_iter().map(|finding| finding.symptom).collect()
    }

    #[test]
    fn each_shape_of_the_returns_has_its_name() {
        let rising: Logged = (RETURN, |time| 100.0 * time);
        assert_eq!(symptoms(&[rising], Some(101.0)), [""; 0]);
        assert_eq!(symptoms(&[(RETURN, |time| 100.0 * (30.0 * time).min(1.0))], Some(95.0)), [""; 0]);
        assert_eq!(symptoms(&[rising], Some(10.0)), ["test_gap"]);
        assert_eq!(symptoms(&[(RETURN, |_| 0.0)], None), ["constant_return"]);
        assert_eq!(symptoms(&[(RETURN, |_| 20.0)], None), ["flat_return"]);
        assert_eq!(symptoms(&[(RETURN, |time| 400.0 * time * (1.0 - time))], None), ["collapse"]);
        assert_eq!(symptoms(&[("time/episodes", |_| 0.0)], None), ["no_episodes"]);
        let rates: Logged = ("rollout/exploration_rate", |time| (1.0 - 5.0 * time).max(0.01));
        assert_eq!(symptoms(&[(RETURN, |_| 0.0), rates], None), ["constant_return", "early_greed"]);
    }

    #[test]
    fn each_cause_is_named_where_the_return_is_flat_and_not_where_it_rises() {
        let signs: [&[Logged]; CAUSES.len()] = [
            &[("train/n_updates", |time| 500.0 * time)],
            &[("train/entropy", |time| (-20.0 * time).exp())],
            &[("train/entropy", |_| 0.69)],
            &[("train/approx_kl", |_| 0.1), ("train/clip_fraction", |_| 0.2)],
            &[("train/explained_variance", |_| -0.1)],
            &[("train/q_value", |time| 50.0 * time)],
            &[("train/q_value", |_| 1.0), ("train/gradient_norm", |time| (-20.0 * time).exp())],
            &[("train/critic_loss", |_| 1e4)],
            &[("train/gradient_norm", |_| 3.0)],
            &[("rollout/action_saturation", |time| time)],
            &[("rollout/ep_len_mean", |time| (1000.0 * time).min(200.0))],
        ];
        for ((name, ..), signs) in CAUSES.iter().zip(signs) {
            assert_eq!(symptoms(&[signs, &[(RETURN, |_| 20.0)]].concat(), None), ["flat_return", name]);
            assert_eq!(symptoms(&[signs, &[(RETURN, |time| 100.0 * time)]].concat(), None), [""; 0]);
        }
    }

    #[test]
    fn the_manual_has_a_row_for_each_symptom() {
        let page = include_str!("../../../docs/troubleshooting.md");
        for (name, ..) in OUTCOMES.iter().chain(&CAUSES).chain([&EARLY_FLOOR]) {
            assert!(page.contains(&format!("\n| `{name}` |")), "{name}");
        }
    }
}
