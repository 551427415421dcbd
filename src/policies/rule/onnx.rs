use super::{Reduction, Rule, RuleStep, malformed};
use crate::Result;
use crate::onnx::{Attribute, Tensor};

impl Rule {
    /// `outputs` has `width` columns.
    pub(crate) fn to_onnx<'a>(&self, outputs: &Tensor<'a>, width: usize) -> Result<Tensor<'a>> {
        let (mut stack, mut widths): (Vec<Tensor>, Vec<usize>) = (Vec::new(), Vec::new());
        for step in &self.0 {
            let top = widths.last().copied().unwrap_or(0);
            step.resize(&mut widths, width)?;
            let mut operand = || stack.pop().ok_or_else(malformed);
            let result = match *step {
                RuleStep::Outputs => outputs.clone(),
                // This gives the constants a row for each observation.
                RuleStep::Constant(ref values) => outputs.select(1, [0]).with("Mul", &[0.0]).with("Add", values),
                RuleStep::Columns(ref places) => operand()?.select(1, places.iter().copied()),
                RuleStep::Reduce(reduction, group) => {
                    let groups = operand()?.reshape(&[top / group, group]);
                    let within =
                        |operator| groups.apply(operator, &[], [Attribute::of_integers("axes", &[2])]).map("Flatten");
                    match reduction {
                        Reduction::Sum => groups.with("MatMul", &vec![1.0; group]),
                        Reduction::Mean => within("ReduceMean"),
                        Reduction::Min => within("ReduceMin"),
                        Reduction::Max => within("ReduceMax"),
                    }
                }
                RuleStep::Softmax(group) => operand()?.reshape(&[top / group, group]).map("Softmax").map("Flatten"),
                RuleStep::Map(function) => operand()?.map(&format!("{function:?}")),
                RuleStep::Join(operator) => {
                    let repeated = (0..widths[widths.len() - 1]).map(|column| column % top);
                    let right = operand()?.select(1, repeated);
                    operand()?.apply(&format!("{operator:?}"), &[right], [])
                }
            };
            stack.push(result);
        }
        stack.pop().ok_or_else(malformed)
    }
}
