/// What there is to tell someone who follows a Job.
pub enum Update<'a> {
    /// About the Job.
    Note(&'a str),
    /// A line that it wrote, with its end. `source` is the pod's rank or name, if there are several.
    Output { source: Option<&'a str>, line: &'a [u8] },
}
