"""Reading a module as a list of steps, by watching all that it does with one input."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.func import vmap
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from infobound.robustness.certified.base import UncoveredError
from infobound.robustness.certified.network.steps import Activation, Affine, Call, Largest, Step

# Torch's names, without their underscores at either end.
SIZES = """
    assert_tensor_metadata device dim dtype is_contiguous is_cuda is_floating_point len ndim new_ones new_zeros
    numel ones_like requires_grad shape size sym_size zeros_like
"""
COPIES = "alias bfloat16 clone contiguous cpu data detach double float half to to_copy type type_as"
MOVES = """
    cat chunk concat expand flatten getitem movedim narrow pad permute pixel_unshuffle repeat reshape reshape_as
    select slice split squeeze stack t transpose unflatten unsqueeze view view_as
"""
SUMS = "add iadd neg radd rsub sub isub"
SCALINGS = "addcmul imul mul rmul"
PRODUCTS = "addmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d convolution linear matmul mm sum"
QUOTIENTS = "batch_norm div itruediv truediv"
MEANS = "adaptive_avg_pool1d adaptive_avg_pool2d avg_pool1d avg_pool2d mean"
ACTIVATIONS = "abs clamp clamp_max clamp_min clip hardtanh leaky_relu prelu relu relu6"
LARGEST = "adaptive_max_pool1d adaptive_max_pool2d amax max_pool1d max_pool2d max_pool3d"
HIDDEN = "code that cannot be traced, or that mixes the rows of a batch"
MOST_KINKS = 8
TF32_TERMS = 2**14  # A GPU may round both factors of a float32 product to 11 bits.
SPARE_TERMS = 8  # Beside a sum's products: a bias, and the root and the quotient of a normalisation.


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (tuple, list, dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield value


def _filled(value: Any, leaves: Iterator[Any]) -> Any:
    if type(value) is dict:
        return {key: _filled(part, leaves) for key, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_filled(part, leaves) for part in value)
    return next(leaves)


class Trace(TorchFunctionMode):
    """Value 0 is the input, and value i + 1 is what step i gives.

    Whatever reads a value in another way is `uncovered`. That includes every test on which code could branch.
    precision: the machine epsilon of the coarsest floats that were used.
    """

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.uncovered: str | None = None
        self.precision, self.is_busy = 0.0, False
        self.softmaxed: dict[int, int] = {}  # By the id of a log_softmax, the value whose margins it keeps.
        self._known: dict[int, tuple[int, Tensor, int]] = {}  # Holding each tensor keeps its id unique.
        self._remember(x, 0)

    def _remember(self, tensor: Tensor, value: int) -> None:
        self._known[id(tensor)] = value, tensor, tensor._version
        self.precision = max(self.precision, torch.finfo(tensor.dtype).eps)

    def value_of(self, tensor: Tensor) -> int:
        if id(tensor) in self.softmaxed:
            raise UncoveredError("log_softmax before its last layer")
        if id(tensor) not in self._known:
            raise UncoveredError(HIDDEN)
        value, _, version = self._known[id(tensor)]
        if tensor._version != version:
            raise UncoveredError("a change in place through a view")
        return value

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given, name = (args, kwargs or {}), getattr(function, "__name__", "")
        name = (function.__self__.__name__ if name == "__get__" else name).partition(".")[0].strip("_")
        was_busy, self.is_busy = self.is_busy, True
        try:
            if self.is_read(given) and not self.uncovered and name not in SIZES.split():
                try:  # A write through `data` would not show in the version of its source.
                    return self._record(name, Tensor.detach if name == "data" else function, given)
                except UncoveredError as error:
                    self.uncovered = str(error)
            return function(*args, **given[1])
        finally:
            self.is_busy = was_busy

    def is_read(self, arguments: Any) -> bool:
        return any(id(leaf) in self._known for leaf in _leaves(arguments))

    def _record(self, name: str, function: Callable, given: tuple) -> Any:
        leaves = list(_leaves(given))
        floats = [at for at, leaf in enumerate(leaves) if torch.is_tensor(leaf) and leaf.is_floating_point()]
        holes = [at for at in floats if id(leaves[at]) in self._known]
        fixed = [at for at in floats if at not in holes]
        sources, first = [self.value_of(leaves[at]) for at in holes], leaves[holes[0]]
        zeros = [torch.zeros(leaves[at].shape, dtype=torch.float64, device=first.device) for at in holes]
        constants = [leaves[at].detach().to(torch.float64, copy=True) for at in fixed]
        versions, result = [leaves[at]._version for at in floats], function(*given[0], **given[1])
        written = {
            id(leaves[at]) for at, old in zip(floats, versions, strict=True) if leaves[at]._version != old
        }
        in_place = id(first) in written
        if written - {id(first)}:
            self.uncovered = f"{name} in place on a tensor that was not computed from the input"
            return result

        def replay(output: int) -> Call:
            def run(inputs: Sequence[Tensor], constants: Sequence[Tensor]) -> Tensor:
                inputs = [inputs[0].clone(), *inputs[1:]] if in_place else inputs
                own = dict(enumerate(leaves)) | dict(zip(holes + fixed, [*inputs, *constants], strict=True))
                args, kwargs = _filled(given, iter(own.values()))
                return list(_leaves(function(*args, **kwargs)))[output]

            return Call(run, constants)

        try:
            for output, tensor in enumerate(_leaves(result)):
                if not (torch.is_tensor(tensor) and tensor.is_floating_point()):
                    raise UncoveredError(name)
                if name == "log_softmax" and tensor.ndim == 2 and not {0, -2} & set(leaves[1:]):
                    self._remember(tensor, sources[0])
                    self.softmaxed[id(tensor)] = sources[0]
                elif name in COPIES.split() and holes[0] == 0 and tensor.dtype != first.dtype:
                    self._add(
                        tensor, Affine(Call(lambda inputs, _: inputs[0], ()), sources[:1], zeros[:1], 1)
                    )
                elif (name in COPIES.split() and holes[0] == 0) or (tensor is first and not in_place):
                    self._remember(tensor, sources[0])
                else:
                    others = [leaf for at, leaf in enumerate(leaves) if at not in holes]
                    self._add(tensor, _step(name, replay(output), sources, zeros, holes[0] == 0, others))
        except (UncoveredError, RuntimeError):
            self.uncovered = name
        return result

    def _add(self, tensor: Tensor, step: Step) -> None:
        self.steps.append(step)
        self._remember(tensor, len(self.steps))


class Unseen(TorchDispatchMode):
    """Compiled code runs past a `Trace`, which would take its results for constants."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace

    def __torch_dispatch__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.trace.is_busy and self.trace.is_read((args, kwargs)):
            self.trace.uncovered = self.trace.uncovered or "TorchScript or other compiled code"
        return function(*args, **(kwargs or {}))


