"""Softmax regression on the teacher's distributions, with a Gaussian prior whose scales are learned.

The fit minimises Σ KL(teacher ‖ π) / φ + ½ wᵀ(Σx ⊗ Σy)⁻¹w by Newton's method. Σx is a `PriorCovariance` over the
features, Σy is the covariance of the options, and φ is the dispersion. MacKay's updates move all three towards the
maximum marginal likelihood, regularized by a few pseudo-observations.

The outputs are rotated so that their mean Fisher information is diagonal, so the Hessian is nearly block diagonal.
Its blocks precondition conjugate gradients and give the updates. Only the posterior draws need the whole Hessian.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import xlogy

from bayesmill.distillation.fitting.priors import PriorCovariance, build_option_covariance

POSTERIOR_DRAW_COUNT = 32
#: From the initial scales. A fit that starts from a nested one takes one step fewer. More steps overfit.
_HYPERPARAMETER_STEPS = 4
#: A step's time is cubic in the features, so a fit with more than this many takes half as many steps.
_MAX_SMALL_FEATURE_COUNT = 120
#: The steps continue, up to this many, while φ falls faster than this ratio, as it does for a teacher with no noise.
_MAX_HYPERPARAMETER_STEPS, _SETTLED_DISPERSION_RATIO = 8, 0.8
_NEWTON_STEPS = 40
#: Conjugate gradients stop after this many steps, or when the squared residual has fallen to this fraction.
_MAX_GRADIENT_STEPS, _GRADIENT_TOLERANCE = 12, 0.01
#: The weight of the initial value of Σy, in pseudo-observations.
_OPTION_PSEUDO_COUNT = 3.0
#: φ of the reference method, and of a fit with no residual degrees of freedom. The prior is then negligible.
_MIN_DISPERSION = 1e-4
#: φ of the posterior draws with no residual degrees of freedom. It is about that of replies rounded to 0.1.
_DEFAULT_DISPERSION = 5e-3
_ORDER_VARIANCE = 0.1
#: Multiplies the draws' variance. Without it, 95% intervals cover 92% to 93% of the synthetic teachers' shares.
_COVERAGE_INFLATION = 1.2
#: A smaller share is taken as rounded to zero.
_SHARE_FLOOR = 0.005
#: Gives about 95% coverage for teachers whose replies are mostly 0 and 1.
_BARRIER_WEIGHT = 0.2


@dataclass(frozen=True, eq=False)
class RegressionProblem:
    #: Shape (profiles, features).
    features: np.ndarray
    #: Shape (profiles, options, positions), for the effect of option order.
    position_features: np.ndarray
    #: Shape (profiles, options).
    option_mask: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    def predict_probabilities(self, coefficients: np.ndarray, order_effect: np.ndarray) -> np.ndarray:
        logits = np.where(
            self.option_mask, self.features @ coefficients + self.position_features @ order_effect, -np.inf
        )
        shares = np.exp(logits - logits.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)

    def compute_loss(self, predicted: np.ndarray) -> float:
        return float(self.weights @ compute_kl_divergence(self.targets, predicted))


@dataclass(frozen=True, eq=False)
class LinearizedRegression:
    """A fit as one linear regression for each output: standard normal weights, and noise of variance `dispersion`."""

    #: Shape (outputs, profiles, features).
    inputs: np.ndarray
    #: Shape (outputs, profiles).
    responses: np.ndarray
    #: The root of each response's Fisher information. `inputs` and `responses` include this factor.
    row_scales: np.ndarray
    dispersion: float
    #: coefficients = feature_root · weights · output_map.
    feature_root: np.ndarray
    output_map: np.ndarray


@dataclass(frozen=True, eq=False)
class RegressionSolution:
    #: Shape (features, options).
    coefficients: np.ndarray
    order_effect: np.ndarray
    #: The fitted probabilities of the profiles, with the effect of option order.
    predicted: np.ndarray
    #: Returns posterior draws of the deviations from `coefficients` and from `order_effect`.
    sample_deviations: Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray]]
    linearize: Callable[[], LinearizedRegression]
    #: The generalized cross-validation estimate of the loss on new profiles, up to a factor.
    expected_loss: float
    #: The learned scales: one for each prior, then Σy and φ.
    variances: np.ndarray
    option_covariance: np.ndarray
    dispersion: float


def compute_kl_divergence(teacher: np.ndarray, student: np.ndarray) -> np.ndarray:
    """Return KL(teacher ‖ student) for each row."""
    return np.maximum((xlogy(teacher, teacher) - xlogy(teacher, np.maximum(student, 1e-300))).sum(axis=-1), 0)


def solve_regression(
    problem: RegressionProblem,
    prior: PriorCovariance,
    is_ordinal: bool,
    learn_scales: bool,
    off_scale_count: int = 0,
    start: RegressionSolution | None = None,
) -> RegressionSolution:
    """`start` is a solution for a prefix of the features and of their priors, from which the iteration continues."""
    solver = _NewtonSolver(problem, prior, is_ordinal and learn_scales, learn_scales, off_scale_count, start)
    if learn_scales:
        for _ in range(1 if start else 2):
            solver.take_newton_step()
        step_count = _HYPERPARAMETER_STEPS // (1 + (prior.feature_count > _MAX_SMALL_FEATURE_COUNT))
        for step in range(1 + (start is not None), _MAX_HYPERPARAMETER_STEPS + 1):
            previous_dispersion = solver.dispersion
            solver.update_scales()
            solver.take_newton_step()
            if step >= step_count and solver.dispersion > _SETTLED_DISPERSION_RATIO * previous_dispersion:
                break
    for _ in range(_NEWTON_STEPS):
        if solver.take_newton_step() < (0.1 if learn_scales else 1e-4):
            break
    return RegressionSolution(
        *solver.unpack_point(solver.point),
        solver.predicted,
        solver.sample_deviations,
        solver.linearize_fit,
        solver.estimate_dispersion(_MIN_DISPERSION) / (solver.residual_dof + 1),
        solver.variances,
        solver.option_root @ solver.option_root.T,
        solver.dispersion,
    )


class _NewtonSolver:
    """Optimizes `point`, whose prior is standard normal: coefficients = feature_root · point · output_rootᵀ."""

    def __init__(
        self,
        problem: RegressionProblem,
        prior: PriorCovariance,
        is_ordinal: bool,
        learn_scales: bool,
        off_scale_count: int,
        start: RegressionSolution | None,
    ) -> None:
        self.problem, self.prior, self.learn_scales = problem, prior, learn_scales
        option_count = problem.targets.shape[1]
        self.shape = (prior.feature_count, option_count - 1)
        self.size = self.shape[0] * self.shape[1]
        self.contrasts = linalg.helmert(option_count).T
        option_covariance = build_option_covariance(self.contrasts, is_ordinal, off_scale_count)
        self.default_option_root = np.linalg.cholesky(option_covariance)
        self.observation_count = float((problem.option_mask.sum(axis=1) - 1).sum())
        self.variances, self.dispersion = prior.initial_variances.copy(), 0.02 if learn_scales else _MIN_DISPERSION
        coefficients = np.zeros((prior.feature_count, option_count))
        order_effect = np.zeros(problem.position_features.shape[2])
        if start is not None:
            self.variances[: len(start.variances)], self.dispersion = start.variances, start.dispersion
            coefficients[: len(start.coefficients)], order_effect = start.coefficients, start.order_effect
            option_covariance = start.option_covariance
        self.predicted = problem.predict_probabilities(coefficients, order_effect)
        self._set_whitening(coefficients, order_effect, option_covariance, _ORDER_VARIANCE)

    def _set_whitening(
        self, coefficients: np.ndarray, order_effect: np.ndarray, option_covariance: np.ndarray, order_variance: float
    ) -> None:
        self.feature_root = self.prior.compute_root(self.variances)
        self.inverse_feature_root = linalg.lapack.dtrtri(self.feature_root, lower=True)[0]
        self.inputs = linalg.blas.dtrmm(1, self.feature_root, self.problem.features.T, lower=True, trans_a=True).T
        root = np.linalg.cholesky(option_covariance)
        outputs = _compute_information_root(self.predicted, self.contrasts @ root)
        self.option_root = root @ np.linalg.eigh(np.tensordot(outputs, outputs, ((0, 1), (0, 1)))).eigenvectors
        self.output_root, self.order_root = self.contrasts @ self.option_root, np.sqrt(order_variance)
        whitened = self.inverse_feature_root @ coefficients @ self.contrasts @ np.linalg.inv(self.option_root).T
        self.point = np.concatenate([whitened.ravel(), order_effect / self.order_root])
        self._invert_blocks()

    def unpack_point(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = point[..., : self.size].reshape(*point.shape[:-1], *self.shape)
        return self.feature_root @ weights @ self.output_root.T, self.order_root * point[..., self.size :]

    def _compute_information_roots(self, shares: np.ndarray, dispersion: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the roots of each profile's weighted Fisher information, in the outputs and in the positions."""
        scales = np.sqrt(self.problem.weights / dispersion)[:, None, None]
        positions = _compute_information_root(shares, self.order_root * self.problem.position_features)
        return scales * _compute_information_root(shares, self.output_root), scales * positions

    def _invert_blocks(self) -> None:
        """Invert the Hessian's diagonal blocks, one for each output and one for the order effect."""
        outputs, positions = self._compute_information_roots(self.predicted, self.dispersion)
        self.block_inverses = np.empty((self.shape[1], self.shape[0], self.shape[0]))
        for index, scales in enumerate(np.sqrt((outputs**2).sum(axis=1)).T):
            scaled = self.inputs * scales[:, None]
            block = scaled.T @ scaled
            block.flat[:: len(block) + 1] += 1
            root = linalg.lapack.dpotrf(block.T, lower=True, overwrite_a=True)[0]
            inverse_root = linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
            np.matmul(inverse_root.T, inverse_root, out=self.block_inverses[index])
        self.order_inverse = np.linalg.inv((positions.mT @ positions).sum(axis=0) + np.eye(positions.shape[2]))
        #: The effective parameter count of each output, and of the order effect.
        self.output_counts = self.shape[0] - np.trace(self.block_inverses, axis1=1, axis2=2)
        self.order_count = len(self.order_inverse) - np.trace(self.order_inverse)
        self.residual_dof = max(self.observation_count - self.output_counts.sum() - self.order_count, 0)

    def _apply_preconditioner(self, vector: np.ndarray) -> np.ndarray:
        weights = self.block_inverses @ vector[: self.size].reshape(self.shape).T.copy()[..., None]
        return np.concatenate([weights.T.ravel(), self.order_inverse @ vector[self.size :]])

    def _multiply_hessian(self, vector: np.ndarray) -> np.ndarray:
        logits = self.inputs @ vector[: self.size].reshape(self.shape) @ self.output_root.T
        changes = self.predicted * (logits + self.problem.position_features @ (self.order_root * vector[self.size :]))
        changes -= self.predicted * changes.sum(axis=1, keepdims=True)
        return vector + self._compute_score(changes, self.dispersion)

    def _compute_score(self, residuals: np.ndarray, dispersion: float) -> np.ndarray:
        scaled = residuals * (self.problem.weights / dispersion)[:, None]
        order = scaled.ravel() @ self.problem.position_features.reshape(scaled.size, -1)
        return np.concatenate([(self.inputs.T @ (scaled @ self.output_root)).ravel(), self.order_root * order])

    def _solve_hessian(self, gradient: np.ndarray) -> np.ndarray:
        """Apply preconditioned conjugate gradients. If they converge slowly, the blocks are outdated."""
        solution, residual = np.zeros(len(gradient)), gradient.copy()
        direction = self._apply_preconditioner(residual)
        norm = residual @ direction
        tolerance = max(_GRADIENT_TOLERANCE * norm, 1e-12)
        for _ in range(_MAX_GRADIENT_STEPS):
            if norm <= tolerance:
                return solution
            product = self._multiply_hessian(direction)
            step_size = norm / (direction @ product)
            solution += step_size * direction
            residual -= step_size * product
            preconditioned = self._apply_preconditioner(residual)
            previous_norm, norm = norm, residual @ preconditioned
            direction = preconditioned + norm / previous_norm * direction
        self._invert_blocks()
        return solution

    def take_newton_step(self) -> float:
        """Take one step with a backtracking line search, and return the decrease in the objective."""
        problem = self.problem
        step = self._solve_hessian(self._compute_score(problem.targets - self.predicted, self.dispersion) - self.point)
        previous_objective = problem.compute_loss(self.predicted) / self.dispersion + self.point @ self.point / 2
        for step_size in 0.5 ** np.arange(20):
            point = self.point + step_size * step
            predicted = problem.predict_probabilities(*self.unpack_point(point))
            objective = problem.compute_loss(predicted) / self.dispersion + point @ point / 2
            if objective <= previous_objective:
                self.point, self.predicted = point, predicted
                return float(previous_objective - objective)
        return 0.0

    def estimate_dispersion(self, prior_dispersion: float) -> float:
        return float((2 * self.problem.compute_loss(self.predicted) + prior_dispersion) / (self.residual_dof + 1))

    def update_scales(self) -> None:
        weights, order = self.point[: self.size].reshape(self.shape), self.point[self.size :]
        inverse_root, resolution = self.inverse_feature_root, -self.block_inverses.sum(axis=0)
        resolution.flat[:: len(resolution) + 1] += self.shape[1]
        resolution = linalg.blas.dtrmm(1, inverse_root, resolution.T, lower=True, trans_a=True, overwrite_b=True)
        resolution = linalg.blas.dtrmm(1, inverse_root, resolution, side=True, lower=True, overwrite_b=True)
        duals = inverse_root.T @ weights
        self.variances = self.prior.update_variances(self.variances, duals @ duals.T, resolution.T)

        scaling = self.option_root / np.sqrt(self.output_counts + _OPTION_PSEUDO_COUNT)
        default_root = np.linalg.solve(self.option_root, self.default_option_root)
        covariance = scaling @ (weights.T @ weights + _OPTION_PSEUDO_COUNT * default_root @ default_root.T) @ scaling.T
        order_variance = (self.order_root**2 * (order @ order) + _ORDER_VARIANCE) / (self.order_count + 1)
        self.dispersion = self.estimate_dispersion(_MIN_DISPERSION)
        covariance *= len(covariance) / np.trace(covariance)
        self._set_whitening(*self.unpack_point(self.point), covariance, order_variance)

    def _factorize_hessian(self, shares: np.ndarray, dispersion: float) -> np.ndarray:
        """Return the lower Cholesky factor of the objective's Hessian."""
        (feature_count, rank), size = self.shape, self.size
        outputs, positions = self._compute_information_roots(shares, dispersion)
        fisher, cross_information = outputs.mT @ outputs, outputs.mT @ positions
        hessian = np.empty((len(self.point), len(self.point)))
        blocks = np.empty((feature_count, rank, feature_count, rank))
        for a in range(rank):
            for b in range(a + 1):
                blocks[:, a, :, b] = blocks[:, b, :, a] = (self.inputs.T * fisher[:, a, b]) @ self.inputs
        hessian[:size, :size] = blocks.reshape(size, size)
        hessian[size:, :size] = np.tensordot(self.inputs, cross_information, (0, 0)).reshape(size, -1).T
        hessian[size:, size:] = (positions.mT @ positions).sum(axis=0)
        hessian.flat[:: len(hessian) + 1] += 1
        return linalg.cholesky(hessian, lower=True, check_finite=False)

    def _compute_floored_shares(self) -> np.ndarray:
        """The loss is flat on only one side of a zero share. Without a floor, a draw could give it much mass."""
        shares = (self.predicted + _SHARE_FLOOR) * self.problem.option_mask
        return shares / shares.sum(axis=1, keepdims=True)

    def _compute_censored_shares(self, dispersion: float) -> np.ndarray:
        """Limit the information in a share that is fitted far below the floor, since its reply only bounds its logit.

        As in the Hessian of a logarithmic barrier, that logit's precision falls with its squared distance to the bound.
        """
        shares, slacks = self._compute_floored_shares(), np.log(_SHARE_FLOOR / np.maximum(self.predicted, 1e-300))
        limits = _BARRIER_WEIGHT * dispersion / np.maximum(slacks, 1) ** 2
        shares = np.where(slacks > 1, np.minimum(shares, limits), shares)
        return shares / shares.sum(axis=1, keepdims=True)

    def linearize_fit(self) -> LinearizedRegression:
        """Rotate the outputs so that the mean Fisher information is diagonal, and treat them as independent."""
        shares = self._compute_floored_shares()
        outputs = _compute_information_root(shares, self.output_root)
        rotation = np.linalg.eigh((outputs.mT @ outputs).sum(axis=0)).eigenvectors
        scales, output_map = np.sqrt(((outputs @ rotation) ** 2).sum(axis=1) + 1e-9), self.output_root @ rotation
        fitted = self.inputs @ self.point[: self.size].reshape(self.shape) @ rotation
        responses = scales * fitted + (self.problem.targets - self.predicted) @ output_map / scales
        dispersion = self.estimate_dispersion(_DEFAULT_DISPERSION)
        inputs = scales.T[..., None] * self.inputs
        return LinearizedRegression(inputs, responses.T, scales.T, dispersion, self.feature_root, output_map.T)

    def sample_deviations(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return posterior draws of the deviations from the coefficients and the order effect, centered on zero.

        Half their variance is the Laplace approximation's. The other half comes from resampling the residuals, since
        a real teacher is noisier on some profiles and options than on others.
        """
        problem, residual_dof = self.problem, self.residual_dof
        # A profile drawn twice counts twice in the loss, but was answered once.
        repeat_factor = np.mean(problem.weights**2) / np.mean(problem.weights) ** 2
        # The priors and features were tuned on these replies, so the residuals underestimate the error.
        dof_ratio = self.observation_count / (residual_dof + 1e-9)
        inflation = repeat_factor * (_COVERAGE_INFLATION * min(np.sqrt(dof_ratio), 2) if self.learn_scales else 1)
        dispersion = inflation * self.estimate_dispersion(_DEFAULT_DISPERSION)
        root = self._factorize_hessian(self._compute_censored_shares(dispersion), dispersion)
        bootstrap_fraction = 0.5 * residual_dof / (residual_dof + 1)
        residuals = (problem.targets - self.predicted) * np.sqrt(dof_ratio * inflation)
        signs = rng.choice([-1.0, 1.0], (POSTERIOR_DRAW_COUNT, len(residuals), 1))
        scores = np.array([self._compute_score(sign * residuals, dispersion) for sign in signs])
        prior, laplace = rng.standard_normal((2, *scores.shape))
        perturbations = np.sqrt(bootstrap_fraction) * (scores + prior)
        perturbations += np.sqrt(1 - bootstrap_fraction) * laplace @ root.T
        deviations = linalg.cho_solve((root, True), perturbations.T, check_finite=False).T
        deviations -= deviations.mean(axis=0)
        return self.unpack_point(deviations * np.sqrt(POSTERIOR_DRAW_COUNT / (POSTERIOR_DRAW_COUNT - 1)))


def _compute_information_root(shares: np.ndarray, logit_map: np.ndarray) -> np.ndarray:
    """`logit_map` has shape (options, parameters). For each profile, resultᵀ · result is their information."""
    return np.sqrt(shares)[..., None] * (logit_map - shares[:, None, :] @ logit_map)
