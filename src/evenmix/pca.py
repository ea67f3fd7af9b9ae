"""Principal component analysis, for grouping and for fitting a head."""

import torch
from torch import Tensor


def principal_axes(centred: Tensor) -> tuple[Tensor, Tensor]:
    """Orthonormal [width, rank], and the energy along each, rising. From the smaller of the two Gram matrices."""
    is_wide = len(centred) < centred.shape[1]
    gram = centred @ centred.T if is_wide else centred.T @ centred
    # A shift leaves the axes alone. Without it, LAPACK underflows on the zeros of near-identical pictures.
    shift = gram.diagonal().mean().clamp(min=1)
    gram.diagonal().add_(shift)
    energies, vectors = torch.linalg.eigh(gram)
    energies -= shift
    kept = energies > 1e-5 * energies[-1].clamp(min=1)
    vectors, energies = vectors[:, kept], energies[kept]
    return centred.T @ (vectors / energies.sqrt()) if is_wide else vectors, energies
