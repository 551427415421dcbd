//! Prints a program as C99 and its header. The code allocates nothing, has no variable of its own, and calls only `math.h`.

mod instructions;

use std::collections::BTreeSet;

use autodidact_runtime::program::{Fault, Function, Input, InputKind, Operation, Program};

/// What both files begin with, by which a header is known to be ours to replace.
pub const FIRST_LINE: &str = "/* Written by autodidact. */\n";
const FAULTS: [Fault; 4] = [Fault::NotFinite, Fault::OutsideSpace, Fault::NoLegalAction, Fault::Overflow];
/// C99 promises to tell names apart by their first 63 letters.
const LONGEST_NAME: usize = 40;

/// The formula is that of `autodidact-runtime`. Unlike `tanhf`, a compiler makes vector instructions of it.
const TANH: &str = "static inline float tanh_within_9(float x) {
    const float y = x / 4.0f, square = x * x / 16.0f;
    const float p = y * (1.0f + square * (17325.0f / 135135.0f + square * (378.0f / 135135.0f + square * (1.0f / 135135.0f))));
    const float q = 1.0f + square * (62370.0f / 135135.0f + square * (3150.0f / 135135.0f + square * (28.0f / 135135.0f)));
    const float p2 = 2.0f * p * q, q2 = p * p + q * q;
    return 2.0f * p2 * q2 / (p2 * p2 + q2 * q2);
}

";

pub struct Printer<'a> {
    program: &'a Program,
    /// What every public name begins with.
    prefix: String,
    /// The name of each input's field.
    fields: Vec<String>,
}

/// A user's name as a C identifier, of lower-case letters, digits and single underscores.
fn identifier(name: &str) -> String {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut joined = Vec::from_iter(words).join("_").to_ascii_lowercase();
    joined.truncate(LONGEST_NAME);
    if !joined.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
        joined.insert_str(0, "policy_");
    }
    joined.trim_end_matches('_').to_owned()
}

/// A user's text without any sign that could end a comment, join two lines or begin a trigraph.
fn in_comment(text: &str) -> String {
    text.replace(|letter: char| !letter.is_ascii_alphanumeric() && !" _.,:;-()[]{}`".contains(letter), "_")
}

impl<'a> Printer<'a> {
    pub fn new(program: &'a Program, name: &str) -> Self {
        let mut taken = BTreeSet::new();
        let field = |input: &Input| {
            let stem = identifier(&input.name);
            let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
            names.find(|name| taken.insert(name.clone())).unwrap_or_default()
        };
        Self { program, prefix: identifier(name), fields: program.inputs.iter().map(field).collect() }
    }

    fn status(&self, name: &str) -> String {
        format!("{}_{name}", self.prefix.to_ascii_uppercase())
    }

    fn fault(&self, fault: Fault) -> String {
        self.status(match fault {
            Fault::NotFinite => "NOT_FINITE",
            Fault::OutsideSpace => "OUTSIDE_SPACE",
            Fault::NoLegalAction => "NO_LEGAL_ACTION",
            Fault::Overflow => "OVERFLOW",
        })
    }

    fn field(Input { name, kind, size, .. }: &Input, field: &str) -> String {
        let (element, meaning) = match kind {
            InputKind::Floats => ("float", format!("{size} values of `{}`", in_comment(name))),
            InputKind::Bytes => ("uint8_t", format!("{size} values of `{}`", in_comment(name))),
            InputKind::Mask { is_needed: true } => ("bool", format!("for each of {size} options, whether it is legal")),
            InputKind::Mask { .. } => {
                ("bool", format!("for each of {size} options, whether it is legal; or NULL if all are"))
            }
        };
        format!("    const {element} *{field}; /* {meaning} */\n")
    }

