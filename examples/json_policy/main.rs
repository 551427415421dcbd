//! Serves a `Policy` to another program: a line of JSON comes in for each observation, and one goes out for each action.
//!
//!     echo '{"observation": {"floats": [0, 0.1, 0, 0]}}' | cargo run --example json_policy policy.safetensors

use std::collections::BTreeMap;
use std::error::Error;

use autodidact::Policy;
use autodidact::environments::ObservationView;
use serde::Deserialize;

/// The task's own values, flat.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Values {
    Floats(Vec<f32>),
    Bytes(Vec<u8>),
}

impl Values {
    fn view(&self) -> ObservationView<'_> {
        match self {
            Self::Floats(values) => values.into(),
            Self::Bytes(values) => values.into(),
        }
    }
}

/// It has the whole `observation`, or else its `parts` by name.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    observation: Option<Values>,
    parts: BTreeMap<String, Values>,
    action_mask: Option<Vec<bool>>,
    starts_episode: bool,
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut policy = Policy::load(std::env::args_os().nth(1).ok_or("name a policy's file")?)?;
    for line in std::io::stdin().lines() {
        let Request { observation, parts, action_mask, starts_episode } = serde_json::from_str(&line?)?;
        if starts_episode {
            policy.reset();
        }
        let action = match (observation, action_mask.as_deref()) {
            (Some(whole), None) => policy.act(whole.view())?,
            (Some(whole), Some(legal)) => policy.act_among(whole.view(), legal)?,
            (None, legal) => {
                let parts = Vec::from_iter(parts.iter().map(|(name, values)| (name.as_str(), values.view())));
                policy.act_on_parts(&parts, legal)?
            }
        };
        println!("{}", serde_json::json!({ "choices": Vec::from_iter(action.integers()), "axes": action.axes() }));
    }
    Ok(())
}
