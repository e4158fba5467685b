use serde_json::Value;

use crate::Context;
use crate::pod::Pod;
use crate::rule::{Findings, Rule};

/// The rules of one file, and the function that looks for them.
pub(crate) struct Check(pub(crate) &'static [Rule], pub(crate) Subject);

pub(crate) enum Subject {
    /// Each pod or template.
    Pod(fn(&Pod, &mut Findings)),
    /// The object as a whole, with its pods.
    Object(fn(&Value, &[Pod], &Context, &mut Findings)),
    /// A pod that is updated, and the pod as it was.
    Update(fn(&Pod, &Pod, &mut Findings)),
}
