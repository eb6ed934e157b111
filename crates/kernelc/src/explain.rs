//! The compiler's remarks on a variant, for `python -m kernelc explain` to lay out.

use kernelc_passes::gpu::{self, Language};

use crate::{Error, Variant};

impl Variant {
    /// JSON that only the Python package of the same build reads. Advice is in TileLang's words if `tilelang`.
    #[doc(hidden)]
    pub fn explanation(&self, tilelang: bool) -> Result<String, Error> {
        let recipe = &self.recipe;
        let Some(features) = recipe.source.target.gpu() else {
            return Err(Error::Usage("only code for a GPU can be explained: compile for one, or simulate one".into()));
        };
        let language = if tilelang { Language::TileLang } else { Language::Triton };
        recipe.contain(|| {
            let explanation = gpu::explain(&recipe.specialized()?, &features, &recipe.gpu_options(), language)?;
            serde_json::to_string(&explanation).map_err(|error| Error::internal(error.to_string()))
        })
    }
}
