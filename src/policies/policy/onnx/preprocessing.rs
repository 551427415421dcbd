use super::ports::stacked;
use crate::environments::{ElementType, Tap};
use crate::onnx::Tensor;
use crate::policies::frames::{LUMA, NORMALIZED_LIMIT, PartPreprocessor};

/// Takes floats of so many stacked `frames` through a stage.
pub(super) fn preprocess<'a>(raw: Tensor<'a>, stage: &PartPreprocessor, frames: usize) -> Tensor<'a> {
    let picture = picture(raw, stage, frames);
    let Some(moments) = &stage.moments else { return picture };
    let (size, limit) = (stage.output.size(), NORMALIZED_LIMIT as f32);
    let each = |value: &dyn Fn(usize) -> f64| Vec::from_iter((0..size).map(|index| value(index) as f32));
    // One float has too few digits for a mean that is far larger than its deviation, so it is taken off in two parts.
    let mean = each(&|index| moments.mean(index));
    let rest = each(&|index| moments.mean(index) - f64::from(mean[index]));
    let centred = picture.reshape(&[frames, size]).with("Sub", &mean).with("Sub", &rest);
    let standard = centred.with("Div", &each(&|index| moments.deviation(index)));
    standard.with("Max", &[-limit]).with("Min", &[limit]).reshape(&stacked(stage.output.shape(), frames))
}

fn picture<'a>(mut x: Tensor<'a>, stage: &PartPreprocessor, frames: usize) -> Tensor<'a> {
    let is_bytes = stage.input.element() == ElementType::U8;
    if stage.grey.is_some() {
        let of_channel = |(channel, weight)| Tap {
            sources: (0..frames).map(|frame| frame * LUMA.len() + channel).collect(),
            weights: vec![weight; frames],
        };
        x = blend(&x, 1, LUMA.into_iter().enumerate().map(of_channel));
        x = if is_bytes { x.with("Add", &[0.5]).map("Floor") } else { x };
    }
    if let Some([rows, columns]) = stage.resize.as_ref().map(|resize| resize.taps()) {
        x = blend(&blend(&x, 2, rows), 3, columns);
        x = if is_bytes { x.map("Round") } else { x };
    }
    stage.scaling.iter().fold(x, |x, &(low, factor)| x.with("Sub", &[low]).with("Mul", &[factor]))
}

/// A weighted sum along an axis of images. It adds in the order that we do, so that bytes round as ours do.
fn blend<'a>(x: &Tensor<'a>, axis: usize, taps: impl IntoIterator<Item = Tap>) -> Tensor<'a> {
    let term = |Tap { sources, weights }| {
        let shape = [vec![weights.len()], vec![1; 3 - axis]].concat();
        x.select(axis as i64, sources).apply("Mul", &[x.floats(&shape, &weights)], [])
    };
    taps.into_iter().map(term).reduce(|sum, term| sum.apply("Add", &[term], [])).unwrap_or_else(|| x.clone())
}