def _kinks(name: str, arguments: list[Any]) -> list[float]:
    """One that is missed makes the linear bounds false, and a spare one only costs time."""
    if "relu" in name or name == "abs":
        return [0, 6] if name == "relu6" else [0]
    kinks = {-1.0, 1.0} if name == "hardtanh" else set()  # An exported call leaves out a default.
    for given in arguments:
        if given is not None and not isinstance(given, bool):
            kinks.update(torch.as_tensor(given, dtype=torch.float64).unique().tolist())
    if len(kinks) > MOST_KINKS:
        raise UncoveredError(name)
    return sorted(kinks)


def _step(
    name: str, call: Call, sources: list[int], zeros: list[Tensor], comes_first: bool, others: list[Any]
) -> Step:
    single = len(sources) == 1 and comes_first
    if name in ACTIVATIONS.split() and single:
        return Activation(call, sources, zeros, _kinks(name, others))
    if name in LARGEST.split() and single:
        return Largest(call, sources, zeros)
    terms = None
    if name in MOVES.split():
        terms = 0.0
    elif name in MEANS.split():
        window = max(math.prod(zeros[0].shape[-2:]), zeros[0].numel() / call(*zeros).numel())
        terms = SPARE_TERMS + window
    elif name in PRODUCTS.split() and len(sources) == 1:
        terms = SPARE_TERMS + float(call.with_constants(torch.ones_like)(zeros[0] + 1).abs().max())
        terms += TF32_TERMS * zeros[0].is_cuda
    elif (
        name in SUMS.split()
        or (name in SCALINGS.split() and len(sources) == 1)
        or (name in QUOTIENTS.split() and single)
    ):
        terms = SPARE_TERMS
    if terms is None or not _is_affine(call, zeros):
        raise UncoveredError(name)
    return Affine(call, sources, zeros, terms)


def _is_affine(call: Call, zeros: list[Tensor]) -> bool:
    """An option can make it otherwise: a division that rounds, or a normalisation by the batch."""
    x = [torch.arange(1, 1 + zero.numel()).to(zero).sin().view_as(zero) for zero in zeros]
    first, second, third = (call(*(factor * each for each in x)) for factor in (0, 1, 3))
    return bool((third - 3 * second + 2 * first).abs().max() <= 1e-9 * (third.abs() + first.abs()).max())


def outputs(steps: Sequence[Step], x: Tensor) -> Tensor:
    """Points x logits."""
    values = [x.reshape(-1, *steps[0].zeros[0].shape)]
    for step in steps:
        values.append(vmap(step.call)(*(values[source] for source in step.sources)))
    return values[-1].flatten(1)


def traced(module: Callable[[Tensor], Tensor], probes: Tensor) -> tuple[list[Step], float]:
    """The steps up to the logits, and the precision in which they ran. They must give the logits of all `probes`."""
    with torch.no_grad():
        with Trace(x := probes[:1].clone()) as trace, Unseen(trace), torch.jit.optimized_execution(False):
            logits = module(x)
        if trace.uncovered:
            raise UncoveredError(trace.uncovered)
        steps = trace.steps[: trace.softmaxed.get(id(logits)) or trace.value_of(logits)]
        try:
            own, read = module(probes.clone()).double(), outputs(steps, probes.double())
        except (RuntimeError, IndexError) as error:
            raise UncoveredError(HIDDEN) from error
    if not (own.log_softmax(1) - read.log_softmax(1)).abs().max() <= trace.precision**0.5 * (
        1 + own.abs().max()
    ):
        raise UncoveredError(HIDDEN)
    return steps, trace.precision
