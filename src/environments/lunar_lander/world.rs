//! The moon and the lander as Box2D bodies. Lengths are in metres.

use std::array;
use std::cell::RefCell;
use std::rc::Rc;

use box2d_rs::b2_body::{B2body, B2bodyDef, B2bodyType, BodyPtr};
use box2d_rs::b2_contact::B2contactDynTrait;
use box2d_rs::b2_fixture::{B2filter, B2fixtureDef};
use box2d_rs::b2_joint::B2JointDefEnum;
use box2d_rs::b2_math::B2vec2;
use box2d_rs::b2_world::{B2world, B2worldPtr};
use box2d_rs::b2_world_callbacks::B2contactListener;
use box2d_rs::b2rs_common::UserDataType;
use box2d_rs::joints::b2_revolute_joint::B2revoluteJointDef;
use box2d_rs::shapes::b2_edge_shape::B2edgeShape;
use box2d_rs::shapes::b2_polygon_shape::B2polygonShape;

use crate::environments::canvas::{Point, rectangle};
use crate::random::Random;

/// Gymnasium gives the lander's sizes in pixels of its 600 × 400 picture.
pub const PIXEL: f64 = 1.0 / 30.0;
pub const WIDTH: f64 = 600.0 * PIXEL;
pub const HEIGHT: f64 = 400.0 * PIXEL;
pub const PAD_HEIGHT: f64 = HEIGHT / 4.0;
pub const LEG_DROP: f64 = 18.0 * PIXEL;
pub const STEPS_PER_SECOND: f64 = 50.0;

const GRAVITY: f64 = 10.0;
const LEG_SPREAD: f64 = 20.0 * PIXEL;
const LEG_HALF_SIZE: Point = [2.0 * PIXEL, 8.0 * PIXEL];
const HULL_PIXELS: [Point; 6] = [[-14.0, 17.0], [-17.0, 0.0], [-17.0, -10.0], [17.0, -10.0], [17.0, 0.0], [14.0, 17.0]];
const TERRAIN_POINTS: usize = 11;
/// The largest force, along each axis, of the shove that starts a flight.
const SHOVE: f64 = 1000.0;

#[derive(Clone, Copy, Debug, Default)]
enum Part {
    #[default]
    Ground,
    Hull,
    Leg(usize),
}

impl UserDataType for Part {
    type Fixture = Self;
    type Body = ();
    type Joint = ();
}

/// What has touched the ground.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contacts {
    pub crashed: bool,
    pub legs: [bool; 2],
}

impl Contacts {
    fn record(&mut self, contact: &dyn B2contactDynTrait<Part>, touching: bool) {
        for fixture in [contact.get_base().get_fixture_a(), contact.get_base().get_fixture_b()] {
            match fixture.borrow().get_user_data().unwrap_or_default() {
                Part::Ground => {}
                Part::Hull => self.crashed |= touching,
                Part::Leg(index) => self.legs[index] = touching,
            }
        }
    }
}

impl B2contactListener<Part> for Contacts {
    fn begin_contact(&mut self, contact: &mut dyn B2contactDynTrait<Part>) {
        self.record(contact, true);
    }

    fn end_contact(&mut self, contact: &mut dyn B2contactDynTrait<Part>) {
        self.record(contact, false);
    }
}

/// Where the hull is, how it moves, and what has touched the ground.
pub struct Motion {
    pub position: Point,
    pub velocity: Point,
    pub angle: f64,
    pub spin: f64,
    pub at_rest: bool,
    pub contacts: Contacts,
}

pub struct World {
    physics: B2worldPtr<Part>,
    hull: BodyPtr<Part>,
    legs: [BodyPtr<Part>; 2],
    contacts: Rc<RefCell<Contacts>>,
    pub terrain: [Point; TERRAIN_POINTS],
}

impl World {
    /// Random hills around a level pad, and a lander that is shoved off from the top.
    pub fn new(random: &mut Random) -> Self {
        let physics = B2world::new(vector([0.0, -GRAVITY]));
        let contacts = Rc::new(RefCell::new(Contacts::default()));
        physics.borrow_mut().set_contact_listener(contacts.clone());
        let terrain = terrain(random);
        add_ground(&physics, &terrain);

        let mut shape = B2polygonShape::default();
        shape.set(&hull_outline().map(vector));
        let fixture = B2fixtureDef { density: 5.0, friction: 0.1, ..lander_fixture(Part::Hull, shape) };
        let hull = add_body(&physics, WIDTH / 2.0, 0.0, &fixture);
        hull.borrow_mut().apply_force_to_center(vector([(); 2].map(|()| random.uniform(-SHOVE, SHOVE))), true);
        let legs = [0, 1].map(|index| add_leg(&physics, &hull, index));
        Self { physics, hull, legs, contacts, terrain }
    }

    pub fn push_hull(&mut self, impulse: Point, at: Point) {
        self.hull.borrow_mut().apply_linear_impulse(vector(impulse), vector(at), true);
    }

