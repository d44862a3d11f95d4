# Written by scripts/options.py.
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, SupportsFloat, TypeAlias

import numpy as np

from bnn_equiv import Channel, Problem, Result, SweepResult
from bnn_equiv.reports.output import Report

Number: TypeAlias = SupportsFloat | None  # 1e3 and NumPy's scalars serve as whole numbers too.
Switch: TypeAlias = bool | np.bool_ | None
Text: TypeAlias = str | None

def compare(
    config: Text | PathLike = None, *, d: Number = 32, p: Number | Iterable[Number] | Text = None,
    depth: Number = 1, n: Number = None, alpha: Number = None, quadratic_alpha: Number = None,
    width_ratio: Number = None, noise: Number = 0.1, activation: Text | Callable = 'tanh',
    gain: Number = 1.0, readout: Text | Callable | Channel = 'identity', flip: Number = 0.0,
    second_layer: Text = 'gaussian', side_information: Number = 0.0, inputs: Any = 'gaussian',
    covariance: Any = None, components: Number = 2, separation: Number = 3.0,
    teacher_p: Number | Iterable[Number] | Text = None, teacher_activation: Text | Callable = None,
    teacher_readout: Text | Callable | Channel = None, teacher_noise: Number = None,
    teacher_model: Text = None, student_model: Text = 'network', sampler: Text = 'auto',
    tempering: Text = 'auto', chains: Number = None, draws: Number = None, warmup: Number = None,
    rungs: Number = None, test_points: Number = None, step_size: Number = None,
    leapfrog_steps: Number = None, observables: Text | Callable | Sequence | Mapping = {},
    overlaps: Switch = False, no_overlaps: Switch = None, seed: Number = 0, device: Text = 'auto',
    precision: Text = 'auto', batch_size: Number = None, time_limit: Number = None,
    checkpoint_every: Number = None, datasets: Number = None, target_se: Number = None,
    target_rel_se: Number = None, first_dataset: Number = 0, estimator: Text = 'auto',
    t_nodes: Number = None, out: Text | PathLike = None, overwrite: Switch = False,
    no_overwrite: Switch = None, json: Switch = False, no_json: Switch = None,
    quiet: Switch = False, no_quiet: Switch = None,
) -> Result: ...

def error(
    config: Text | PathLike = None, *, d: Number = 32, p: Number | Iterable[Number] | Text = None,
    depth: Number = 1, n: Number = None, alpha: Number = None, quadratic_alpha: Number = None,
    width_ratio: Number = None, noise: Number = 0.1, activation: Text | Callable = 'tanh',
    gain: Number = 1.0, readout: Text | Callable | Channel = 'identity', flip: Number = 0.0,
    second_layer: Text = 'gaussian', side_information: Number = 0.0, inputs: Any = 'gaussian',
    covariance: Any = None, components: Number = 2, separation: Number = 3.0,
    teacher_p: Number | Iterable[Number] | Text = None, teacher_activation: Text | Callable = None,
    teacher_readout: Text | Callable | Channel = None, teacher_noise: Number = None,
    teacher_model: Text = None, student_model: Text = 'network', sampler: Text = 'auto',
    tempering: Text = 'auto', chains: Number = None, draws: Number = None, warmup: Number = None,
    rungs: Number = None, test_points: Number = None, step_size: Number = None,
    leapfrog_steps: Number = None, observables: Text | Callable | Sequence | Mapping = {},
    overlaps: Switch = False, no_overlaps: Switch = None, seed: Number = 0, device: Text = 'auto',
    precision: Text = 'auto', batch_size: Number = None, time_limit: Number = None,
    checkpoint_every: Number = None, datasets: Number = None, target_se: Number = None,
    target_rel_se: Number = None, first_dataset: Number = 0, estimator: Text = 'auto',
    t_nodes: Number = None, start: Text | Any = 'auto', trace: Switch = False,
    no_trace: Switch = None, out: Text | PathLike = None, overwrite: Switch = False,
    no_overwrite: Switch = None, json: Switch = False, no_json: Switch = None,
    quiet: Switch = False, no_quiet: Switch = None,
) -> Result: ...

def gep(
    config: Text | PathLike = None, *, d: Number = 32, p: Number | Iterable[Number] | Text = None,
    n: Number = None, alpha: Number = None, quadratic_alpha: Number = None,
    width_ratio: Number = None, activation: Text | Callable = 'tanh', gain: Number = 1.0,
    second_layer: Text = 'gaussian', inputs: Any = 'gaussian', covariance: Any = None,
    components: Number = 2, separation: Number = 3.0, datasets: Number = 64,
    test_points: Number = None, seed: Number = 0, out: Text | PathLike = None,
    overwrite: Switch = False, no_overwrite: Switch = None, json: Switch = False,
    no_json: Switch = None, quiet: Switch = False, no_quiet: Switch = None,
) -> Result: ...

