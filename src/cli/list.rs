use std::collections::BTreeMap;

use clap::Args;
use serde_json::json;

use super::output::print;
use super::registry::Registry;
use crate::environments::{self, EnvironmentFactory, atari_games};
use crate::presets::{Family, PresetBuilder, agents_of_no_family};
use crate::settings::{parse_document, to_json};
use crate::{Error, Result};

const LINE_WIDTH: usize = 100;
/// The group of what a user's binary has registered.
const OWN: &str = "registered";
const ANY_FAMILY: &str = "any_family";

#[derive(Args)]
pub(super) struct List {
    /// `environments`, `agents`, or an agent's name for its settings [default: environments and agents]
    what: Option<String>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

type Groups<'a> = BTreeMap<String, Vec<&'a str>>;

impl List {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let environments = Groups::from([
            (OWN.to_owned(), registry.environments.iter().map(EnvironmentFactory::name).collect()),
            ("atari".to_owned(), atari_games().collect()),
            ("built_in".to_owned(), environments::names().collect()),
            ("games".to_owned(), environments::game_names().collect()),
            ("python".to_owned(), vec!["gymnasium:ID", "gymnasium:module:ID", "pettingzoo:ID", "pettingzoo:module:ID"]),
        ]);
        let mut agents: Groups =
            Family::ALL.iter().map(|family| (family.to_string(), family.agents().collect())).collect();
        agents.insert(ANY_FAMILY.to_owned(), agents_of_no_family().collect());
        agents.insert(OWN.to_owned(), registry.agents.iter().map(PresetBuilder::name).collect());
        let mut lists = BTreeMap::from([("environments", environments), ("agents", agents)]);
        lists.values_mut().for_each(|groups| groups.retain(|_, names| !names.is_empty()));
        if let Some(what) = &self.what {
            lists.retain(|name, _| name.eq_ignore_ascii_case(what));
            if lists.is_empty() {
                return self.settings(registry, what);
            }
        }
        if self.json {
            return print(json!(lists));
        }
        let groups = lists.iter().flat_map(|(title, groups)| {
            groups.iter().map(move |(group, names)| format!("{title}, {group}:\n{}", columns(names)))
        });
        print(groups.collect::<Vec<_>>().join("\n\n"))
    }

    fn settings(&self, registry: &Registry, agent: &str) -> Result<()> {
        let is_of_none = agents_of_no_family().any(|name| name.eq_ignore_ascii_case(agent));
        let group = |family: &Family| if is_of_none { ANY_FAMILY.to_owned() } else { family.to_string() };
        let found = Family::ALL.iter().filter_map(|family| Some((group(family), family.preset(agent).ok()?.config())));
        let own = registry.agents.iter().filter(|own| own.name().eq_ignore_ascii_case(agent));
        let presets = found
            .chain(own.map(|own| (OWN.to_owned(), own.clone().config())))
            .map(|(family, settings)| Ok((family, parse_document(&settings?)?.into())))
            .collect::<Result<toml::Table>>()?;
        if presets.is_empty() {
            let known = Family::ALL.iter().flat_map(|family| family.agents()).chain(["environments", "agents"]);
            return Err(Error::unknown(format!("there is no list of `{agent}`"), agent, known));
        }
        if self.json { print(to_json(&presets.into())) } else { print(presets.to_string().trim_end()) }
    }
}

fn columns(names: &[&str]) -> String {
    let width = names.iter().map(|name| name.len()).max().unwrap_or(0);
    let row =
        |names: &[&str]| names.iter().map(|name| format!("  {name:<width$}")).collect::<String>().trim_end().to_owned();
    names.chunks((LINE_WIDTH / (width + 2)).max(1)).map(row).collect::<Vec<_>>().join("\n")
}