    pub fn advance(&mut self) {
        const VELOCITY_ITERATIONS: i32 = 180;
        const POSITION_ITERATIONS: i32 = 60;
        self.physics.borrow_mut().step(STEPS_PER_SECOND.recip() as f32, VELOCITY_ITERATIONS, POSITION_ITERATIONS);
    }

    pub fn motion(&self) -> Motion {
        let hull = self.hull.borrow();
        Motion {
            position: point(hull.get_position()),
            velocity: point(hull.get_linear_velocity()),
            angle: hull.get_angle().into(),
            spin: hull.get_angular_velocity().into(),
            at_rest: !hull.is_awake(),
            contacts: *self.contacts.borrow(),
        }
    }

    pub fn leg_outlines(&self) -> [[Point; 4]; 2] {
        let corners = rectangle(LEG_HALF_SIZE.map(|half| -half), LEG_HALF_SIZE).map(vector);
        self.legs.each_ref().map(|leg| corners.map(|corner| point(leg.borrow().get_world_point(corner))))
    }
}

/// In the hull's own frame.
pub fn hull_outline() -> [Point; 6] {
    HULL_PIXELS.map(|corner| corner.map(|pixels| pixels * PIXEL))
}

fn terrain(random: &mut Random) -> [Point; TERRAIN_POINTS] {
    let mut heights = [(); TERRAIN_POINTS + 1].map(|()| random.uniform(0.0, HEIGHT / 2.0));
    heights[3..=7].fill(PAD_HEIGHT);
    // Each point is smoothed with its neighbours, and the spare last height is also the one before the first.
    array::from_fn(|index| {
        let before = heights[index.checked_sub(1).unwrap_or(TERRAIN_POINTS)];
        [WIDTH * index as f64 / (TERRAIN_POINTS - 1) as f64, 0.33 * (before + heights[index] + heights[index + 1])]
    })
}

fn add_ground(physics: &B2worldPtr<Part>, terrain: &[Point]) {
    let ground = B2world::create_body(physics.clone(), &B2bodyDef::default());
    let hills = terrain.windows(2).map(|ends| (ends[0], ends[1], 0.1));
    for (from, to, friction) in [([0.0, 0.0], [WIDTH, 0.0], 0.2)].into_iter().chain(hills) {
        let mut edge = B2edgeShape::default();
        edge.set_two_sided(vector(from), vector(to));
        let fixture = B2fixtureDef { shape: Some(Rc::new(RefCell::new(edge))), friction, ..B2fixtureDef::default() };
        B2body::create_fixture(ground.clone(), &fixture);
    }
}

/// A leg is sprung: a motor turns it against one end of its joint's range.
fn add_leg(physics: &B2worldPtr<Part>, hull: &BodyPtr<Part>, index: usize) -> BodyPtr<Part> {
    let (side, lower_angle, upper_angle) = [(-1.0, 0.4, 0.9), (1.0, -0.9, -0.4)][index];
    let mut shape = B2polygonShape::default();
    shape.set_as_box(LEG_HALF_SIZE[0] as f32, LEG_HALF_SIZE[1] as f32);
    let fixture = B2fixtureDef { density: 1.0, friction: 0.2, ..lander_fixture(Part::Leg(index), shape) };
    let leg = add_body(physics, WIDTH / 2.0 - side * LEG_SPREAD, side * 0.05, &fixture);
    let mut joint = B2revoluteJointDef {
        local_anchor_b: vector([side * LEG_SPREAD, LEG_DROP]),
        enable_limit: true,
        lower_angle,
        upper_angle,
        enable_motor: true,
        max_motor_torque: 40.0,
        motor_speed: 0.3 * side as f32,
        ..B2revoluteJointDef::default()
    };
    (joint.base.body_a, joint.base.body_b) = (Some(hull.clone()), Some(leg.clone()));
    physics.borrow_mut().create_joint(&B2JointDefEnum::RevoluteJoint(joint));
    leg
}

/// The parts of the lander collide with the ground, and not with each other.
fn lander_fixture(part: Part, shape: B2polygonShape) -> B2fixtureDef<Part> {
    B2fixtureDef {
        shape: Some(Rc::new(RefCell::new(shape))),
        user_data: Some(part),
        filter: B2filter { category_bits: 0b10, mask_bits: 0b01, group_index: 0 },
        ..B2fixtureDef::default()
    }
}

fn add_body(physics: &B2worldPtr<Part>, x: f64, angle: f64, fixture: &B2fixtureDef<Part>) -> BodyPtr<Part> {
    let (body_type, position) = (B2bodyType::B2DynamicBody, vector([x, HEIGHT]));
    let definition = B2bodyDef { body_type, position, angle: angle as f32, ..B2bodyDef::default() };
    let body = B2world::create_body(physics.clone(), &definition);
    B2body::create_fixture(body.clone(), fixture);
    body
}

fn vector([x, y]: Point) -> B2vec2 {
    B2vec2::new(x as f32, y as f32)
}

fn point(vector: B2vec2) -> Point {
    [vector.x.into(), vector.y.into()]
}
