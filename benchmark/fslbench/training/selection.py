"""Ways to tell right labels from wrong by a number for each sample."""

import warnings

import torch
from torch import Tensor
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.mixture import GaussianMixture


def small_loss(losses: Tensor, dropped: float) -> Tensor:
    """The positions of the lowest losses along the last axis, once the share `dropped` is left out. One stays."""
    kept = int((1 - dropped) * losses.shape[-1] + 1e-9)  # (1 - 0.9) * 10 is just under 1 in floating point
    return losses.argsort(stable=True)[..., : max(kept, 1)]


def low_component(values: Tensor) -> Tensor:
    """Fit two Gaussians to values that span about 0 to 1, and give each value's posterior under the lower one.

    The settings are DivideMix's. Values that are all equal, or not all finite, cannot be split and all count as low.
    """
    if not values.isfinite().all() or values.min() == values.max():
        return torch.ones_like(values)
    column = values.detach().cpu().double().numpy()[:, None]
    mixture = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # ten iterations are the recipe
        posteriors = mixture.fit(column).predict_proba(column)
    return torch.from_numpy(posteriors[:, mixture.means_.argmin()]).to(values)
