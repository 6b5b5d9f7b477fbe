/// Some columns of a row-major matrix.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// From the first of the columns in the first row.
    pub values: &'a [f32],
    pub stride: usize,
    pub width: usize,
}

impl<'a> Rows<'a> {
    pub fn whole(values: &'a [f32], width: usize) -> Self {
        Self { values, stride: width, width }
    }

    pub fn columns(self, start: usize, width: usize) -> Self {
        assert!(start + width <= self.width);
        Self { values: &self.values[start..], width, ..self }
    }

    /// Without the first `rows`.
    pub fn skip(self, rows: usize) -> Self {
        Self { values: &self.values[rows * self.stride..], ..self }
    }

    #[inline(always)]
    pub fn row(self, index: usize) -> &'a [f32] {
        &self.values[index * self.stride..][..self.width]
    }
}