    /// `description` says what the policy is of.
    pub fn header(&self, description: &str) -> String {
        let (Program { inputs, memory_size, choices, axes, .. }, prefix) = (self.program, &self.prefix);
        let fields = String::from_iter(inputs.iter().zip(&self.fields).map(|(input, field)| Self::field(input, field)));
        let outputs = [("int64_t choices", choices.len()), ("float axes", axes.len())].into_iter();
        let outputs =
            String::from_iter(outputs.filter(|own| own.1 > 0).map(|(name, size)| format!("    {name}[{size}];\n")));
        let faults = String::from_iter(FAULTS.map(|fault| format!("    {}, /* {fault} */\n", self.fault(fault))));
        let [guard, ok, missing] = ["AUTODIDACT_H", "OK", "MISSING_INPUT"].map(|name| self.status(name));
        let description = in_comment(description);
        format!(
            r#"{FIRST_LINE}/* {description} */
#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* One frame, as the task gives it. */
typedef struct {{
{fields}}} {prefix}_input;

typedef struct {{
{outputs}}} {prefix}_action;

/* One episode's frames and hidden state, and room to work in. One that is all zeros is at an episode's start. */
typedef struct {{
    float memory[{memory_size}];
}} {prefix}_state;

typedef enum {{
    {ok},
{faults}    {missing} /* a pointer of the input is NULL */
}} {prefix}_status;

/* Makes the next input the first of an episode. */
void {prefix}_reset({prefix}_state *state);

/* Writes the best action. Unless it gives {ok}, the action and the episode stay as they were. */
{prefix}_status {prefix}_act({prefix}_state *state, const {prefix}_input *input, {prefix}_action *action);

#ifdef __cplusplus
}}
#endif

#endif
"#
        )
    }

    /// It repeats the header, so it compiles wherever it is put and whatever that is named.
    pub fn source(&self, description: &str) -> String {
        let (Program { inputs, constants, state_size, instructions, choices, axes, .. }, prefix) =
            (self.program, &self.prefix);
        let mut text = self.header(description) + "\n#include <math.h>\n\nstatic const float constants[] = {\n";
        for line in constants.chunks(8) {
            text += &format!(
                "    {},\n",
                Vec::from_iter(line.iter().map(|&value| instructions::literal(value))).join(", ")
            );
        }
        text += "};\n\n";
        if instructions.iter().any(|instruction| instruction.operation == Operation::Map(Function::Tanh)) {
            text += TANH;
        }
        text += &format!(
            "void {prefix}_reset({prefix}_state *state) {{
    for (long i = 0; i < {state_size}; i++) state->memory[i] = 0.0f;
}}

{prefix}_status {prefix}_act({prefix}_state *state, const {prefix}_input *input, {prefix}_action *action) {{
    float *const memory = state->memory;
"
        );
        for (Input { kind, size, offset, .. }, field) in inputs.iter().zip(&self.fields) {
            let mut value = format!("input->{field}[i]");
            if *kind == (InputKind::Mask { is_needed: false }) {
                value = format!("!input->{field} || {value}");
            } else {
                text += &format!("    if (!input->{field}) return {};\n", self.status("MISSING_INPUT"));
            }
            text += &format!("    for (long i = 0; i < {size}; i++) memory[{offset} + i] = (float)({value});\n");
        }
        text.extend(instructions.iter().map(|instruction| self.instruction(instruction)));
        for (index, (place, start)) in choices.iter().enumerate() {
            // The lowest `int64_t` has no literal.
            let start = if *start == i64::MIN { "INT64_MIN".to_owned() } else { start.to_string() };
            text += &format!("    action->choices[{index}] = (int64_t)(long)memory[{place}] + {start};\n");
        }
        text.extend(
            axes.iter().enumerate().map(|(index, place)| format!("    action->axes[{index}] = memory[{place}];\n")),
        );
        text + &format!("    return {};\n}}\n", self.status("OK"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_becomes_an_identifier_and_any_text_stays_in_its_comment() {
        let names = ["Arm Policy", "2nd", "__", "é", "observation.a*/b", "a__b_"].map(identifier);
        assert_eq!(names, ["arm_policy", "policy_2nd", "policy", "policy", "observation_a_b", "a_b"]);
        assert_eq!(in_comment("a */ b ??/\\\n"), "a __ b _____");
    }
}
