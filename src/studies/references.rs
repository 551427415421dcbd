//! Fixed scores by which a report puts tasks on one scale, so that the scale does not depend on the runs that it has.

use crate::environments::AtariId;

/// The task, the mean return of random play, and the `reward_threshold` that Gymnasium 1.4 registers for it.
const GYMNASIUM: &[(&str, f64, f64)] = &[
    // From `autodidact eval TASK random --episodes 1000`.
    ("Acrobot-v1", -498.5, -100.0),
    ("CartPole-v0", 22.8, 195.0),
    ("CartPole-v1", 22.8, 475.0),
    ("LunarLander-v3", -199.9, 200.0),
    ("LunarLanderContinuous-v3", -225.5, 200.0),
    ("MountainCar-v0", -200.0, -110.0),
    ("MountainCarContinuous-v0", -32.8, 90.0),
    // From `action_space.sample()` in Gymnasium, over the episodes of the seeds 0 to 99.
    ("Ant-v4", -44.6, 6000.0),
    ("Ant-v5", -45.7, 6000.0),
    ("BipedalWalker-v3", -102.8, 300.0),
    ("FrozenLake-v1", 0.01, 0.7),
    ("FrozenLake8x8-v1", 0.0, 0.85),
    ("HalfCheetah-v4", -279.7, 4800.0),
    ("HalfCheetah-v5", -279.7, 4800.0),
    ("Hopper-v4", 17.7, 3800.0),
    ("Hopper-v5", 16.7, 3800.0),
    ("InvertedDoublePendulum-v4", 59.1, 9100.0),
    ("InvertedDoublePendulum-v5", 49.1, 9100.0),
    ("InvertedPendulum-v4", 6.2, 950.0),
    ("InvertedPendulum-v5", 5.2, 950.0),
    ("Pusher-v5", -149.2, 0.0),
    ("Reacher-v4", -43.4, -3.75),
    ("Reacher-v5", -43.3, -3.75),
    ("Swimmer-v4", 0.8, 360.0),
    ("Swimmer-v5", 0.8, 360.0),
    ("Taxi-v4", -777.5, 8.0),
];

/// The game, and what random play and a professional tester score on it, as DeepMind publishes them with DQN Zoo: from up
/// to 30 no-ops, with episodes cut at 108,000 frames.
const ATARI: [(&str, f64, f64); 57] = [
    ("Alien", 227.8, 7127.7),
    ("Amidar", 5.8, 1719.5),
    ("Assault", 222.4, 742.0),
    ("Asterix", 210.0, 8503.3),
    ("Asteroids", 719.1, 47388.7),
    ("Atlantis", 12850.0, 29028.1),
    ("BankHeist", 14.2, 753.1),
    ("BattleZone", 2360.0, 37187.5),
    ("BeamRider", 363.9, 16926.5),
    ("Berzerk", 123.7, 2630.4),
    ("Bowling", 23.1, 160.7),
    ("Boxing", 0.1, 12.1),
    ("Breakout", 1.7, 30.5),
    ("Centipede", 2090.9, 12017.0),
    ("ChopperCommand", 811.0, 7387.8),
    ("CrazyClimber", 10780.5, 35829.4),
    ("Defender", 2874.5, 18688.9),
    ("DemonAttack", 152.1, 1971.0),
    ("DoubleDunk", -18.6, -16.4),
    ("Enduro", 0.0, 860.5),
    ("FishingDerby", -91.7, -38.7),
    ("Freeway", 0.0, 29.6),
    ("Frostbite", 65.2, 4334.7),
    ("Gopher", 257.6, 2412.5),
    ("Gravitar", 173.0, 3351.4),
    ("Hero", 1027.0, 30826.4),
    ("IceHockey", -11.2, 0.9),
    ("Jamesbond", 29.0, 302.8),
    ("Kangaroo", 52.0, 3035.0),
    ("Krull", 1598.0, 2665.5),
    ("KungFuMaster", 258.5, 22736.3),
    ("MontezumaRevenge", 0.0, 4753.3),
    ("MsPacman", 307.3, 6951.6),
    ("NameThisGame", 2292.3, 8049.0),
    ("Phoenix", 761.4, 7242.6),
    ("Pitfall", -229.4, 6463.7),
    ("Pong", -20.7, 14.6),
    ("PrivateEye", 24.9, 69571.3),
    ("Qbert", 163.9, 13455.0),
    ("Riverraid", 1338.5, 17118.0),
    ("RoadRunner", 11.5, 7845.0),
    ("Robotank", 2.2, 11.9),
    ("Seaquest", 68.4, 42054.7),
    ("Skiing", -17098.1, -4336.9),
    ("Solaris", 1236.3, 12326.7),
    ("SpaceInvaders", 148.0, 1668.7),
    ("StarGunner", 664.0, 10250.0),
    ("Surround", -10.0, 6.5),
    ("Tennis", -23.8, -8.3),
    ("TimePilot", 3568.0, 5229.2),
    ("Tutankham", 11.4, 167.6),
    ("UpNDown", 533.4, 11693.2),
    ("Venture", 0.0, 1187.5),
    ("VideoPinball", 16256.9, 17667.9),
    ("WizardOfWor", 563.5, 4756.5),
    ("YarsRevenge", 3092.9, 54576.9),
    ("Zaxxon", 32.5, 9173.3),
];

/// The scores that stand for 0 and for 1.
pub(super) fn reference_scale(environment: &str) -> Option<(f64, f64)> {
    let known = GYMNASIUM.iter().find(|(name, ..)| *name == environment);
    known.map(|&(_, random, threshold)| (random, threshold)).or_else(|| human_scale(environment))
}

/// The 57 games on which Atari results are usually given.
#[cfg(any(feature = "cli", test))]
pub(crate) fn atari_57() -> impl Iterator<Item = &'static str> {
    ATARI.iter().map(|&(game, ..)| game)
}

/// The scores of random play and of a human, if `environment` is one of the 57 games.
pub(super) fn human_scale(environment: &str) -> Option<(f64, f64)> {
    let game = AtariId::parse(environment)?.game;
    ATARI.iter().find(|(known, ..)| *known == game).map(|&(_, random, human)| (random, human))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_standard_game_is_known_by_its_name() {
        assert_eq!(atari_57().filter(|game| human_scale(game).is_some()).count(), 57);
        assert_eq!(human_scale("PongNoFrameskip-v4"), Some((-20.7, 14.6)));
        assert_eq!(human_scale("ALE/Breakout-v5"), Some((1.7, 30.5)));
        assert_eq!(human_scale("CartPole-v1"), None);
    }
}
