"""The parts of docstrings that several estimators have in common."""

import re
import textwrap

_PARTS = {
    "shared": """
        standardize : bool, default=False
            Scale each column to unit variance first. New rows get the same treatment, and centres,
            given or fitted, are in these units.
        pca : int, optional
            Keep this many principal components, after `standardize`.
        missing : {"error", "skip", "impute"}, default="error"
            "skip" leaves out rows with NaN or infinity, and gives them the label -1. "impute"
            fills in the fit's column means. A mixture also takes "marginalize", which uses the
            values that each row has.
        random_state : int or NumPy generator, optional
            A seed gives the same result with any scheduler, workers, chunks or memory limit.
        work_dir : path or URL, optional
            Keeps finished stages and checkpoints, so that the same fit resumes. By default a
            temporary folder is used, and removed once no model or array refers to it.
        memory_limit : int or str, optional
            For each process, such as "2GB". By default it follows the machine or the workers.
        verbose : int, default=0
            Show progress on standard error.""",
    "selection": """
        selection_ : dict or None
            The evidence for "auto": the `criterion`, the `candidates` and their `scores`,
            `higher_is_better`, the number `chosen`, and whether it is `clear` of the rest.
            Spectral clustering adds other good `levels`.""",
    "spectral": """
        affinity : {"auto", "rbf", "nearest_neighbors", "landmarks", "precomputed"} or callable
            "auto", the default, is "nearest_neighbors" up to 5M rows and 1,000M values (300,000
            rows if sparse or of up to 4 columns) and "landmarks" beyond, or "rbf" if `gamma` is
            given. "rbf" is the exact dense matrix. A callable maps two blocks of rows to their
            affinities.
        metric : {"euclidean", "cosine"}, default="euclidean"
        gamma : float, optional
            For "rbf", the kernel is exp(-gamma d²). By default it is exp(-d² / (s_i s_j)), with
            `s_i` the distance to the 7th nearest neighbour.
        n_neighbors : int, default=20
        n_landmarks : int, optional
            By default 2,048, or 20 for each cluster if that is more.
        store_affinity : bool, default=True
            False recomputes a dense affinity at each pass, and needs no disk for it.
        eigen_solver : {"auto", "power"}, default="auto"
            "power" is the plain power method, with 2 `n_power_iter` + 1 products.
        eigen_tol : float or "auto", default="auto"
            The sine of the largest angle to the true subspace at which to stop; "auto" is 0.01.
        max_iter : int, default=300
            The most steps for eigen_solver="auto".
        n_power_iter : int, optional
            The paper's p. By default it is the paper's bound, from an estimate of the eigengap.
        epsilon, delta : float, default=0.1
            The error and the chance of failure in that bound.""",
    "spectral attributes": """
        affinity_ : str
            The affinity that was used.
        affinity_matrix_ : Dask array (n, n), or (n, m) for landmarks
            `W`, with a zero diagonal, or the factor `F` of `A = F Fᵀ`, read from Zarr.
        eigenvalues_, residuals_ : ndarray
            Of `A`, largest first, with |A v - λ v| for each (for landmarks, that of the m × m
            problem). Those after the k-th are rough.
        eigenvectors_ : ndarray or Dask array
        eigengap_ : float
            The k-th eigenvalue over the next.
        history_ : list of float
            The estimated error at each step, or for "power" the residual.
        n_passes_ : int
            Products with `A`.
        converged_, seed_, notes_""",
}


def fill(docstring: str) -> str:
    """Replace each line such as `{shared}` by that part, at the line's own indentation."""

    def part(line: re.Match[str]) -> str:
        return textwrap.indent(textwrap.dedent(_PARTS[line[2]]).strip(), line[1])

    return re.sub(r"^( *)\{([a-z ]+)\}$", part, docstring, flags=re.MULTILINE)