def problem(
    *, d: Number = 32, p: Number | Iterable[Number] | Text = None, depth: Number = 1,
    n: Number = None, alpha: Number = None, quadratic_alpha: Number = None,
    width_ratio: Number = None, noise: Number = 0.1, activation: Text | Callable = 'tanh',
    gain: Number = 1.0, readout: Text | Callable | Channel = 'identity', flip: Number = 0.0,
    second_layer: Text = 'gaussian', side_information: Number = 0.0, inputs: Any = 'gaussian',
    covariance: Any = None, components: Number = 2, separation: Number = 3.0,
    teacher_p: Number | Iterable[Number] | Text = None, teacher_activation: Text | Callable = None,
    teacher_readout: Text | Callable | Channel = None, teacher_noise: Number = None,
    teacher_model: Text = None, student_model: Text = 'network', test_points: Number = None,
) -> Problem: ...

def report(
    *results: Any, figure: Text = None, y: Text | Sequence[str] = None,
    x: Text | Sequence[str] = None, group_by: Text | Sequence[str] = None, xscale: Text = None,
    yscale: Text = None, fit: Switch = None, no_fit: Switch = None, out: Text | PathLike = None,
    overwrite: Switch = False, no_overwrite: Switch = None, json: Switch = False,
    no_json: Switch = None, quiet: Switch = False, no_quiet: Switch = None,
) -> Report: ...

def sample(
    config: Text | PathLike = None, *, d: Number = 32, p: Number | Iterable[Number] | Text = None,
    depth: Number = 1, n: Number = None, alpha: Number = None, quadratic_alpha: Number = None,
    width_ratio: Number = None, noise: Number | Text = 0.1, activation: Text | Callable = 'tanh',
    gain: Number = 1.0, readout: Text | Callable | Channel = 'identity', flip: Number = 0.0,
    second_layer: Text = 'gaussian', side_information: Number = 0.0, inputs: Any = 'gaussian',
    covariance: Any = None, components: Number = 2, separation: Number = 3.0,
    teacher_p: Number | Iterable[Number] | Text = None, teacher_activation: Text | Callable = None,
    teacher_readout: Text | Callable | Channel = None, teacher_noise: Number = None,
    teacher_model: Text = None, student_model: Text = 'network', sampler: Text = 'auto',
    tempering: Text = 'auto', chains: Number = None, draws: Number = None, warmup: Number = None,
    rungs: Number = None, test_points: Number = None, step_size: Number = None,
    leapfrog_steps: Number = None, observables: Text | Callable | Sequence | Mapping = {},
    overlaps: Switch = False, no_overlaps: Switch = None, seed: Number = 0, device: Text = 'auto',
    precision: Text = 'auto', batch_size: Number = None, time_limit: Number = None,
    checkpoint_every: Number = None, start: Text | Any = 'auto',
    prior_variance: Number | Iterable | Text = 1.0, data: Any = None, target: Text | Number = None,
    columns: Text | Number | Iterable[Text | Number] = None,
    drop: Text | Number | Iterable[Text | Number] = None, predict: Any = None,
    standardize: Switch = False, no_standardize: Switch = None, common_scale: Switch = False,
    no_common_scale: Switch = None, evidence: Switch = True, no_evidence: Switch = None,
    keep_weights: Number = 0, from_: Text | PathLike = None, target_se: Number = None,
    target_rel_se: Number = None, out: Text | PathLike = None, overwrite: Switch = False,
    no_overwrite: Switch = None, json: Switch = False, no_json: Switch = None,
    quiet: Switch = False, no_quiet: Switch = None,
) -> Result: ...

