//! Tests of the crate as its users meet it, arranged by property. They are one binary so that it is linked once.

mod support;