def sweep(
    config: Text | PathLike = None, *, grid: Mapping | None = None,
    points: Iterable[Mapping] | None = None, slurm: Mapping | Switch = None,
    no_slurm: Mapping | Switch = None, job: Text = 'compare', status: Switch = False,
    no_status: Switch = None, dry_run: Switch = False, no_dry_run: Switch = None,
    out: Text | PathLike = None, overwrite: Switch = False, no_overwrite: Switch = None,
    json: Switch = False, no_json: Switch = None, quiet: Switch = False, no_quiet: Switch = None,
    d: Number = 32, p: Number | Iterable[Number] | Text = None, depth: Number = 1,
    n: Number = None, alpha: Number | Iterable[Number] | Text = None,
    quadratic_alpha: Number | Iterable[Number] | Text = None, width_ratio: Number = None,
    noise: Number | Text = 0.1, activation: Text | Callable = 'tanh', gain: Number = 1.0,
    readout: Text | Callable | Channel = 'identity', flip: Number = 0.0,
    second_layer: Text = 'gaussian', side_information: Number = 0.0, inputs: Any = 'gaussian',
    covariance: Any = None, components: Number = 2, separation: Number = 3.0,
    teacher_p: Number | Iterable[Number] | Text = None, teacher_activation: Text | Callable = None,
    teacher_readout: Text | Callable | Channel = None, teacher_noise: Number = None,
    teacher_model: Text = None, student_model: Text = 'network', sampler: Text = 'auto',
    tempering: Text = 'auto', chains: Number = None, draws: Number = None, warmup: Number = None,
    rungs: Number = None, test_points: Number = None, step_size: Number = None,
    leapfrog_steps: Number = None, observables: Text | Callable | Sequence | Mapping = {},
    overlaps: Switch = False, no_overlaps: Switch = None, seed: Number = 0, device: Text = 'auto',
    precision: Text = 'auto', batch_size: Number = None, time_limit: Number = None,
    checkpoint_every: Number = None, datasets: Number = None, target_se: Number = None,
    target_rel_se: Number = None, first_dataset: Number = 0, estimator: Text = 'auto',
    t_nodes: Number = None, start: Text | Any = 'auto', trace: Switch = False,
    no_trace: Switch = None, prior_variance: Number | Iterable | Text = 1.0, data: Any = None,
    target: Text | Number = None, columns: Text | Number | Iterable[Text | Number] = None,
    drop: Text | Number | Iterable[Text | Number] = None, predict: Any = None,
    standardize: Switch = False, no_standardize: Switch = None, common_scale: Switch = False,
    no_common_scale: Switch = None, evidence: Switch = True, no_evidence: Switch = None,
    keep_weights: Number = 0, model: Text = 'glm', method: Text | Callable | Iterable = 'ridge',
    bayes: Switch = True, no_bayes: Switch = None, penalty: Number = None,
    learning_rate: Number = None, steps: Number = None, minibatch: Number = 16,
    optimizer: Text = 'sgd', damping: Number = 0.5,
) -> SweepResult: ...

def theory(
    config: Text | PathLike = None, *, d: Number = 32, p: Number | Iterable[Number] | Text = None,
    depth: Number = 1, n: Number = None, alpha: Number | Iterable[Number] | Text = None,
    quadratic_alpha: Number | Iterable[Number] | Text = None, width_ratio: Number = None,
    noise: Number = 0.1, activation: Text | Callable = 'tanh', gain: Number = 1.0,
    readout: Text | Callable | Channel = 'identity', flip: Number = 0.0,
    second_layer: Text = 'gaussian', side_information: Number = 0.0, inputs: Any = 'gaussian',
    covariance: Any = None, model: Text = 'glm', out: Text | PathLike = None,
    overwrite: Switch = False, no_overwrite: Switch = None, json: Switch = False,
    no_json: Switch = None, quiet: Switch = False, no_quiet: Switch = None,
) -> Result: ...

def train(
    config: Text | PathLike = None, *, d: Number = 32, p: Number | Iterable[Number] | Text = None,
    depth: Number = 1, n: Number = None, alpha: Number = None, quadratic_alpha: Number = None,
    width_ratio: Number = None, noise: Number | Text = 0.1, activation: Text | Callable = 'tanh',
    gain: Number = 1.0, readout: Text | Callable | Channel = 'identity', flip: Number = 0.0,
    second_layer: Text = 'gaussian', side_information: Number = 0.0, inputs: Any = 'gaussian',
    covariance: Any = None, components: Number = 2, separation: Number = 3.0,
    teacher_p: Number | Iterable[Number] | Text = None, teacher_activation: Text | Callable = None,
    teacher_readout: Text | Callable | Channel = None, teacher_noise: Number = None,
    teacher_model: Text = None, sampler: Text = 'auto', tempering: Text = 'auto',
    chains: Number = None, draws: Number = None, warmup: Number = None, rungs: Number = None,
    test_points: Number = None, step_size: Number = None, leapfrog_steps: Number = None,
    observables: Text | Callable | Sequence | Mapping = {}, overlaps: Switch = False,
    no_overlaps: Switch = None, seed: Number = 0, device: Text = 'auto', precision: Text = 'auto',
    batch_size: Number = None, time_limit: Number = None, checkpoint_every: Number = None,
    datasets: Number = None, target_se: Number = None, target_rel_se: Number = None,
    first_dataset: Number = 0, prior_variance: Number | Iterable | Text = 1.0, data: Any = None,
    target: Text | Number = None, columns: Text | Number | Iterable[Text | Number] = None,
    drop: Text | Number | Iterable[Text | Number] = None, predict: Any = None,
    standardize: Switch = False, no_standardize: Switch = None, common_scale: Switch = False,
    no_common_scale: Switch = None, method: Text | Callable | Iterable = 'ridge',
    bayes: Switch = True, no_bayes: Switch = None, penalty: Number = None,
    learning_rate: Number = None, steps: Number = None, minibatch: Number = 16,
    optimizer: Text = 'sgd', damping: Number = 0.5, out: Text | PathLike = None,
    overwrite: Switch = False, no_overwrite: Switch = None, json: Switch = False,
    no_json: Switch = None, quiet: Switch = False, no_quiet: Switch = None,
) -> Result: ...
